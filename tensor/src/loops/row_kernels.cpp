#include "tensor/src/loops/row_kernels.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "tensor/src/loops/simd.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/once.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/src/loops/row_kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tensor/src/loops/copy_bytes-inl.h"
#include "tensor/src/loops/half-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

using tapegrad::HWY_NAMESPACE::load_widened;
using tapegrad::HWY_NAMESPACE::store_rounded;

constexpr int64_t kLine = kCacheLine;

HWY_INLINE void stream_lines(std::byte* to, const std::byte* from, int64_t bytes) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  from != nullptr ? std::memcpy(to, from, bytes) : std::memset(to, 0, bytes);
#else
  const hn::CappedTag<uint8_t, kLine> d;
  for (int64_t at = 0; at < bytes; at += static_cast<int64_t>(hn::Lanes(d))) {
    hn::Stream(
        from != nullptr ? hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + at)) : hn::Zero(d),
        d, reinterpret_cast<uint8_t*>(to + at));
  }
#endif
}

void stream(std::byte* to, const std::byte* from, int64_t bytes) {
  const auto head = std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLine, bytes);
  const int64_t tail = (bytes - head) % kLine;
  if (from == nullptr) {
    std::memset(to, 0, head);
    stream_lines(to + head, nullptr, bytes - head - tail);
    std::memset(to + bytes - tail, 0, tail);
  } else {
    std::memcpy(to, from, head);
    stream_lines(to + head, from + head, bytes - head - tail);
    std::memcpy(to + bytes - tail, from + bytes - tail, tail);
  }
  hwy::FlushStream();
}

/// Only the head of a row: the hardware prefetcher follows from there.
constexpr int64_t kPrefetchedBytes = 8 * kLine;

HWY_INLINE void prefetch_head(const std::byte* row, int64_t head) {
  __builtin_prefetch(row);
  for (int64_t at = kLine; at < head - 1; at += kLine) __builtin_prefetch(row + at);
  __builtin_prefetch(row + head - 1);
}

template <class Visit>
HWY_INLINE void for_each_row(const RowPairs& rows, const Visit& visit) {
  const int64_t count = rows.count;
  const int64_t head = std::min(rows.row_bytes, kPrefetchedBytes);
  const int64_t ahead = std::min(64 * kLine / (head + kLine), count);
  std::byte* const* scattered = rows.to_is_scattered ? rows.to : rows.from;
  const bool both_are = rows.to_is_scattered && rows.from_is_scattered;
  for (int64_t at = -ahead; at < count; ++at) {
    if (const int64_t next = at + ahead; next < count) {
      prefetch_head(scattered[next], head);
      if (both_are) prefetch_head(rows.from[next], head);
    }
    if (at >= 0) visit(rows.to[at], rows.from[at]);
  }
}

void copy_rows(const RowPairs& rows) {
  visit_row_copy(rows.row_bytes, [&](auto copy_row) HWY_ATTR { for_each_row(rows, copy_row); });
}

void stream_rows(const RowPairs& rows) {
  const int64_t bytes = rows.row_bytes;
  if (bytes % kLine != 0 || reinterpret_cast<uintptr_t>(rows.to[0]) % kLine != 0) {
    return copy_rows(rows);
  }
  for_each_row(rows,
               [bytes](std::byte* to, std::byte* from) HWY_ATTR { stream_lines(to, from, bytes); });
  hwy::FlushStream();
}

template <class T>
void add_rows(const RowPairs& rows) {
  using Sum = std::conditional_t<sizeof(T) == 2, float, T>;
  const auto count = rows.row_bytes / int64_t{sizeof(T)};
  for_each_row(rows, [count](std::byte* to_bytes, const std::byte* from_bytes) HWY_ATTR {
    auto* to = reinterpret_cast<T*>(to_bytes);
    const auto* from = reinterpret_cast<const T*>(from_bytes);
    int64_t i = 0;
    const auto add_vectors = [&](auto d) HWY_ATTR {
      for (constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d)); i + kLanes <= count;
           i += kLanes) {
        store_rounded(hn::Add(load_widened(d, to + i), load_widened(d, from + i)), d, to + i);
      }
    };
    add_vectors(hn::ScalableTag<Sum>());
    add_vectors(hn::CappedTag<Sum, 1>());
  });
}

/// Sums kVectors at a time in registers, from `column` for as long as they fit. Returns the rest.
template <int kVectors, class Half, class D>
HWY_INLINE int64_t add_group_columns(D d, const RowGroups& groups, int64_t group, int64_t column) {
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  for (; column + kVectors * kLanes <= groups.columns; column += kVectors * kLanes) {
    Half* to = reinterpret_cast<Half*>(groups.to[group]) + column;
    hn::Vec<D> sums[kVectors];
    for (int v = 0; v < kVectors; ++v) sums[v] = load_widened(d, to + v * kLanes);
    for (int64_t at = groups.starts[group]; at < groups.starts[group + 1]; ++at) {
      const Half* from = reinterpret_cast<const Half*>(groups.from[at]) + column;
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = hn::Add(sums[v], load_widened(d, from + v * kLanes));
      }
    }
    for (int v = 0; v < kVectors; ++v) store_rounded(sums[v], d, to + v * kLanes);
  }
  return column;
}

template <class Half>
void add_groups(const RowGroups& given, int64_t first, int64_t last) {
  constexpr int64_t kAhead = 8;
  const RowGroups groups = given;
  const hn::ScalableTag<float> d;
  const int64_t head = std::min(2 * groups.columns, kPrefetchedBytes);
  int64_t prefetched = groups.starts[first];
  for (int64_t group = first; group < last; ++group) {
    if (group + kAhead < last) prefetch_head(groups.to[group + kAhead], head);
    const int64_t wanted = std::min(groups.starts[group + 1] + 2 * kAhead, groups.starts[last]);
    for (; prefetched < wanted; ++prefetched) prefetch_head(groups.from[prefetched], head);
    int64_t column = add_group_columns<4, Half>(d, groups, group, 0);
    column = add_group_columns<1, Half>(d, groups, group, column);
    add_group_columns<1, Half>(hn::CappedTag<float, 1>(), groups, group, column);
  }
}

void list_row_kernels(RowKernels* table) {
  *table = {stream,
            copy_rows,
            stream_rows,
            add_rows<float>,
            add_rows<double>,
            {add_rows<Float16>, add_groups<Float16>},
            {add_rows<BFloat16>, add_groups<BFloat16>}};
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_row_kernels);

const RowKernels& row_kernels() {
  return once([] {
    RowKernels table{};
    TAPEGRAD_DISPATCH(list_row_kernels)(&table);
    return table;
  });
}

}  // namespace tapegrad::kernels
#endif
