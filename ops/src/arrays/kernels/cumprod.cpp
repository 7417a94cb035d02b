#include "ops/src/arrays/kernels/cumprod.h"

#include <tapegrad/maths.h>

#include <cmath>

#include "ops/src/arrays/kernels/cumsum.h"
#include "ops/src/arrays/kernels/unbounded.h"
#include "ops/src/common/float_arrays.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

template <class T>
void multiply_along_row(T* out, const T* x, int64_t length) {
  UnboundedOf<T> product(out[0] = x[0]);
  for (int64_t i = 1; i < length; ++i) {
    if constexpr (!kIsComplex<T>) {
      while (i + 4 < length && product.try_times_four(out + i, x + i)) i += 4;
    }
    product = product.times(x[i]);
    out[i] = static_cast<T>(product.rounded());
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

/// Whether no product along the axis can leave the range of Float64.
bool products_stay_in_range(const Tensor& x, int64_t axis) {
  const double most = std::exp2(1000 / static_cast<double>(x.size(axis)));
  if (!is_complex(x.dtype())) return is_within(x, {1 / most, most});
  // Along the last axis the plain products save less than the magnitudes cost.
  return axis < x.ndim() - 1 && is_within(abs(x.detach()), {1 / most, most});
}

}  // namespace

Tensor running_product(const Tensor& x, int64_t axis) {
  const DType dtype = x.dtype();
  if (!is_differentiable(dtype) || x.numel() == 0 || products_stay_in_range(x, axis)) {
    return plain_running_product(x, axis);
  }
  const Tensor rows = contiguous_swapaxes(x, axis, -1, compute_dtype(dtype));
  const Tensor out = allocate(rows.shape(), rows.dtype());
  visit_float(real_dtype(rows.dtype()), [&]<class T>() {
    (is_complex(dtype) ? multiply_along_rows<std::complex<T>> : multiply_along_rows<T>)(out, rows);
  });
  return contiguous_swapaxes(out, axis, -1, dtype);
}

}  // namespace tapegrad::kernels
