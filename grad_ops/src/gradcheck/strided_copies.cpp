#include "grad_ops/src/gradcheck/strided_copies.h"

#include <algorithm>
#include <cstdlib>

#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

Tensor strided_zeros(const Shape& shape, const Strides& strides, DType dtype) {
  if (shape.numel() == 0) return allocate(shape, dtype);
  const OffsetRange range = offset_range({shape, strides, 0});
  const int64_t count = std::max(range.highest + 1, shape.numel()) - range.lowest;
  return alias(kernels::filled({count}, 0, dtype), {shape, strides, -range.lowest});
}

Strides strides_like(const Tensor& x) {
  const Layout& layout = layout_of(x);
  Strides strides = contiguous_strides(layout.shape);
  if (x.numel() == 0 || x.is_contiguous() || overlaps_itself(layout)) return strides;
  const Shape axes = axes_by_stride(layout);
  int64_t extent = 1;
  int64_t extent_in_x = 1;
  for (int64_t i = axes.ndim() - 1; i >= 0; --i) {
    const int64_t size = layout.shape[axes[i]];
    const int64_t stride = layout.strides[axes[i]];
    if (size == 1) continue;
    if (std::abs(stride) != extent_in_x) ++extent;
    strides[axes[i]] = stride < 0 ? -extent : extent;
    extent *= size;
    extent_in_x = std::abs(stride) * size;
  }
  return strides;
}

}  // namespace tapegrad
