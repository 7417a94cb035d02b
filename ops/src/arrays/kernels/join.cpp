#include "ops/src/arrays/kernels/join.h"

#include <algorithm>
#include <utility>

#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/loops/row_kernels.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// A part that is a strided matrix, and the columns of the result that it fills.
struct JoinedPart {
  std::byte* data;
  int64_t step;
  int64_t row_step;
  int64_t begin;
  int64_t end;
  DType dtype;
};

struct Join {
  std::byte* out;
  DType dtype;
  int64_t width;
  bool is_streamed;
  PoolVector<JoinedPart> parts;

  void copy_block(int64_t first_row, int64_t rows, int64_t begin, int64_t end) const {
    // Each streamed row ends in a fence.
    constexpr int64_t kShortestStreamedBytes = 16384;
    const int64_t bytes = element_size(dtype);
    const TileCopier copy_alike(dtype, dtype);
    auto part = std::partition_point(parts.begin(), parts.end(),
                                     [&](const JoinedPart& one) { return one.end <= begin; });
    for (; part != parts.end() && part->begin < end; ++part) {
      const int64_t first = std::max(begin, part->begin);
      const int64_t columns = std::min(end, part->end) - first;
      const int64_t skipped = first_row * part->row_step + (first - part->begin) * part->step;
      std::byte* to = out + (first_row * width + first) * bytes;
      std::byte* from = part->data + skipped * element_size(part->dtype);
      const Tile tile{{to, from}, {1, part->step}, {width, part->row_step}, columns, rows};
      if (part->dtype != dtype) {
        TileCopier(dtype, part->dtype)(tile);
      } else if (is_streamed && part->step == 1 && columns * bytes >= kShortestStreamedBytes) {
        for (int64_t row = 0; row < rows; ++row) {
          row_kernels().stream(to + row * width * bytes, from + row * part->row_step * bytes,
                               columns * bytes);
        }
      } else {
        copy_alike(tile);
      }
    }
  }
};

}  // namespace

void join_columns(const Tensor& out, const std::vector<Tensor>& parts, int64_t leading_axes) {
  if (out.numel() == 0) return;
  const int64_t rows = subshape(out.shape(), 0, leading_axes).numel();
  const int64_t width = out.numel() / rows;
  const int64_t bytes = element_size(out.dtype());
  Join join{bytes_of(out), out.dtype(), width, out.numel() * bytes >= kStreamedBytes, {}};
  join.parts.reserve(parts.size());
  int64_t end = 0;
  for (const Tensor& x : parts) {
    const int64_t columns = x.numel() / rows;
    const int64_t begin = std::exchange(end, end + columns);
    if (columns == 0) continue;
    if (x.is_contiguous()) {
      // A single column is copied best as a strided one.
      join.parts.push_back({bytes_of(x), columns > 1 ? 1 : 0, columns, begin, end, x.dtype()});
    } else if (const auto matrix = reshaped(layout_of(x), {rows, columns})) {
      join.parts.push_back(
          {bytes_of(x), matrix->strides[1], matrix->strides[0], begin, end, x.dtype()});
    } else {
      Layout place{x.shape(), contiguous_strides(x.shape()), begin};
      std::copy_n(out.strides().begin(), leading_axes, place.strides.begin());
      copy(alias(out, std::move(place)), x);
    }
  }

  // Narrow parts share cache lines, so a band of rows is finished before the next is begun.
  const int64_t band = std::max<int64_t>(16384 / (width * bytes), 32);
  const double element_cost = 0.05 * static_cast<double>(bytes) + 0.1;
  if (rows >= 4 * band) {
    split_work(rows, element_cost * static_cast<double>(width), [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; row += band) {
        join.copy_block(row, std::min(band, last - row), 0, width);
      }
    });
  } else {
    constexpr int64_t kRun = 64;
    split_work(ceil_div(width, kRun), element_cost * static_cast<double>(kRun * rows),
               [&](int64_t first, int64_t last) {
                 join.copy_block(0, rows, first * kRun, std::min(last * kRun, width));
               });
  }
}

}  // namespace tapegrad::kernels
