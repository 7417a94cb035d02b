#include <tapegrad/distributed.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <map>
#include <string>

#include "distributed/src/agreement.h"
#include "distributed/src/collectives.h"
#include "distributed/src/gradients.h"

namespace tapegrad::distributed {
namespace {

using detail::Channel;
using std::to_string;

nn::NamedTensors numbered(const TensorList& list) {
  nn::NamedTensors named;
  for (const Tensor& x : list.tensors()) named.emplace_back("tensor " + to_string(named.size()), x);
  return named;
}

/// The tensors of each dtype are sent in one flat buffer.
std::map<DType, std::vector<Tensor>> by_dtype(const nn::NamedTensors& tensors) {
  std::map<DType, std::vector<Tensor>> groups;
  for (const auto& [name, x] : tensors) groups[x.dtype()].push_back(x);
  return groups;
}

std::string name_of(Reduce reduce) {
  switch (reduce) {
    case Reduce::Assign: return "Assign";
    case Reduce::Add: return "Add";
    case Reduce::Mul: return "Mul";
    case Reduce::Mean: return "Mean";
    case Reduce::Amin: return "Amin";
    case Reduce::Amax: return "Amax";
  }
  throw ValueError("all_reduce: reduce is " + to_string(static_cast<int>(reduce)) + ", no Reduce");
}

void broadcast_named(Channel& channel, const nn::NamedTensors& tensors, int64_t root,
                     CallSite site) {
  agree(channel, "broadcast_", tensors, "root " + to_string(root));
  if (root < 0 || root >= channel.size()) {
    throw ValueError("broadcast_: root is " + to_string(root) + ", outside [0, " +
                     to_string(channel.size()) + ")");
  }
  const NoGradGuard no_grad;
  std::vector<std::pair<Tensor, Tensor>> copies;
  channel.run_or_abort([&] {
    for (const auto& [dtype, group] : by_dtype(tensors)) {
      const Tensor packed = detail::pack(group);
      channel.broadcast(packed.data<void>(), packed.numel() * element_size(dtype), root);
      const std::vector<Tensor> values = detail::unpack(packed, group);
      for (size_t i = 0; i < group.size(); ++i) copies.emplace_back(group[i], values[i]);
    }
  });
  if (channel.rank() == root) return;
  for (const auto& [x, values] : copies) copy_(x, values, site);
}

void average_named(Channel& channel, const nn::NamedTensors& parameters) {
  agree(channel, "average_gradients", parameters);
  if (channel.size() == 1) return;
  const NoGradGuard no_grad;
  channel.run_or_abort([&] {
    for (const auto& [dtype, group] : by_dtype(parameters)) average_gradients(channel, group);
  });
}

}  // namespace

World::World() : channel_(std::make_unique<Channel>()) {}

World::~World() { leave(*channel_); }

int64_t World::rank() const noexcept { return channel_->rank(); }

int64_t World::size() const noexcept { return channel_->size(); }

int64_t World::bytes_sent() const noexcept { return channel_->bytes_sent(); }

void World::barrier() const { agree(*channel_, "barrier"); }

void World::broadcast_(const nn::Module& module, const BroadcastOptions& options,
                       CallSite site) const {
  nn::NamedTensors state = module.named_parameters();
  for (auto& buffer : module.named_buffers()) state.push_back(std::move(buffer));
  broadcast_named(*channel_, state, options.root, site);
}

void World::broadcast_(const TensorList& tensors, const BroadcastOptions& options,
                       CallSite site) const {
  broadcast_named(*channel_, numbered(tensors), options.root, site);
}

Tensor World::all_reduce(const Tensor& x, const AllReduceOptions& options) const {
  const Reduce reduce = options.reduce;
  agree(*channel_, "all_reduce", {{"x", x}}, "Reduce::" + name_of(reduce));
  const bool orders = reduce == Reduce::Amin || reduce == Reduce::Amax;
  if (is_complex(x.dtype()) ? orders : (reduce == Reduce::Mean && !is_floating(x.dtype()))) {
    throw DTypeError("all_reduce: " + name_of(reduce) + " does not take " + dtype_name(x.dtype()) +
                     "; convert to a floating dtype");
  }
  const NoGradGuard no_grad;
  return channel_->run_or_abort([&] {
    const Tensor packed = detail::pack({x});
    reduce_packed(*channel_, packed, reduce);
    return reshape(packed, x.shape()).detach();
  });
}

Tensor World::all_gather(const Tensor& x) const {
  agree(*channel_, "all_gather", {{"x", x}});
  Shape shape = {size()};
  for (const int64_t length : x.shape()) shape.push_back(length);
  const NoGradGuard no_grad;
  return channel_->run_or_abort([&] {
    const detail::Counts lengths(size(), x.numel());
    return reshape(gather_packed(*channel_, reshape(x, {x.numel()}), lengths), shape).detach();
  });
}

void World::average_gradients(const nn::Module& module) const {
  average_named(*channel_, module.named_parameters());
}

void World::average_gradients(const TensorList& parameters) const {
  average_named(*channel_, numbered(parameters));
}

nn::Batches World::batches(int64_t count, int64_t batch_size, nn::BatchesOptions options) const {
  agree(*channel_, "batches", {},
        to_string(count) + " items, batch size " + to_string(batch_size) +
            (options.shuffle ? ", seed " + to_string(options.seed) : ", no shuffle") +
            (options.drop_last ? ", drop_last" : ""));
  options.rank = rank();
  options.world_size = size();
  return {count, batch_size, options};
}

}  // namespace tapegrad::distributed
