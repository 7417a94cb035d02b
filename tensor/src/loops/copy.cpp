#include "tensor/src/loops/copy.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/loops/row_kernels.h"
#include "tensor/src/loops/strided_loop.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

constexpr double kNanosecondsPerByte = 0.04;

// Shorter rows are quicker in a loop than through a call to memcpy or memset.
constexpr int64_t kLongRowBytes = 64;

template <class T>
void fill_row(T* to, int64_t count, T value) {
  const T zero{};
  if (std::memcmp(&value, &zero, sizeof value) == 0) {
    std::memset(to, 0, static_cast<size_t>(count) * sizeof value);
  } else {
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i, &value, sizeof value);
  }
}

template <class T>
void copy_tile(const Tile& tile) {
  const int64_t count = tile.columns;
  const int64_t to_step = tile.step[0];
  const int64_t from_step = tile.step[1];
  const bool long_rows = to_step == 1 && count * int64_t{sizeof(T)} >= kLongRowBytes;
  for (int64_t row = 0; row < tile.rows; ++row) {
    T* to = tile.row<T>(0, row);
    const T* from = tile.row<T>(1, row);
    if (long_rows && from_step == 1) {
      std::memcpy(to, from, static_cast<size_t>(count) * sizeof(T));
    } else if (long_rows && from_step == 0) {
      fill_row(to, count, *from);
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
    }
  }
}

/// Casts through a float. False if that may have rounded an integer twice.
template <class Half, class Integer>
bool cast_small_integers(Half* to, const Integer* from, int64_t count) {
  using Bits = std::make_unsigned_t<Integer>;
  Bits seen = 0;
  for (int64_t i = 0; i < count; ++i) {
    seen |= static_cast<Bits>(from[i]) + (Bits{1} << 24);
    to[i] = Half(static_cast<float>(static_cast<int32_t>(from[i])));
  }
  return seen >> 25 == 0;
}

template <class To, class From>
void cast_run(std::byte* to, const std::byte* from, int64_t count) {
  if constexpr (kIsHalf<To> && std::is_integral_v<From> && sizeof(From) >= 4) {
    if (cast_small_integers(reinterpret_cast<To*>(to), reinterpret_cast<const From*>(from), count))
      return;
  }
  using Read = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  for (int64_t i = 0; i < count; ++i) {
    Read value = reinterpret_cast<const Read*>(from)[i];
    // Borrowed memory may store true as any byte but zero.
    if constexpr (std::is_same_v<From, bool>) value = std::min<uint8_t>(value, 1);
    reinterpret_cast<To*>(to)[i] = convert<To>(value);
  }
}

/// The cast loops take only contiguous runs, which keeps the code for 144 pairs of dtypes small.
/// Strided rows pass through a buffer.
void copy_with_cast(const Tensor& to, const Tensor& from) {
  const auto cast_loop = cast_loop_for(to.dtype(), from.dtype());
  const auto copy_in = copy_loop_for(from.dtype());
  const auto copy_out = copy_loop_for(to.dtype());
  const int64_t to_bytes = element_size(to.dtype());
  const int64_t from_bytes = element_size(from.dtype());
  for_each_tile({to, from}, 0.5, [&](const Tile& tile) {
    constexpr int64_t kChunk = 256;
    alignas(16) std::byte read[kChunk * 16];
    alignas(16) std::byte converted[kChunk * 16];
    for (int64_t row = 0; row < tile.rows; ++row) {
      for (int64_t first = 0; first < tile.columns; first += kChunk) {
        const int64_t count = std::min(kChunk, tile.columns - first);
        std::byte* out = tile.data[0] + (row * tile.row_step[0] + first * tile.step[0]) * to_bytes;
        std::byte* in = tile.data[1] + (row * tile.row_step[1] + first * tile.step[1]) * from_bytes;
        if (tile.step[1] != 1) copy_in({{read, in}, {1, tile.step[1]}, {}, count, 1});
        cast_loop(tile.step[0] != 1 ? converted : out, tile.step[1] != 1 ? read : in, count);
        if (tile.step[0] != 1) copy_out({{out, converted}, {tile.step[0], 1}, {}, count, 1});
      }
    }
  });
}

