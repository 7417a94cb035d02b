// Internal interface, open to grad_ops/src/maths/.
#pragma once

#include <complex>

#include "ops/src/fuse/trace.h"
#include "ops/src/maths/function_table.h"
#include "tensor/src/core/dtypes.h"

// What the element-wise ops share: the dtype and shape of a result, and making it.
namespace tapegrad {

using kernels::ElementKernel;
using kernels::Input;
using kernels::Inputs;
using kernels::maths;

/// PyTorch's promotion. Tensors with axes outrank 0-d tensors, which outrank numbers, and a lower
/// category counts only if it is of a higher kind.
DType result_dtype(Inputs inputs);

inline DType result_dtype(const Operand& a, const Operand& b) {
  if (a.is_tensor()) {
    const DType dtype = a.tensor().dtype();
    if (b.is_tensor() ? b.tensor().dtype() == dtype : !is_higher_kind(b.number().dtype(), dtype)) {
      return dtype;
    }
  }
  return result_dtype({a, b});
}

/// The result dtype of ops such as `divide` and `exp`: the default one for Bool and integers.
inline DType float_if_integral(DType dtype) {
  return is_differentiable(dtype) ? dtype : get_default_dtype();
}

/// `result_dtype` for ops in which a wrapped-around operand would give nonsense. Throws DTypeError
/// if a number or 0-d tensor does not fit it.
DType fitting_dtype(Inputs inputs);

DType dtype_that_holds_number(const Scalar& number, DType dtype);
DType dtype_that_holds_element(const Tensor& x, DType dtype);

/// The dtype to compute in, for a result of `dtype`. It is wider if the operand is a number or a
/// 0-d tensor that Float32 would round to infinity or rob of digits, as in `x * 1e40`.
inline DType dtype_that_holds(const Operand& operand, DType dtype) {
  if (!operand.is_tensor()) return dtype_that_holds_number(operand.number(), dtype);
  const Tensor& x = operand.tensor();
  if (x.dtype() == dtype || x.ndim() > 0) return dtype;
  return dtype_that_holds_element(x, dtype);
}

/// An operand that an op passes through to a result of `dtype`. A 16-bit one is converted here,
/// since by way of the loop's Float32 it would be rounded twice.
class Passed {
 public:
  Passed(const Input& input, DType dtype) : input_(input) {
    if (is_half(dtype)) round_to(dtype);
  }
  Passed(const Passed&) = delete;
  Passed& operator=(const Passed&) = delete;

  operator Input() const { return input_; }

 private:
  void round_to(DType dtype);

  Input input_;
  Scalar number_;
  Tensor copy_;
};

/// A new tensor of dtype `result`, with the shape that the inputs broadcast to. Records nothing.
Tensor compute(const kernels::ElementLoop& loop, DType result, Inputs inputs);

inline Tensor compute(const ElementKernel& kernel, DType dtype, Inputs inputs) {
  return compute(kernel[dtype], dtype, inputs);
}

/// `kernels::copy_of`, in a form that `fuse` can follow.
Tensor converted(const Tensor& x, DType dtype);

/// Whether a contiguous Bool tensor has no false element. Within `fuse` it is, until the program
/// finds otherwise: see Note [Fusion].
bool is_all_true(const Tensor& flags);

}  // namespace tapegrad
