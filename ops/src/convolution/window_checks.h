// Internal interface, open to nn/.
#pragma once

#include <tapegrad/convolution.h>

// What convolutions and pools ask of their arguments. `axes` is 1 for signals and 2 for images.
namespace tapegrad {

namespace kernels {
struct Windows;
}

/// The options for a signal as an image of one row.
inline Conv2dOptions on_one_row(const Conv1dOptions& o) {
  return {{1, o.stride}, {0, o.padding}, {1, o.dilation}, o.groups, o.same_padding};
}
inline ConvTranspose2dOptions on_one_row(const ConvTranspose1dOptions& o) {
  return {{1, o.stride}, {0, o.padding}, {0, o.output_padding}, o.groups, {1, o.dilation}};
}

/// A size as the caller gave it, for a message.
Shape listed_sizes(Size2d size, int64_t axes);

/// Throws ValueError unless each is from `least` to INT32_MAX.
void check_sizes(const char* name, Size2d size, int64_t axes, int64_t least);

/// Throws ShapeError unless x is one signal or image, or a batch of them, and they are not empty.
void check_planes(const Tensor& x, int64_t axes);

void check_steps(Size2d stride, Size2d padding, Size2d dilation, int64_t axes);

/// Each throws ValueError if that option does not go with the others.
void check_same_padding(const Conv2dOptions& options, int64_t axes);
void check_output_padding(const ConvTranspose2dOptions& options, int64_t axes);

/// Throws ShapeError unless a window fits the planes of a tensor of this shape.
void check_fit(const Shape& shape, const kernels::Windows& windows);

}  // namespace tapegrad