/// `to` is contiguous. A null `from` stands for zeros.
void stream_to(const Tensor& to, const std::byte* from) {
  constexpr int64_t kBlock = 4096;
  const int64_t bytes = to.numel() * element_size(to.dtype());
  split_work(ceil_div(bytes, kBlock), kNanosecondsPerByte * kBlock,
             [&](int64_t first, int64_t last) {
               const int64_t start = first * kBlock;
               row_kernels().stream(bytes_of(to) + start, from != nullptr ? from + start : nullptr,
                                    std::min(last * kBlock, bytes) - start);
             });
}

void copy_same_dtype(const Tensor& to, const LoopOperand& from, bool from_is_contiguous,
                     bool from_is_single) {
  const double cost = kNanosecondsPerByte * static_cast<double>(from.element_bytes);
  const auto copy_loop = copy_loop_for(to.dtype());
  if (!to.is_contiguous() || !(from_is_contiguous || from_is_single)) {
    return for_each_tile({to, from}, std::max(cost, 0.5), copy_loop);
  }
  if (static_cast<double>(to.numel()) * cost < kSerialNanoseconds) {
    return copy_loop(
        {{bytes_of(to), from.data}, {1, from_is_contiguous ? 1 : 0}, {}, to.numel(), 1});
  }
  if (to.numel() * from.element_bytes >= kStreamedBytes) {
    if (from_is_contiguous) return stream_to(to, from.data);
    if (std::count(from.data, from.data + from.element_bytes, std::byte{0}) == from.element_bytes) {
      return stream_to(to, nullptr);
    }
  }
  for_each_tile({to, from}, cost, copy_loop);
}

}  // namespace

CopyLoop copy_loop_for(DType dtype) {
  return visit_element_size(dtype, []<class T>() { return &copy_tile<T>; });
}

CastLoop cast_loop_for(DType to, DType from) {
  if (to == DType::Float32 && is_half(from)) return half_casts(from).widen;
  if (is_half(to) && from == DType::Float32) return half_casts(to).round;
  return visit_dtype(to, [&]<class To>() {
    return visit_dtype(from, []<class From>() { return &cast_run<To, From>; });
  });
}

void copy(const Tensor& to, const Tensor& from) {
  assert(broadcasts_to(from.shape(), to.shape()) && !to.is_read_only());
  if (to.dtype() != from.dtype()) return copy_with_cast(to, from);
  copy_same_dtype(to, from, from.is_contiguous() && from.numel() == to.numel(), from.numel() == 1);
}

void fill(const Tensor& to, const Scalar& value) {
  alignas(16) std::byte element[16];
  visit_dtype(to.dtype(), [&]<class T>() {
    const T converted = value.to<T>();
    std::memcpy(element, &converted, sizeof converted);
  });
  const Shape no_axes;
  copy_same_dtype(to, {element, no_axes, no_axes, to.dtype()}, false, true);
}

Tensor copy_of(const Tensor& x) { return copy_of(x, x.dtype()); }

Tensor copy_of(const Tensor& x, DType dtype) {
  Tensor out = allocate(x.shape(), dtype);
  copy(out, x);
  return out;
}

Tensor filled(const Shape& shape, const Scalar& value, DType dtype) {
  Tensor out = allocate(shape, dtype);
  fill(out, value);
  return out;
}

bool has_nan(const Tensor& x) {
  bool found = false;
  visit_dtype(x.dtype(), [&]<class T>() {
    if constexpr (is_differentiable(dtype_of<T>)) {
      StridedLoop(x.shape(), {x}).run([&](const Tile& tile) {
        for (int64_t row = 0; row < tile.rows; ++row) {
          for (int64_t i = 0; i < tile.columns; ++i) {
            const auto value = convert<std::complex<double>>(tile.row<T>(0, row)[i * tile.step[0]]);
            found = found || std::isnan(value.real()) || std::isnan(value.imag());
          }
        }
      });
    }
  });
  return found;
}

}  // namespace tapegrad::kernels
