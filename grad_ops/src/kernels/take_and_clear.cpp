#include "grad_ops/src/kernels/take_and_clear.h"

#include "ops/src/kernels/indexed_loop.h"
#include "tensor/src/dtypes.h"

namespace tapegrad::kernels {
namespace {

struct MoveOut {
  template <class T>
  static void apply(T& indexed, T& dense) {
    dense = indexed;
    indexed = T{};
  }
};

}  // namespace

Tensor take_and_clear(const Tensor& x, const Places& places) {
  Tensor taken = allocate(places.layout.shape, x.dtype());
  const IndexedKernel kernel =
      visit_element_size(x.dtype(), [&]<class T>() { return indexed_kernel<T, MoveOut>(places); });
  run_indexed(x, places, taken, Order::Reversed, kernel);
  return taken;
}

}  // namespace tapegrad::kernels
