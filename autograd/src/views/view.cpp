#include "autograd/src/views/view.h"

#include "autograd/src/tape/record.h"
#include "autograd/src/views/region.h"
#include "autograd/src/views/view_node.h"

namespace tapegrad {
namespace {

void extend_route(PoolVector<Layout>& route, const Shape& shape, ViewTransform transform) {
  std::optional<Layout> stage;
  if (!route.empty()) stage = transform(route.back());
  if (stage) {
    route.back() = std::move(*stage);
  } else {
    route.push_back(transform(contiguous_layout(shape)).value());
  }
}

History::State state_of_view_of(const Tensor& x) {
  using enum History::State;
  const History& parent = impl(x).history;
  if (thread_state.grad_enabled) return parent.is_no_grad_view() ? parent.state : View;
  return parent.state == DetachedView || is_tracked(x) ? DetachedView : NoGradView;
}

}  // namespace

Tensor make_destination_view(const Tensor& x, ViewTransform transform) {
  const TensorImpl& parent = impl(x);
  std::optional<Layout> layout = transform(parent.layout);
  if (!layout) return {};
  Tensor result = alias(x, std::move(*layout));
  TensorImpl& view = impl(result);
  view.base = base_of(x);
  view.history.state = state_of_view_of(x);
  const bool may_be_tracked =
      view.history.state != History::State::DetachedView && is_differentiable(view.dtype);
  if (may_be_tracked && !view.base.is_contiguous()) {
    view.route = parent.route;
    extend_route(view.route, x.shape(), transform);
  }
  return result;
}

Tensor make_view(const Tensor& x, ViewTransform transform) {
  Tensor view = make_destination_view(x, transform);
  // A stale tensor can still be looked at through views; using one in an op is what fails.
  if (!view.defined() || !is_tracked(view) || is_stale(base_of(view))) return view;
  record_view(view, x, [&] { return transform(contiguous_layout(x.shape())).value(); });
  return view;
}

Tensor view_region(const Tensor& gradient, const Layout& layout) {
  if (is_whole(layout, gradient.shape())) return gradient;
  return make_view(gradient, [&](const Layout& whole) {
    return Layout{layout.shape, layout.strides, whole.offset + layout.offset};
  });
}

Tensor reshape_or_copy(const Tensor& x, const Shape& shape) {
  const auto transform = [&](const Layout& layout) { return reshaped(layout, shape); };
  Tensor view = make_view(x, transform);
  return view.defined() ? view : make_view(x.clone(), transform);
}

}  // namespace tapegrad
