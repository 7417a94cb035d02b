// Internal interface, open to grad_ops/.
#pragma once

#include "autograd/src/tape/record.h"
#include "ops/src/maths/elementwise.h"

// What the reductions, products and layers do to their arguments before a kernel sees them.
namespace tapegrad {

/// An argument that may be left undefined, such as a bias.
inline Argument if_defined(const Tensor& x) { return x.defined() ? Argument(x) : Argument(); }

/// The integers [first, last).
inline Shape counting(int64_t first, int64_t last) {
  Shape numbers;
  for (; first < last; ++first) numbers.push_back(first);
  return numbers;
}

/// The promoted dtype of the tensor arguments.
inline DType promoted_dtype(Arguments arguments) {
  DType dtype = DType::Bool;
  for (const Argument argument : arguments) {
    if (argument.tensor == nullptr || argument.tensor->dtype() == dtype) continue;
    dtype = promote_types(dtype, argument.tensor->dtype());
  }
  return dtype;
}

/// The axes before the last two.
inline Shape batch_of(const Tensor& x) {
  return subshape(x.shape(), 0, x.ndim() > 2 ? x.ndim() - 2 : 0);
}

inline DType checked_real(DType dtype) {
  if (is_complex(dtype)) {
    fail<DTypeError>("got ", dtype, "; it needs real numbers, so take real() or abs() first");
  }
  return dtype;
}

/// A recorded cast to the dtype in which a result of `dtype` is computed. An undefined x is
/// returned as it is.
inline Tensor to_compute_dtype(const Tensor& x, DType dtype) {
  return x.defined() ? x.to(compute_dtype(dtype)) : x;
}

/// For a view of an op's own temporary. Made under NoGradGuard, a view would refuse tracked writes.
inline Tensor as_result(const Tensor& view) { return view.requires_grad() ? view : view.detach(); }

/// Throws ShapeError if the argument called `name` is defined and has another shape.
inline void check_shape_if_defined(const char* name, const Tensor& x, const Shape& needed) {
  if (x.defined() && x.shape() != needed) {
    fail<ShapeError>(name, " has shape ", x.shape(), "; it needs shape ", needed);
  }
}

}  // namespace tapegrad
