#include <algorithm>
#include <cassert>
#include <type_traits>

#include "ops/src/indexing/kernels/gather_scatter.h"
#include "ops/src/indexing/kernels/half_sums.h"
#include "ops/src/indexing/kernels/indexed_loop.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

struct Accumulate {
  template <class T>
  static void apply(T& indexed, const T& dense) {
    if constexpr (std::is_same_v<T, bool>) {
      indexed = load_element(&indexed) || load_element(&dense);
    } else {
      indexed = static_cast<T>(indexed + dense);
    }
  }
};

IndexedKernel adding_kernel(DType dtype) {
  return visit_dtype(dtype, [&]<class T>() -> IndexedKernel {
    if constexpr (detail::IntegerType<T>) {
      // Unsigned sums wrap to the same bits, without undefined behaviour.
      return kUpdatingKernel<std::make_unsigned_t<T>, Accumulate>;
    } else if constexpr (std::is_same_v<T, bool>) {
      return kUpdatingKernel<bool, Accumulate>;
    } else if constexpr (kIsHalf<T>) {
      return half_adding_kernel(dtype);
    } else {
      const RowKernels& rows = row_kernels();
      return {pair_tile<T, Accumulate>,
              real_dtype(dtype) == DType::Float32 ? rows.add_float_rows : rows.add_double_rows};
    }
  });
}

/// Single elements and short rows give threads nothing to divide but the list of positions. Where x
/// is small compared with that list, it pays to cut the list into parts, each with a partial sum.
/// Their number depends on the shapes alone: see Note [Same bits at any thread count].
int64_t partial_sum_count(const Tensor& x, const Offsets& offsets) {
  constexpr int64_t kMostParts = 32;
  constexpr int64_t kSmallestPart = 1 << 16;
  const Layout& layout = offsets.layout;
  if (!offsets.positions.defined() || offsets.distinct || !x.is_contiguous()) return 1;
  const int64_t parts = layout.shape.numel() / std::max(2 * x.numel(), kSmallestPart);
  if (parts < 2 || layout.strides[0] != 0) return 1;
  int64_t row_bytes = element_size(x.dtype());
  for (int64_t axis = 1; axis < layout.shape.ndim(); ++axis) {
    if (layout.strides[axis] != 0) row_bytes *= layout.shape[axis];
  }
  return row_bytes < kShortestSharedRowBytes ? std::min({parts, layout.shape[0], kMostParts}) : 1;
}

void add_in_parts(const Tensor& x, const Offsets& offsets, const Tensor& values, int64_t parts) {
  struct Part {
    Tensor sum;
    Offsets offsets;
    Tensor values;
  };
  const Layout all_values = broadcast(layout_of(values), offsets.layout.shape);
  const int64_t length = offsets.layout.shape[0];
  PoolVector<Part> list;
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = length * part / parts;
    const int64_t count = length * (part + 1) / parts - first;
    // Adding negative zero changes nothing, not even the sign of a zero.
    Tensor sum = part == 0 ? x : filled(x.shape(), std::complex(-0.0, -0.0), x.dtype());
    Offsets own = offsets;
    own.layout.shape[0] = count;
    own.layout.offset += layout_of(sum).offset - layout_of(x).offset;
    const int64_t skipped =
        layout_of(offsets.positions).offset + first * offsets.position_strides[0];
    own.positions = alias(offsets.positions, {{}, {}, skipped});
    list.push_back(
        {std::move(sum), std::move(own), alias(values, narrowed(all_values, 0, first, count))});
  }
  const Offsets whole(layout_of(x));
  split_work(parts, kSerialNanoseconds, [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at)
      add_in_order(list[at].sum, list[at].offsets, list[at].values);
  });
  for (int64_t at = 1; at < parts; ++at) add_in_order(x, whole, list[at].sum);
}

}  // namespace

void add_in_order(const Tensor& x, const Offsets& offsets, const Tensor& values) {
  run_indexed(x, offsets, values, Order::RowMajor, adding_kernel(x.dtype()));
}

void scatter_add(const Tensor& x, const Offsets& offsets, const Tensor& values) {
  assert((values.dtype() == x.dtype() || compute_dtype(values.dtype()) == x.dtype()) &&
         !x.is_read_only());
  if (is_half(x.dtype()) && offsets.positions.defined() && !offsets.distinct) {
    return add_halves_with_repeats(x, offsets, values);
  }
  const int64_t parts = partial_sum_count(x, offsets);
  parts > 1 ? add_in_parts(x, offsets, values, parts) : add_in_order(x, offsets, values);
}

}  // namespace tapegrad::kernels
