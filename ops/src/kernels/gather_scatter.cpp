#include "ops/src/kernels/gather_scatter.h"

#include "ops/src/kernels/indexed_loop.h"
#include "tensor/src/dtypes.h"

namespace tapegrad::kernels {
namespace {

struct Load {
  template <class T>
  static void apply(const T& indexed, T& dense) {
    dense = indexed;
  }
};

struct Store {
  template <class T>
  static void apply(T& indexed, const T& dense) {
    indexed = dense;
  }
};

template <class Step>
IndexedKernel moving_kernel(DType dtype, const Places& places) {
  return visit_element_size(dtype, [&]<class T>() { return indexed_kernel<T, Step>(places); });
}

}  // namespace

Tensor gather(const Tensor& x, const Places& places) {
  Tensor out = allocate(places.layout.shape, x.dtype());
  run_indexed(x, places, out, Order::Any, moving_kernel<Load>(x.dtype(), places));
  return out;
}

void scatter(const Tensor& x, const Places& places, const Tensor& values) {
  run_indexed(x, places, values, Order::RowMajor, moving_kernel<Store>(x.dtype(), places));
}

}  // namespace tapegrad::kernels
