#include "ops/src/indexing/kernels/products.h"

#include <cmath>
#include <limits>

#include "ops/src/indexing/kernels/indexed_loop.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad::kernels {
namespace {

/// An underflow becomes NaN, so that it lasts as an overflow does.
struct MultiplyOrSpoil {
  template <class T>
  static void apply(T& product, const T& factor) {
    const T result = product * factor;
    const bool underflows = __builtin_expect(std::abs(result) < std::numeric_limits<T>::min(), 0) &&
                            product != 0 && factor != 0;
    product = underflows ? std::numeric_limits<T>::quiet_NaN() : result;
  }
};

}  // namespace

bool try_put_products(const Tensor& x, const Offsets& offsets, const Tensor& values) {
  run_indexed(x, offsets, values, Order::RowMajor,
              x.dtype() == DType::Float32 ? kUpdatingKernel<float, MultiplyOrSpoil>
                                          : kUpdatingKernel<double, MultiplyOrSpoil>);
  return all_finite(x);
}

}  // namespace tapegrad::kernels
