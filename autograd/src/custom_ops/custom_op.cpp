#include <tapegrad/custom_op.h>

#include <algorithm>
#include <map>
#include <string_view>

#include "autograd/src/custom_ops/custom_op_node.h"
#include "autograd/src/tape/record.h"
#include "tensor/src/diagnostics/witness.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

namespace {

/// The addresses of some tensors' storages, as disjoint ranges.
class UsedMemory {
 public:
  /// Adds x's storage, and returns whether any of it was there already.
  bool add(const Tensor& x) {
    const Storage& storage = *impl(x).storage;
    auto begin = reinterpret_cast<uintptr_t>(storage.data);
    uintptr_t end = begin + std::max<size_t>(storage.bytes, 1);
    const size_t count = begins_by_end_.size();
    auto next = begins_by_end_.upper_bound(begin);
    for (; next != begins_by_end_.end() && next->second < end; next = begins_by_end_.erase(next)) {
      begin = std::min(begin, next->second);
      end = std::max(end, next->first);
    }
    begins_by_end_.emplace(end, begin);
    return begins_by_end_.size() <= count;
  }

 private:
  std::map<uintptr_t, uintptr_t> begins_by_end_;
};

std::vector<Tensor> run_forward(const detail::CustomDefinition& definition, CustomContext& context,
                                const std::vector<Tensor>& inputs) {
  PoolVector<int64_t> versions;
  for (const Tensor& input : inputs) {
    detail::CustomContextAccess::needs_grad(context).push_back(is_recorded({input}));
    versions.push_back(input.version());
  }
  std::vector<Tensor> outputs;
  {
    const CallbackScope callback;
    const ScopedValue unrecorded(thread_state.grad_enabled, false);
    const ScopedValue no_inner_anomaly_checks(thread_state.detect_anomaly, false);
    outputs = definition.forward(context, inputs);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (context.needs_grad(i) && inputs[i].version() != versions[i]) {
      fail<AutogradError>("its forward wrote to input ", i, "; write to a clone() of it");
    }
  }
  return outputs;
}

/// An op that is held in a std::function is called from the standard library's headers. Then the
/// line that made it says more.
CallSite users_line(CallSite call, const detail::CustomDefinition& definition) {
  return std::string_view(call.file).ends_with("/invoke.h") ? definition.site : call;
}

}  // namespace

CustomOp::CustomOp(const std::string& name, Function forward, Function backward,
                   const CustomOpOptions& options, CallSite site) {
  if (!forward || !backward) {
    throw ValueError(join("CustomOp: ", name, " has an empty forward or backward; pass both"));
  }
  definition_ = std::make_shared<detail::CustomDefinition>(detail::CustomDefinition{
      intern(name), std::move(forward), std::move(backward), options, site});
}

std::vector<Tensor> CustomOp::operator()(const detail::CustomInputs& call) const {
  const std::vector<Tensor>& inputs = call.tensors();
  if (!definition_) throw ValueError("CustomOp: it was moved from; call the one it was moved to");
  const int64_t witnessed_call =
      witness != nullptr && std::ranges::all_of(inputs, &Tensor::defined) && is_recorded(inputs)
          ? witness->on_custom_call(*this, definition_->name, inputs,
                                    users_line(call.site(), *definition_))
          : -1;
  const OpScope scope(definition_->name, inputs);
  CustomContext context;
  const std::vector<Tensor> outputs = run_forward(*definition_, context, inputs);

  std::vector<Tensor> results;
  UsedMemory used;
  for (const Tensor& input : inputs) used.add(input);
  for (const Tensor& output : outputs) {
    results.push_back(used.add(output) ? kernels::copy_of(output) : output.detach());
    check_for_anomaly(results.back());
  }
  if (outputs.empty() || !is_recorded(inputs)) return results;

  const auto node = make_ref<CustomOpNode>(definition_, context, inputs, outputs);
  node->witnessed_call = witnessed_call;
  for (size_t output = 0; output < results.size(); ++output) {
    if (Edge edge = node->edge_of_output(output)) set_history(results[output], std::move(edge));
  }
  return results;
}

}  // namespace tapegrad
