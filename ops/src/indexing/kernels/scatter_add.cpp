#include <algorithm>
#include <cassert>
#include <type_traits>

#include "ops/src/indexing/kernels/gather_scatter.h"
#include "ops/src/indexing/kernels/indexed_loop.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/indexing/selection.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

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

void add_in_order(const Tensor& x, const Places& places, const Tensor& values) {
  IndexedKernel kernel = adding_kernel(x.dtype(), places);
  if (x.dtype() == DType::Float32) kernel.packed_rows = bulk().add_float_rows;
  if (x.dtype() == DType::Float64) kernel.packed_rows = bulk().add_double_rows;
  run_indexed(x, places, values, Order::RowMajor, kernel);
}

/// Numbers and short rows give threads nothing to divide but the list of positions. Where x is
/// small beside that list, it pays to cut the list into parts that each have a sum of their own.
/// Their number depends on the shapes alone: see Note [Same bits at any thread count].
int64_t parts_to_sum_apart(const Tensor& x, const Places& places) {
  constexpr int64_t kMostParts = 32;
  constexpr int64_t kSmallestPart = 1 << 16;
  const Layout& layout = places.layout;
  if (!places.positions.defined() || places.distinct || !x.is_contiguous()) return 1;
  const int64_t parts = layout.shape.numel() / std::max(2 * x.numel(), kSmallestPart);
  if (parts < 2 || layout.strides[0] != 0) return 1;
  int64_t row_bytes = element_size(x.dtype());
  for (int64_t axis = 1; axis < layout.shape.ndim(); ++axis) {
    if (layout.strides[axis] != 0) row_bytes *= layout.shape[axis];
  }
  return row_bytes < kShortestSharedRowBytes ? std::min({parts, layout.shape[0], kMostParts}) : 1;
}

void add_in_parts(const Tensor& x, const Places& places, const Tensor& values, int64_t parts) {
  struct Part {
    Tensor sum;
    Places places;
    Tensor values;
  };
  const Layout all_values = broadcast(layout_of(values), places.layout.shape);
  const int64_t length = places.layout.shape[0];
  PoolVector<Part> list;
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = length * part / parts;
    const int64_t count = length * (part + 1) / parts - first;
    // Adding negative zero changes nothing, not even the sign of a zero.
    Tensor sum = part == 0 ? x : filled(x.shape(), std::complex(-0.0, -0.0), x.dtype());
    Places own = places;
    own.layout.shape[0] = count;
    own.layout.offset += layout_of(sum).offset - layout_of(x).offset;
    const int64_t skipped = layout_of(places.positions).offset + first * places.position_strides[0];
    own.positions = alias(places.positions, {{}, {}, skipped});
    list.push_back(
        {std::move(sum), std::move(own), alias(values, narrowed(all_values, 0, first, count))});
  }
  const Places whole(layout_of(x));
  split_work(parts, kSerialNanoseconds, [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at)
      add_in_order(list[at].sum, list[at].places, list[at].values);
  });
  for (int64_t at = 1; at < parts; ++at) add_in_order(x, whole, list[at].sum);
}

}  // namespace

void scatter_add(const Tensor& x, const Places& places, const Tensor& values) {
  assert(values.dtype() == x.dtype() && !x.is_read_only());
  if (is_half(x.dtype()) && places.positions.defined() && !places.distinct) {
    return add_widened(x, places, values);
  }
  const int64_t parts = parts_to_sum_apart(x, places);
  parts > 1 ? add_in_parts(x, places, values, parts) : add_in_order(x, places, values);
}

}  // namespace tapegrad::kernels
