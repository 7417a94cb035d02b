#include "ops/src/convolution/window_checks.h"

#include "ops/src/convolution/kernels/windows.h"
#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {

Shape listed_sizes(Size2d size, int64_t axes) {
  return axes == 2 ? Shape{size.height, size.width} : Shape{size.width};
}

void check_sizes(const char* name, Size2d size, int64_t axes, int64_t least) {
  if (std::min(size.height, size.width) < least || std::max(size.height, size.width) > INT32_MAX) {
    fail<ValueError>(name, " is ", listed_sizes(size, axes), "; each must be from ", least, " to ",
                     INT32_MAX);
  }
}

void check_planes(const Tensor& x, int64_t axes) {
  if ((x.ndim() != axes + 1 && x.ndim() != axes + 2) || x.size(-1) == 0 || x.size(-axes) == 0) {
    fail<ShapeError>(
        "x has shape ", x.shape(), "; it needs ",
        axes == 2 ? "[N, C, H, W] or [C, H, W], with H and W" : "[N, C, L] or [C, L], with L",
        " above 0");
  }
}

void check_steps(Size2d stride, Size2d padding, Size2d dilation, int64_t axes) {
  check_sizes("stride", stride, axes, 1);
  check_sizes("padding", padding, axes, 0);
  check_sizes("dilation", dilation, axes, 1);
}

void check_same_padding(const Conv2dOptions& o, int64_t axes) {
  if (o.same_padding && (o.stride != Size2d(1) || o.padding != Size2d(0))) {
    fail<ValueError>("got \"same\" padding with stride ", listed_sizes(o.stride, axes),
                     " and padding ", listed_sizes(o.padding, axes),
                     "; it needs a stride of 1 and no other padding");
  }
}

void check_output_padding(const ConvTranspose2dOptions& o, int64_t axes) {
  check_sizes("output_padding", o.output_padding, axes, 0);
  if (o.output_padding.height >= std::max(o.stride.height, o.dilation.height) ||
      o.output_padding.width >= std::max(o.stride.width, o.dilation.width)) {
    fail<ValueError>("output_padding is ", listed_sizes(o.output_padding, axes),
                     "; it must be less than stride ", listed_sizes(o.stride, axes),
                     " or dilation ", listed_sizes(o.dilation, axes));
  }
}

void check_fit(const Shape& shape, const kernels::Windows& w) {
  const Size2d padded = w.padded();
  // Throws if offsets into the padded images could overflow.
  static_cast<void>(kernels::with_plane(shape, padded, w.axes).numel());
  if (w.kernel.height - 1 > (padded.height - 1) / w.dilation.height ||
      w.kernel.width - 1 > (padded.width - 1) / w.dilation.width) {
    fail<ShapeError>("a window of ", listed_sizes(w.kernel, w.axes), " with dilation ",
                     listed_sizes(w.dilation, w.axes), " does not fit x of shape ", shape,
                     " with padding ", listed_sizes(w.padding, w.axes),
                     "; pad more, or use a smaller window");
  }
}

}  // namespace tapegrad
