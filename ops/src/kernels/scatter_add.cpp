#include <type_traits>

#include "ops/src/kernels/gather_scatter.h"
#include "ops/src/kernels/indexed_loop.h"
#include "tensor/src/copy.h"
#include "tensor/src/dtypes.h"
#include "tensor/src/selection.h"

namespace tapegrad::kernels {
namespace {

struct Accumulate {
  template <class T>
  static void apply(T& indexed, const T& dense) {
    if constexpr (std::is_same_v<T, bool>) {
      indexed = indexed || dense;
    } else {
      indexed = static_cast<T>(indexed + dense);
    }
  }
};

IndexedKernel adding_kernel(DType dtype, const Places& places) {
  return visit_dtype(dtype, [&]<class T>() {
    if constexpr (detail::IntegerType<T>) {
      // Unsigned sums wrap to the same bits, without undefined behaviour.
      return indexed_kernel<std::make_unsigned_t<T>, Accumulate>(places);
    } else {
      return indexed_kernel<T, Accumulate>(places);
    }
  });
}

Places listed_places(const Tensor& offsets, bool distinct) {
  Places places(Layout{offsets.shape(), filled_shape(offsets.ndim(), 0), 0});
  places.positions = offsets;
  places.position_strides = offsets.strides();
  places.scale = 1;
  places.distinct = distinct;
  return places;
}

/// Sums 16-bit floats in Float32 and rounds once, at a cost of the places alone.
void add_widened(const Tensor& x, const Places& places, const Tensor& values) {
  const Distinct touched = find_distinct(places.offsets());
  const Places in_x = listed_places(touched.values, true);
  const Tensor sums = copy_of(gather(x, in_x), DType::Float32);
  scatter_add(sums, listed_places(touched.slots, false), copy_of(values, DType::Float32));
  scatter(x, in_x, copy_of(sums, x.dtype()));
}

}  // namespace

void scatter_add(const Tensor& x, const Places& places, const Tensor& values) {
  if (is_half(x.dtype()) && places.positions.defined() && !places.distinct) {
    return add_widened(x, places, values);
  }
  run_indexed(x, places, values, Order::RowMajor, adding_kernel(x.dtype(), places));
}

}  // namespace tapegrad::kernels
