#include "grad_ops/src/convolution/window_sets.h"

#include <tapegrad/views.h>

#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Empty sets for the planes with their padding.
struct PaddedPlanes {
  PaddedPlanes(const Shape& shape, const kernels::Windows& slid)
      : windows(slid),
        all(kernels::filled(kernels::with_plane(shape, slid.padded()), 0, DType::Int64)) {}

  Tensor interior() const {
    const Layout rows =
        narrowed(layout_of(all), all.ndim() - 2, windows.padding.height, windows.input.height);
    return alias(all, narrowed(rows, all.ndim() - 1, windows.padding.width, windows.input.width));
  }

  /// The taps of each window, as two further axes.
  Layout taps() const {
    const int64_t row = all.size(-1);
    const Strides planes = subshape(all.strides(), 0, all.ndim() - 2);
    return {kernels::with_plane(all.shape(), windows.output()) +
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
  kernels::copy(planes.interior(), ids);
  const Shape result = kernels::with_plane(ids.shape(), windows.output());
  const Coupling coupling = Coupling().align(result, result).pair(kernels::area(windows.kernel), 1);
  return reshape(step.coupled(alias(planes.all, planes.taps()), coupling), result);
}

Tensor spread_windows(PatternStep& step, const Tensor& ids, const kernels::Windows& windows) {
  const PaddedPlanes planes(ids.shape(), windows);
  step.unite_into(planes.all, Offsets(planes.taps()), unsqueeze(ids, {-2, -1}));
  return planes.interior();
}

}  // namespace tapegrad
