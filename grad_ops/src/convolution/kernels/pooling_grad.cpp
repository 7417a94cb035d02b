#include "grad_ops/src/convolution/kernels/pooling_grad.h"

#include <algorithm>

#include "ops/src/common/float_arrays.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Sums in T. Narrower elements are widened a block of planes at a time.
template <class T, class Position>
void add_at_positions(const Tensor& out, const Tensor& positions, const Tensor& grad,
                      const Windows& windows) {
  const int64_t size = area(windows.input);
  const int64_t pixels = area(windows.output());
  const int64_t bytes = element_size(out.dtype());
  const int64_t block = ceil_div(1024, size);
  const bool casts = out.dtype() != dtype_of<T>;
  const double each = static_cast<double>(8 * pixels + size) / 8;
  split_work(out.numel() / size, each, [&](int64_t first, int64_t last) {
    const Scratch<T> wide(casts ? block * (size + pixels) : 1);
    auto* const wide_bytes = reinterpret_cast<std::byte*>(wide.data());
    for (int64_t plane = first; plane < last; plane += block) {
      const int64_t count = std::min(block, last - plane);
      std::byte* const to = bytes_of(out) + plane * size * bytes;
      std::byte* const from = bytes_of(grad) + plane * pixels * bytes;
      T* sums = reinterpret_cast<T*>(casts ? wide_bytes : to);
      T* values = casts ? sums + count * size : reinterpret_cast<T*>(from);
      if (casts) {
        cast_loop_for(dtype_of<T>, out.dtype())(reinterpret_cast<std::byte*>(values), from,
                                                count * pixels);
      }
      std::fill_n(sums, count * size, T{0});
      const Position* at = elements<Position>(positions) + plane * pixels;
      for (int64_t k = 0; k < count; ++k, sums += size, at += pixels, values += pixels) {
        for (int64_t i = 0; i < pixels; ++i) sums[at[i]] += values[i];
      }
      if (casts) cast_loop_for(out.dtype(), dtype_of<T>)(to, wide_bytes, count * size);
    }
  });
}

}  // namespace

Tensor max_pool_grad(const Tensor& grad, const Tensor& positions, const Windows& windows) {
  Tensor out = allocate(with_plane(grad.shape(), windows.input, windows.axes), grad.dtype());
  const auto add = positions.dtype() == DType::Int32 ? add_at_positions<float, int32_t>
                                                     : add_at_positions<double, int64_t>;
  add(out, positions, as_contiguous(grad), windows);
  return out;
}

}  // namespace tapegrad::kernels
