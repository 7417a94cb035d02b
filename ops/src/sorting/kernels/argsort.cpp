#include "ops/src/sorting/kernels/argsort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

// A key is unsigned and orders as its element does, so one sort serves all real dtypes.

template <class Bits, class T>
Bits floating_key(T value) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  if (std::isnan(value)) return ~Bits{0};
  const auto bits = std::bit_cast<Bits>(value + T{0});  // Adding zero turns -0 into 0.
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

/// `flip` is all ones to reverse the order, else zero.
uint64_t key_of(float value, uint64_t flip) { return floating_key<uint32_t>(value) ^ flip; }
uint64_t key_of(double value, uint64_t flip) { return floating_key<uint64_t>(value) ^ flip; }
uint64_t key_of(int64_t value, uint64_t flip) {
  return static_cast<uint64_t>(value) ^ (uint64_t{1} << 63) ^ flip;
}

/// As in NumPy, a NaN in either part puts the number after all that have none.
std::array<uint64_t, 3> key_of(std::complex<double> value, uint64_t flip) {
  const uint64_t nans = (std::isnan(value.real()) ? 2 : 0) + (std::isnan(value.imag()) ? 1 : 0);
  return {nans ^ flip, key_of(value.real(), flip), key_of(value.imag(), flip)};
}

template <class Key>
struct Entry {
  Key key;
  int64_t position;

  bool operator<(const Entry& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

/// From this length on, a radix sort beats a comparison sort.
constexpr int64_t kLongRow = 128;

/// Returns whichever of the two arrays ends up sorted. Bytes that all keys share are skipped.
Entry<uint64_t>* radix_sort(Entry<uint64_t>* from, Entry<uint64_t>* to, int64_t length) {
  uint64_t differing = 0;
  for (int64_t i = 0; i < length; ++i) differing |= from[i].key ^ from[0].key;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((differing >> shift & 255) == 0) continue;
    std::array<int64_t, 256> next{};
    for (int64_t i = 0; i < length; ++i) ++next[from[i].key >> shift & 255];
    int64_t start = 0;
    for (int64_t& place : next) start += std::exchange(place, start);
    for (int64_t i = 0; i < length; ++i) to[next[from[i].key >> shift & 255]++] = from[i];
    std::swap(from, to);
  }
  return from;
}

/// Returns the first `count` entries in order. `entries` has room for twice `length`.
template <class Key>
const Entry<Key>* order(Entry<Key>* entries, int64_t length, int64_t count) {
  if (count <= length / 16) {
    std::partial_sort(entries, entries + count, entries + length);
    return entries;
  }
  if constexpr (std::is_same_v<Key, uint64_t>) {
    if (length >= kLongRow) return radix_sort(entries, entries + length, length);
  }
  std::sort(entries, entries + length);
  return entries;
}

/// `rows` is contiguous and sorted along its last axis; `out` is [outer, count, inner].
template <class T>
void rank_rows(const Tensor& rows, int64_t* out, int64_t count, int64_t inner, bool descending) {
  const T* values = elements<T>(rows);
  const int64_t length = rows.size(-1);
  const uint64_t flip = descending ? ~uint64_t{0} : 0;
  const double cost = static_cast<double>(length + 15 * count);
  split_work(rows.numel() / length, cost, [=](int64_t begin, int64_t end) {
    const Scratch<Entry<decltype(key_of(T{}, flip))>> entries(2 * length);
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = 0; i < length; ++i) entries[i] = {key_of(values[row * length + i], flip), i};
      const auto* sorted = order(entries.data(), length, count);
      int64_t* to = out + row / inner * count * inner + row % inner;
      for (int64_t i = 0; i < count; ++i) to[i * inner] = sorted[i].position;
    }
  });
}

/// One of four dtypes that holds every value of `dtype`.
DType key_dtype(DType dtype) {
  if (is_complex(dtype)) return DType::Complex128;
  return is_floating(dtype) ? compute_dtype(dtype) : DType::Int64;
}

}  // namespace

Tensor first_in_order(const Tensor& x, int64_t axis, int64_t count, bool descending) {
  Shape shape = x.shape();
  shape[axis] = count;
  Tensor out = allocate(shape, DType::Int64);
  if (out.numel() == 0) return out;
  Shape axis_last = shape;
  std::iota(axis_last.begin(), axis_last.end(), 0);
  std::rotate(axis_last.begin() + axis, axis_last.begin() + axis + 1, axis_last.end());
  Tensor rows = alias(x, permuted(layout_of(x), axis_last));
  const DType dtype = key_dtype(x.dtype());
  if (!rows.is_contiguous() || dtype != x.dtype()) rows = copy_of(rows, dtype);

  auto* rank = &rank_rows<int64_t>;
  if (dtype == DType::Float32) rank = &rank_rows<float>;
  if (dtype == DType::Float64) rank = &rank_rows<double>;
  if (dtype == DType::Complex128) rank = &rank_rows<std::complex<double>>;
  rank(rows, elements<int64_t>(out), count, out.strides()[axis], descending);
  return out;
}

}  // namespace tapegrad::kernels
