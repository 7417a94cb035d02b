// Tensor's autograd members.

#include <tapegrad/autograd.h>

#include <atomic>

#include "autograd/src/tape/observers.h"
#include "autograd/src/tape/record.h"
#include "autograd/src/views/view_node.h"
#include "tensor/src/core/raw_access.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/write_tracking/access_watcher.h"

namespace tapegrad {
namespace {

/// Where the tape ends. Its observers hold the leaf's slot.
struct LeafNode final : NodeOf<0> {
  void backward(BackwardStep& /*step*/) override {}
  void jvp(ForwardStep& /*step*/) override {}
};

GradSlot& ensure_slot(const Tensor& x) {
  History& history = impl(x).history;
  if (history.slot == nullptr) history.slot = new GradSlot;
  return *history.slot;
}

void store_gradient_of(Node& node, const Tensor& x) {
  GradSlot& slot = ensure_slot(x);
  node.ensure_observers().slot = Ref<GradSlot>::share(&slot);
  slot.set_source(&node);
}

void make_leaf(const Tensor& x) {
  History& history = impl(x).history;
  const bool was_leaf = history.state == History::State::FrozenLeaf;
  Edge node = was_leaf ? Edge::share(history.node) : Edge(make_ref<LeafNode>());
  if (!was_leaf) node->set_metadata("leaf", x.shape(), x.dtype());
  store_gradient_of(*node, x);
  detach_from_base(x);
  set_history(x, std::move(node));
  history.state = History::State::Leaf;
}

Edge tracked_edge(const Tensor& x) {
  Edge edge = edge_of(x);
  if (!edge) fail<AutogradError>("the tensor is not tracked; call requires_grad_() first");
  return edge;
}

std::shared_ptr<HookList> ensure_hooks(const Tensor& x) {
  const Edge edge = tracked_edge(x);
  if (edge->observers() != nullptr && edge->observers()->hooks) return edge->observers()->hooks;
  auto hooks = std::make_shared<HookList>();
  for (Node* node : nodes_of_values(x)) node->ensure_observers().hooks = hooks;
  return hooks;
}

void check_gradient(const Tensor& x, const Tensor& values, const Shape& shape) {
  if (values.shape() != shape) {
    fail<ShapeError>("the gradient has shape ", values.shape(), "; it needs ", shape);
  }
  if (values.dtype() != x.dtype() || !is_differentiable(x.dtype())) {
    fail<DTypeError>("the gradient is ", values.dtype(), " and the tensor ", x.dtype(),
                     "; both need the same floating or complex dtype");
  }
}

}  // namespace

Tensor Tensor::detach() const {
  const Tensor instead = note_unrecorded_read("detach", *this);
  return instead.defined() ? instead : alias(*this, layout_of(*this));
}

bool Tensor::requires_grad() const { return is_tracked(*this); }

bool Tensor::is_leaf() const {
  return !is_tracked(*this) || impl(*this).history.state == History::State::Leaf;
}

Tensor Tensor::requires_grad_(bool on) const {
  const OpScope scope("requires_grad_", {*this});
  if (on == is_tracked(*this)) return *this;
  if (on) {
    if (!is_differentiable(dtype())) {
      fail<DTypeError>(dtype(), " has no gradient; convert to a floating or complex dtype");
    }
    make_leaf(*this);
  } else {
    if (!is_leaf()) fail<AutogradError>("only a leaf can stop being tracked; use detach()");
    impl(*this).history.state = History::State::FrozenLeaf;
    impl(*this).history.slot->set_source(nullptr);
  }
  return *this;
}

Tensor Tensor::grad() const {
  GradSlot* slot = impl(*this).history.slot;
  return slot != nullptr ? slot->dense() : Tensor();
}

bool Tensor::has_grad() const {
  const GradSlot* slot = impl(*this).history.slot;
  return slot != nullptr && slot->is_filled();
}

void Tensor::set_grad(const Tensor& gradient) const {
  const OpScope scope("set_grad", {*this});
  if (!gradient.defined()) return zero_grad();
  if (is_repeated_change(*this)) return;
  check_gradient(*this, gradient, shape());
  if (is_same_tensor(base_of(gradient), *this)) {
    fail<ValueError>("a tensor, or a view of it, cannot be its own gradient; pass a clone()");
  }
  Gradient stored(shape(), dtype());
  stored.add(gradient);
  ensure_slot(*this).replace(std::move(stored));
}

void Tensor::zero_grad() const {
  if (is_repeated_change(*this)) return;
  if (GradSlot* slot = impl(*this).history.slot) slot->replace(std::nullopt);
}

void Tensor::retain_grad() const {
  const OpScope scope("retain_grad", {*this});
  tracked_edge(*this);
  if (is_repeated_change(*this)) return;
  if (!retains_grad(*this)) store_gradient_of(*nodes_of_values(*this).back(), *this);
}

HookHandle Tensor::add_hook(std::function<Tensor(const Tensor&)> hook, CallSite site) const {
  const OpScope scope("register_hook", {*this});
  if (!hook) fail<ValueError>("the hook is empty; pass a callable");
  if (is_repeated_change(*this)) return {};
  static constinit std::atomic<uint64_t> hooks_added{0};
  const std::shared_ptr<HookList> hooks = ensure_hooks(*this);
  const uint64_t number = hooks_added++;
  HookHandle handle([list = std::weak_ptr(hooks), number] {
    // The hook is destroyed after it has left the list, since that can run users' code.
    if (const auto alive = list.lock()) static_cast<void>(alive->extract(number));
  });
  hooks->emplace(number, std::make_shared<Hook>(Hook{std::move(hook), site}));
  return handle;
}

std::optional<RowGrad> row_grad(const Tensor& x) {
  const OpScope scope("row_grad", {x});
  const GradSlot* slot = impl(x).history.slot;
  return slot != nullptr ? slot->rows() : std::nullopt;
}

void set_row_grad(const Tensor& x, const RowGrad& gradient) {
  const OpScope scope("set_row_grad", {x, gradient.rows, gradient.values});
  if (is_repeated_change(x)) return;
  if (x.ndim() == 0 || gradient.rows.ndim() != 1) {
    fail<ShapeError>("got rows of shape ", gradient.rows.shape(), " for shape ", x.shape(),
                     "; it needs a list of rows of a tensor with an axis");
  }
  if (gradient.rows.dtype() != DType::Int32 && gradient.rows.dtype() != DType::Int64) {
    fail<DTypeError>("rows is ", gradient.rows.dtype(), "; it needs Int32 or Int64");
  }
  Tensor rows = kernels::copy_of(gradient.rows, DType::Int64);
  for (const int64_t row : std::span(elements<int64_t>(rows), static_cast<size_t>(rows.numel()))) {
    if (row < 0 || row >= x.size(0)) {
      fail<IndexError>("row ", row, " is outside [0, ", x.size(0), ") for shape ", x.shape());
    }
  }
  Region region{contiguous_layout(x.shape()), Selection::of_slices(x.shape(), 0, 1, rows)};
  check_gradient(x, gradient.values, region.shape());
  Gradient stored(x.shape(), x.dtype());
  stored.add(std::move(region), kernels::copy_of(gradient.values));
  ensure_slot(x).replace(std::move(stored));
}

}  // namespace tapegrad
