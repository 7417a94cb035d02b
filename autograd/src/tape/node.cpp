#include "autograd/src/tape/node.h"

#include <algorithm>
#include <atomic>
#include <cassert>

#include "autograd/src/tape/history.h"
#include "autograd/src/tape/observers.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/write_tracking/write_log.h"

namespace tapegrad {
namespace {

constinit std::atomic<int64_t> views_with_observers{0};

}  // namespace

void SavedTensor::save(const Tensor& x) { save(x, edge_of(x)); }

void SavedTensor::save_result(const Tensor& result) {
  save(result, nullptr);
  role_ = Role::Result;
}

void SavedTensor::save(const Tensor& x, Edge edge) {
  assert(!was_saved());
  role_ = Role::Input;
  layout_.set(x);
  storage_ = impl(x).storage;
  add_save(*storage_);
  version_ = storage_->version;
  edge_ = std::move(edge);
}

void SavedTensor::release() noexcept {
  if (!storage_) return;
  drop_save(*storage_);
  storage_ = nullptr;
  edge_ = nullptr;
  layout_.clear();
}

Tensor SavedTensor::unpack(const char* saved_by, Node* edge) const {
  assert(was_saved());
  if (!storage_) {
    throw AutogradError(join("backward: an earlier pass released the tensors that ", saved_by,
                             " saved; pass {.retain_graph = true} to that pass"));
  }
  Tensor values = wrap_storage(storage_, layout_.layout(), layout_.dtype());
  if (storage_->version != version_) {
    SavedValues saved = values_at_version(values, version_);
    if (!saved.values.defined()) {
      throw AutogradError(
          join("backward: ", saved_by, " saved a ", values.dtype(), " tensor of shape ",
               values.shape(), ", and ", saved.overwritten_by.op, " at ", saved.overwritten_by.call,
               " overwrote elements of it; write to a clone(), use the out-of-place "
               "op, write after backward, or write under a PreserveSavedGuard"));
    }
    values = std::move(saved.values);
  }
  if (edge != nullptr && thread_state.grad_enabled) set_history(values, Edge::share(edge));
  return values;
}

Node::~Node() {
  if (observers_ != nullptr && kind == Kind::View) --views_with_observers;
  delete observers_;
  count_nodes(-1);
}

void Node::set_metadata(const char* op, const Shape& shape, DType dtype) {
  static constinit std::atomic<uint64_t> next_number{0};
  name_ = op;
  number_ = next_number.fetch_add(1, std::memory_order_relaxed);
  result_.set(shape, dtype);
  assert(std::all_of(edges().begin(), edges().end(),
                     [&](const Edge& edge) { return !edge || edge->number() < number_; }));
}

Observers& Node::ensure_observers() {
  if (observers_ == nullptr) {
    observers_ = new Observers;
    if (kind == Kind::View) ++views_with_observers;
  }
  return *observers_;
}

bool Node::any_view_has_observers() {
  return views_with_observers.load(std::memory_order_relaxed) != 0;
}

void destroy(Node* node) noexcept {
  // A destructor drops edges, which would recurse as deep as the tape is long. Nodes released
  // meanwhile are queued instead.
  static constinit thread_local Node* waiting = nullptr;
  static constinit thread_local bool destroying = false;
  node->next_to_destroy_ = std::exchange(waiting, node);
  if (destroying) return;
  destroying = true;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_to_destroy_);
  destroying = false;
}

void ListNode::connect(const std::vector<Tensor>& inputs) {
  edges_.reserve(inputs.size());
  for (const Tensor& input : inputs) edges_.push_back(edge_of(input));
}

}  // namespace tapegrad
