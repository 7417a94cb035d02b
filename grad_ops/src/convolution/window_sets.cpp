#include "grad_ops/src/convolution/window_sets.h"

#include <tapegrad/indexing.h>
#include <tapegrad/views.h>

#include "ops/src/convolution/kernels/pooling.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Empty sets for the planes with their padding. They have two axes, even for a signal.
struct PaddedPlanes {
  PaddedPlanes(const Shape& shape, const kernels::Windows& slid)
      : windows(slid),
        all(kernels::filled(subshape(shape, 0, shape.ndim() - slid.axes) +
                                Shape{slid.padded().height, slid.padded().width},
                            0, DType::Int64)) {}

  Tensor interior() const {
    const Layout rows =
        narrowed(layout_of(all), all.ndim() - 2, windows.padding.height, windows.input.height);
    return alias(all, narrowed(rows, all.ndim() - 1, windows.padding.width, windows.input.width));
  }

  /// The taps of each window, as two further axes.
  Layout taps() const {
    const int64_t row = all.size(-1);
    const Strides planes = subshape(all.strides(), 0, all.ndim() - 2);
    return {kernels::with_plane(all.shape(), windows.output(), 2) +
                Shape{windows.kernel.height, windows.kernel.width},
            planes + Strides{windows.stride.height * row, windows.stride.width,
                             windows.dilation.height * row, windows.dilation.width},
            0};
  }

  kernels::Windows windows;
  Tensor all;
};

}  // namespace

Tensor unite_windows(PatternStep& step, const Tensor& ids, const kernels::Windows& windows) {
  const PaddedPlanes planes(ids.shape(), windows);
  kernels::copy(planes.interior(),
                reshape(ids, kernels::with_plane(planes.all.shape(), windows.input, 2)));
  const Shape result = kernels::with_plane(ids.shape(), windows.output(), windows.axes);
  const Coupling coupling = Coupling().align(result, result).pair(kernels::area(windows.kernel), 1);
  return reshape(step.coupled(alias(planes.all, planes.taps()), coupling), result);
}

Tensor spread_windows(PatternStep& step, const Tensor& ids, const kernels::Windows& windows) {
  const PaddedPlanes planes(ids.shape(), windows);
  step.unite_into(
      planes.all, Offsets(planes.taps()),
      reshape(ids, kernels::with_plane(planes.all.shape(), windows.output(), 2) + Shape{1, 1}));
  return reshape(planes.interior(), kernels::with_plane(ids.shape(), windows.input, windows.axes));
}

Tensor unite_adaptive(PatternStep& step, const Tensor& ids, int64_t axis, int64_t parts) {
  // Shorter parts repeat their last pixel.
  const int64_t longest = ids.size(axis) / parts + 2;
  const Tensor index = allocate({parts * longest}, DType::Int64);
  auto* at = elements<int64_t>(index);
  for (int64_t part = 0; part < parts; ++part) {
    const auto [first, last] = kernels::adaptive_window(part, parts, ids.size(axis));
    for (int64_t i = 0; i < longest; ++i) *at++ = std::min(first + i, last - 1);
  }
  Shape result = ids.shape();
  result[axis] = parts;
  const int64_t inner = subshape(result, result.ndim() + axis + 1, result.ndim()).numel();
  const int64_t outer = result.numel() / inner;
  const Coupling coupling = Coupling().pair(outer, outer).pair(longest, 1).pair(inner, inner);
  return reshape(step.coupled(index_select(ids, index, axis), coupling), result);
}

}  // namespace tapegrad
