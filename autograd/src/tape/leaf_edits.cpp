#include "autograd/src/tape/leaf_edits.h"

#include <cassert>
#include <utility>

#include "autograd/src/gradients/grad_slot.h"
#include "autograd/src/tape/node.h"
#include "autograd/src/tape/observers.h"
#include "tensor/src/core/tensor_impl.h"

namespace tapegrad {

void swap_contents(const Tensor& a, const Tensor& b) noexcept {
  assert(a.shape() == b.shape() && (a.numel() == 0 || a.strides() == b.strides()));
  TensorImpl& first = impl(a);
  TensorImpl& second = impl(b);
  std::swap(first.dtype, second.dtype);
  std::swap(first.data, second.data);
  std::swap(first.layout, second.layout);
  std::swap(first.storage, second.storage);
  std::swap(first.base, second.base);
  std::swap(first.route, second.route);
  std::swap(first.history, second.history);
}

void convert_in_place(const Tensor& x, const Tensor& converted) noexcept {
  swap_contents(x, converted);
  History& history = impl(x).history;
  History& earlier = impl(converted).history;
  if (history.state != History::State::Leaf || earlier.state != History::State::Leaf) return;
  std::swap(history, earlier);
  history.node->set_dtype(x.dtype());
  history.node->ensure_observers().hooks = nullptr;
  history.slot->replace(std::nullopt);
}

void replace_grad(const Tensor& x, Gradient gradient) noexcept {
  assert(x.has_grad() && gradient.shape() == x.shape() && gradient.dtype() == x.dtype());
  impl(x).history.slot->replace(std::move(gradient));
}

}  // namespace tapegrad
