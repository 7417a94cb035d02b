#include "autograd/src/forward/forward_step.h"

#include "autograd/src/gradients/gradient.h"
#include "autograd/src/upcalls.h"
#include "autograd/src/views/view.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

Tensor broadcast_view(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return make_view(x, [&](const Layout& layout) { return broadcast(layout, shape); });
}

ForwardStep::ForwardStep(Node& node, const Sweep& sweep, std::span<TangentBuffer* const> inputs,
                         TangentBuffer& own)
    : node_(node),
      own_(own),
      sweep_(sweep),
      inputs_(inputs),
      shape_(batched(node.shape())),
      dtype_(sweep.holds_sets ? DType::Int64 : node.dtype()) {}

Tensor ForwardStep::take(int64_t input) {
  TangentBuffer& buffer = buffer_of(input);
  if (buffer.users == 1) return std::move(buffer.tangents);
  return buffer.tangents;
}

Tensor ForwardStep::take_aligned(int64_t input, int64_t rank) {
  Tensor x = take(input);
  if (x.dtype() != dtype_ && !is_higher_kind(x.dtype(), dtype_)) x = x.to(dtype_);
  if (x.ndim() == rank + 1) return x;
  Shape shape = batched(filled_shape(rank, 1));
  for (int64_t back = 1; back <= std::min(rank, x.ndim() - 1); ++back) shape[-back] = x.size(-back);
  return reshape_or_copy(x, shape);
}

Tensor ForwardStep::take_owned(int64_t input) {
  if (!has(input)) return kernels::filled(shape_, 0, dtype_);
  Tensor x = take(input);
  return try_take_ownership(x) ? x : x.clone();
}

const Tensor& ForwardStep::contiguous(int64_t input) {
  Tensor& x = buffer_of(input).tangents;
  if (!x.is_contiguous()) x = x.clone();
  return x;
}

void ForwardStep::add(Tensor term) {
  assert(term.ndim() == shape_.ndim() && broadcasts_to(term.shape(), shape_));
  upcalls::add_term(own_.tangents, std::move(term));
}

void ForwardStep::add_reshaped(const Tensor& term) {
  add(term.shape() == shape_ ? term : reshape_or_copy(term, shape_));
}

void ForwardStep::finish() {
  Tensor& sum = own_.tangents;
  if (!sum.defined()) return;
  if (sum.dtype() != dtype_) sum = sum.to(dtype_);
  if (sum.shape() != shape_) sum = broadcast_view(sum, shape_);
}

}  // namespace tapegrad
