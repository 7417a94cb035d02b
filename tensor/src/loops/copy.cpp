#include "tensor/src/loops/copy.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/loops/row_kernels.h"
#include "tensor/src/loops/strided_loop.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

constexpr double kNanosecondsPerByte = 0.04;

void copy_strided(const Tensor& to, const LoopOperand& from, DType from_dtype) {
  const int64_t bytes = std::max(element_size(to.dtype()), from.element_bytes);
  StridedLoop(to.shape(), {to, from})
      .run_in_whole_tiles(0.1 + kNanosecondsPerByte * static_cast<double>(bytes),
                          TileCopier(to.dtype(), from_dtype));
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
    return copy_strided(to, from, to.dtype());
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

void copy(const Tensor& to, const Tensor& from) {
  assert(broadcasts_to(from.shape(), to.shape()) && !to.is_read_only());
  if (to.dtype() != from.dtype()) return copy_strided(to, from, from.dtype());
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
  return is_differentiable(x.dtype()) && !is_within(x, {.most = HUGE_VAL});
}

}  // namespace tapegrad::kernels
