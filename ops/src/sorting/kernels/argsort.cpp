#include "ops/src/sorting/kernels/argsort.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>
#include <numeric>

#include "ops/src/common/float_arrays.h"
#include "ops/src/sorting/kernels/key_order.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Contiguous rows, and where their first `count` go: into tensors of shape [outer, count, inner].
struct SortJob {
  const std::byte* rows;
  DType dtype;
  int64_t length;
  int64_t count;
  int64_t inner;
  bool descending;
  int64_t* positions;
  /// May be null.
  std::byte* values;

  int64_t start_of(int64_t row) const {
    return inner == 1 ? row * count : row / inner * count * inner + row % inner;
  }
};

/// Stores the places from `first` to `last` of some rows. Each has `job.length` items of `order`.
template <class T>
void store_sorted_places(SortJob job, int64_t top, int64_t rows, const int64_t* order,
                         int64_t first, int64_t last) {
  for (int64_t row = top; row < top + rows; ++row, order += job.length) {
    const int64_t start = job.start_of(row);
    if (int64_t* to = job.positions + start; to != order) {
      for (int64_t i = first; i < last; ++i) to[i * job.inner] = order[i];
    }
    if (job.values == nullptr) continue;
    const T* from = reinterpret_cast<const T*>(job.rows) + row * job.length;
    T* to = reinterpret_cast<T*>(job.values) + start;
    for (int64_t i = first; i < last; ++i) to[i * job.inner] = from[order[i]];
  }
}

/// `order` may already be the rows' place in `job.positions`.
void store_sorted_rows(const SortJob& job, int64_t top, int64_t rows, const int64_t* order) {
  const auto store =
      visit_element_size(job.dtype, []<class T>() { return &store_sorted_places<T>; });
  split_work(job.count, 1,
             [&](int64_t first, int64_t last) { store(job, top, rows, order, first, last); });
}

template <class Key>
void sort_real_rows(const SortJob& job, int64_t first, int64_t last) {
  const SortKeyKernels<Key> vector = best_sort_key_kernels<Key>();
  const int64_t length = job.length;
  const int64_t size = element_size(job.dtype);
  // Short rows get their keys a band at a time.
  const int64_t band = std::clamp<int64_t>(512 / length, 1, last - first);
  const bool is_direct = job.inner == 1 && job.count == length;
  const Scratch<Key> keys(band * length);
  const Scratch<int64_t> spare(is_direct ? 1 : band * length);
  for (int64_t top = first; top < last; top += band) {
    const int64_t rows = std::min(band, last - top);
    vector.make(keys.data(), job.rows + top * length * size, job.dtype, rows * length,
                job.descending);
    int64_t* const order = is_direct ? job.positions + top * length : spare.data();
    for (int64_t at = 0; at < rows * length; at += length) {
      order_keys(vector, order + at, &keys[at], length, job.count);
    }
    store_sorted_rows(job, top, rows, order);
  }
}

/// For complex numbers, which have a key for each part, and rows too long for `order_keys`.
template <class Key>
void sort_rows_by_comparing(const SortJob& job, int64_t first, int64_t last) {
  const DType part = real_dtype(job.dtype);
  const int64_t parts = is_complex(job.dtype) ? 2 : 1;
  const SortKeyKernels<Key> vector = best_sort_key_kernels<Key>();
  const Scratch<Key> keys(parts * job.length);
  const Scratch<int64_t> order(job.length);
  const Key nan_key = vector.of_nan(part, job.descending);
  // As in NumPy, a NaN in either part puts a complex number after all that have none.
  const auto rank = [&](int64_t i) -> std::array<int64_t, 4> {
    if (parts == 1) return {keys[i], i};
    const int64_t nans = (keys[2 * i] == nan_key ? 2 : 0) + (keys[2 * i + 1] == nan_key ? 1 : 0);
    return {job.descending ? -nans : nans, keys[2 * i], keys[2 * i + 1], i};
  };
  const auto before = [&](int64_t a, int64_t b) { return rank(a) < rank(b); };
  for (int64_t row = first; row < last; ++row) {
    vector.make(keys.data(), job.rows + row * job.length * element_size(job.dtype), part,
                parts * job.length, job.descending);
    int64_t* const end = order.data() + job.length;
    std::iota(order.data(), end, 0);
    std::nth_element(order.data(), order.data() + job.count, end, before);
    std::sort(order.data(), order.data() + job.count, before);
    store_sorted_rows(job, row, 1, order.data());
  }
}

