#include "tensor/src/loops/row_kernels.h"

#include <algorithm>
#include <cstring>

#include "tensor/src/loops/simd.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/once.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/src/loops/row_kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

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

template <class Visit>
HWY_INLINE void for_each_row(const RowPairs& rows, const Visit& visit) {
  // Prefetch only the head of each row: the hardware prefetcher follows from there.
  const int64_t head = std::min(rows.row_bytes, 8 * kLine);
  const int64_t ahead = 64 * kLine / (head + kLine);
  const auto prefetch = [&](const std::byte* row) {
    for (int64_t at = 0; at < head; at += kLine) __builtin_prefetch(row + at);
    if (head % kLine != 0) __builtin_prefetch(row + head - 1);
  };
  for (int64_t at = -std::min(ahead, rows.count); at < rows.count; ++at) {
    if (const int64_t next = at + std::min(ahead, rows.count); next < rows.count) {
      if (rows.to_is_scattered) prefetch(rows.to[next]);
      if (rows.from_is_scattered) prefetch(rows.from[next]);
    }
    if (at >= 0) visit(rows.to[at], rows.from[at]);
  }
}

/// For rows of at least `Chunk` bytes. The last chunk may overlap the one before.
template <int64_t Chunk>
HWY_INLINE void copy_rows_in_chunks(const RowPairs& rows) {
  const int64_t last = rows.row_bytes - Chunk;
  for_each_row(rows, [last](std::byte* to, const std::byte* from) {
    for (int64_t at = 0; at < last; at += Chunk) std::memcpy(to + at, from + at, Chunk);
    std::memcpy(to + last, from + last, Chunk);
  });
}

void copy_rows(const RowPairs& rows) {
  const int64_t bytes = rows.row_bytes;
  if (bytes < 4) return copy_rows_in_chunks<1>(rows);
  if (bytes < 8) return copy_rows_in_chunks<4>(rows);
  if (bytes < 32) return copy_rows_in_chunks<8>(rows);
  if (bytes < 16 * kLine) return copy_rows_in_chunks<32>(rows);
  for_each_row(rows, [bytes](std::byte* to, std::byte* from) { std::memcpy(to, from, bytes); });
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
  const hn::ScalableTag<T> d;
  const size_t count = static_cast<size_t>(rows.row_bytes) / sizeof(T);
  for_each_row(rows, [&](std::byte* to_bytes, const std::byte* from_bytes) HWY_ATTR {
    auto* to = reinterpret_cast<T*>(to_bytes);
    const auto* from = reinterpret_cast<const T*>(from_bytes);
    size_t i = 0;
    for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
      hn::StoreU(hn::Add(hn::LoadU(d, to + i), hn::LoadU(d, from + i)), d, to + i);
    }
    for (size_t lane = 1; lane < hn::Lanes(d) && i < count; ++lane, ++i) to[i] += from[i];
  });
}

void list_row_kernels(RowKernels* table) {
  *table = {stream, copy_rows, stream_rows, add_rows<float>, add_rows<double>};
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
