#include "ops/src/arrays/kernels/triangle.h"

#include <algorithm>
#include <cstring>

#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {

Tensor triangle_of(const Tensor& x, int64_t offset, bool lower) {
  Tensor out = allocate(x.shape(), x.dtype());
  if (out.numel() == 0) return out;
  const bool is_copied = !x.is_contiguous();
  if (is_copied) copy(out, x);
  const int64_t rows = x.size(-2);
  const int64_t columns = x.size(-1);
  const int64_t area = rows * columns;
  const int64_t matrices = x.numel() / area;
  const int64_t bytes = element_size(x.dtype());
  const int64_t first_cut = std::clamp(offset, -rows - 1, columns) + (lower ? 1 : 0);
  const CopyLoop copy_tile = copy_loop_for(x.dtype());
  std::byte* to = bytes_of(out);
  std::byte* from = bytes_of(x);

  // Each call takes the same row of a band of matrices, which keeps small ones cheap.
  const int64_t band = std::clamp<int64_t>(16384 / (area * bytes), 1, matrices);
  const double cost = 10 + 0.04 * static_cast<double>(band * columns * bytes);
  split_work(ceil_div(matrices, band) * rows, cost, [&](int64_t first, int64_t last) {
    alignas(16) std::byte zero[16] = {};
    int64_t matrix = first / rows * band;
    int64_t row = first % rows;
    for (int64_t item = first; item < last; ++item) {
      const int64_t count = std::min(band, matrices - matrix);
      const int64_t cut = std::clamp<int64_t>(first_cut + row, 0, columns);
      const int64_t kept = lower ? cut : columns - cut;
      const int64_t start = matrix * area + row * columns;
      const int64_t values = (start + (lower ? 0 : cut)) * bytes;
      const int64_t zeros = (start + (lower ? cut : 0)) * bytes;
      if (count == 1) {
        if (!is_copied) std::memcpy(to + values, from + values, static_cast<size_t>(kept * bytes));
        std::memset(to + zeros, 0, static_cast<size_t>((columns - kept) * bytes));
      } else {
        if (!is_copied)
          copy_tile({{to + values, from + values}, {1, 1}, {area, area}, kept, count});
        copy_tile({{to + zeros, zero}, {1, 0}, {area, 0}, columns - kept, count});
      }
      if (++row == rows) {
        row = 0;
        matrix += band;
      }
    }
  });
  return out;
}

}  // namespace tapegrad::kernels
