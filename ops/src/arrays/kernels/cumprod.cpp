#include "ops/src/arrays/kernels/cumprod.h"

#include <functional>
#include <numeric>

#include "ops/src/arrays/kernels/unbounded.h"
#include "ops/src/common/float_arrays.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

template <class T>
void multiply_along_row(T* out, const T* x, int64_t length) {
  if constexpr (std::is_integral_v<T>) {
    std::partial_sum(x, x + length, out, std::multiplies());
  } else {
    UnboundedOf<T> product(out[0] = x[0]);
    for (int64_t i = 1; i < length; ++i) {
      product = product * UnboundedOf<T>(x[i]);
      out[i] = static_cast<T>(product.rounded());
    }
  }
}

template <class T>
void multiply_along_rows(const Tensor& out, const Tensor& rows) {
  const int64_t length = rows.size(-1);
  split_work(rows.numel() / length, static_cast<double>(length),
             [length, to = elements<T>(out), from = elements<T>(rows)](int64_t row, int64_t last) {
               for (; row < last; ++row)
                 multiply_along_row(to + row * length, from + row * length, length);
             });
}

}  // namespace

Tensor swapped_with_last(const Tensor& x, int64_t axis, DType dtype) {
  if (axis == -1 || axis == x.ndim() - 1) return as_contiguous(x, dtype);
  Layout layout = layout_of(x);
  std::swap(layout.shape[axis], layout.shape[-1]);
  std::swap(layout.strides[axis], layout.strides[-1]);
  return copy_of(alias(x, std::move(layout)), dtype);
}

Tensor running_product(const Tensor& x, int64_t axis) {
  const DType dtype = is_differentiable(x.dtype()) ? x.dtype() : DType::Int64;
  if (x.numel() == 0) return allocate(x.shape(), dtype);
  const Tensor rows =
      swapped_with_last(x, axis, is_complex(dtype) ? DType::Complex128 : compute_dtype(dtype));
  const Tensor out = allocate(rows.shape(), rows.dtype());
  switch (rows.dtype()) {
    case DType::Float32: multiply_along_rows<float>(out, rows); break;
    case DType::Float64: multiply_along_rows<double>(out, rows); break;
    case DType::Int64: multiply_along_rows<uint64_t>(out, rows); break;
    default: multiply_along_rows<std::complex<double>>(out, rows);
  }
  return swapped_with_last(out, axis, dtype);
}

}  // namespace tapegrad::kernels