template <class Key>
void order_whole_rows(int64_t* order, bool* differs, const Tensor& rows) {
  const int64_t count = rows.size(0);
  const int64_t width = rows.size(1) * (is_complex(rows.dtype()) ? 2 : 1);
  const Scratch<Key> keys(count * width);
  best_sort_key_kernels<Key>().make(keys.data(), bytes_of(rows), real_dtype(rows.dtype()),
                                    count * width, false);
  const auto compare = [&](int64_t a, int64_t b) {
    const Key* const end = keys.data() + (a + 1) * width;
    const auto [of_a, of_b] = std::mismatch(end - width, end, keys.data() + b * width);
    return of_a == end ? std::strong_ordering::equal : *of_a <=> *of_b;
  };
  std::iota(order, order + count, 0);
  std::stable_sort(order, order + count,
                   [&](int64_t a, int64_t b) { return std::is_lt(compare(a, b)); });
  for (int64_t i = 1; i < count; ++i) differs[i - 1] = std::is_neq(compare(order[i - 1], order[i]));
}

}  // namespace

RowOrder order_of_rows(const Tensor& x) {
  RowOrder out{allocate({x.size(0)}, DType::Int64),
               allocate({std::max<int64_t>(x.size(0) - 1, 0)}, DType::Bool)};
  const bool is_wide = element_size(real_dtype(x.dtype())) == sizeof(int64_t);
  (is_wide ? order_whole_rows<int64_t> : order_whole_rows<int32_t>)(elements<int64_t>(out.order),
                                                                    elements<bool>(out.differs),
                                                                    as_contiguous(x));
  return out;
}

TopkResult first_in_order(const Tensor& x, int64_t axis, int64_t count, bool descending,
                          bool with_values) {
  Shape shape = x.shape();
  shape[axis] = count;
  TopkResult out{with_values ? allocate(shape, x.dtype()) : Tensor(),
                 allocate(shape, DType::Int64)};
  if (out.indices.numel() == 0) return out;
  Shape axis_last = shape;
  std::iota(axis_last.begin(), axis_last.end(), 0);
  std::rotate(axis_last.begin() + axis, axis_last.begin() + axis + 1, axis_last.end());
  const Tensor rows = as_contiguous(alias(x, permuted(layout_of(x), axis_last)));
  const int64_t length = x.size(axis);
  const SortJob job{.rows = bytes_of(rows),
                    .dtype = x.dtype(),
                    .length = length,
                    .count = count,
                    .inner = out.indices.strides()[axis],
                    .descending = descending,
                    .positions = elements<int64_t>(out.indices),
                    .values = with_values ? bytes_of(out.values) : nullptr};

  const bool is_wide = element_size(real_dtype(x.dtype())) == sizeof(int64_t);
  auto* sort_rows = is_wide ? sort_real_rows<int64_t> : sort_real_rows<int32_t>;
  if (is_complex(x.dtype()) || length > kMostSortKeys) {
    sort_rows = is_wide ? sort_rows_by_comparing<int64_t> : sort_rows_by_comparing<int32_t>;
  }
  split_work(rows.numel() / length, 20 + 0.5 * static_cast<double>(length + 12 * count),
             [&](int64_t first, int64_t last) { sort_rows(job, first, last); });
  return out;
}

}  // namespace tapegrad::kernels
