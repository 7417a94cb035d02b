#include "ops/src/maths/elementwise.h"

#include <cmath>
#include <cstring>

#include "ops/src/common/long_double.h"
#include "ops/src/fuse/loop_recorder.h"
#include "ops/src/maths/kernels/scalar_loop.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Out of line, so that the common case of equal shapes copies no Shape.
[[gnu::noinline]] Tensor allocate_broadcast(Inputs inputs, DType dtype) {
  Shape shape;
  for (const Input& input : inputs) {
    if (input.tensor != nullptr) shape = broadcast_shapes(shape, input.tensor->shape());
  }
  return allocate(shape, dtype);
}

Tensor allocate_result(Inputs inputs, DType dtype) {
  const Shape* shape = nullptr;
  for (const Input& input : inputs) {
    if (input.tensor == nullptr) continue;
    if (shape != nullptr && *shape != input.tensor->shape()) {
      return allocate_broadcast(inputs, dtype);
    }
    shape = &input.tensor->shape();
  }
  return shape != nullptr ? allocate(*shape, dtype) : allocate_broadcast(inputs, dtype);
}

/// Whether Float32 holds a number, without rounding it to infinity or robbing it of digits.
struct FitsFloat32 {
  bool operator()(std::complex<double> number) const {
    const double size = kernels::size_of(number);
    return (size >= 0x1p-126 && size < 0x1p127) || size == 0 || !std::isfinite(size);
  }
};

/// Whether x stands for values that only a fused program will see.
bool is_unknown(const Tensor& x) { return is_lowering() && loop_recorder->is_variable(x); }

void check_element_fits(const Tensor& x, DType dtype) {
  if (!is_unknown(x)) return check_fits(x.item<int64_t>(), dtype);
  if (promote_types(x.dtype(), dtype) == dtype) return;
  is_all_true(compute(maths().equal[DType::Int64], DType::Bool, {x, converted(x, dtype)}));
}

}  // namespace

DType result_dtype(Inputs inputs) {
  // Bool is the identity of promotion, so it can stand for a category that has no input.
  DType with_axes = DType::Bool;
  DType without_axes = DType::Bool;
  DType numbers = DType::Bool;
  for (const Input& input : inputs) {
    if (input.tensor == nullptr) {
      numbers = promote_types(numbers, default_dtype(*input.number));
    } else {
      DType& rank = input.tensor->ndim() > 0 ? with_axes : without_axes;
      rank = promote_types(rank, input.tensor->dtype());
    }
  }
  const auto outranking = [](DType high, DType low) {
    if (!is_higher_kind(low, high)) return high;
    return is_floating(high) ? promote_types(high, DType::Complex64) : low;
  };
  return outranking(with_axes, outranking(without_axes, numbers));
}

DType fitting_dtype(Inputs inputs) {
  const DType dtype = result_dtype(inputs);
  if (!is_integer(dtype)) return dtype;
  for (const Input& input : inputs) {
    if (input.tensor == nullptr) {
      check_fits(*input.number, dtype);
    } else if (input.tensor->ndim() == 0) {
      check_element_fits(*input.tensor, dtype);
    }
  }
  return dtype;
}

DType dtype_that_holds_number(const Scalar& number, DType dtype) {
  if (!is_differentiable(number.dtype())) return dtype;
  return FitsFloat32()(number.to<std::complex<double>>()) ? dtype
                                                          : promote_types(dtype, DType::Float64);
}

DType dtype_that_holds_element(const Tensor& x, DType dtype) {
  if (!is_unknown(x)) return dtype_that_holds_number(x.item<std::complex<double>>(), dtype);
  if (is_differentiable(x.dtype()) && promote_types(dtype, DType::Float64) != dtype) {
    is_all_true(compute(kernels::scalar_loop<FitsFloat32, kernels::Complex, kernels::Complex>(1),
                        DType::Bool, {x}));
  }
  return dtype;
}

void Passed::round_to(DType dtype) {
  if (input_.tensor == nullptr) {
    const Scalar& exact = *input_.number;
    number_ = dtype == DType::Float16 ? Scalar(exact.to<Float16>()) : Scalar(exact.to<BFloat16>());
    input_ = number_;
  } else if (element_size(input_.tensor->dtype()) > element_size(dtype)) {
    copy_ = converted(*input_.tensor, dtype);
    input_ = copy_;
  }
}

Tensor compute(const kernels::ElementLoop& loop, DType result, Inputs inputs) {
  Tensor out = allocate_result(inputs, result);
  kernels::map(loop, out, inputs);
  return out;
}

Tensor converted(const Tensor& x, DType dtype) {
  if (!is_unknown(x)) return kernels::copy_of(x, dtype);
  Tensor out = allocate(x.shape(), dtype);
  loop_recorder->record_cast(out, x);
  return out;
}

bool is_all_true(const Tensor& flags) {
  if (is_unknown(flags)) {
    loop_recorder->record_check(flags);
    return true;
  }
  return flags.numel() == 0 ||
         std::memchr(bytes_of(flags), 0, static_cast<size_t>(flags.numel())) == nullptr;
}

}  // namespace tapegrad
