#include <tapegrad/convolution.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

void bind_convolution(const Binder& bind) {
  bind.op("conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
          "Cross-correlates x [N, C, H, W] with weight [out, C / groups, height, width].",
          [](In x, In weight, Maybe bias, Size2d stride, Size2d padding, Size2d dilation,
             int64_t groups) {
            return conv2d(x, weight, or_undefined(bias), {stride, padding, dilation, groups});
          });
  bind.op("max_pool2d(x, kernel_size, stride=None, padding=0)",
          "The largest element of each window.",
          [](In x, Size2d kernel_size, std::optional<Size2d> stride, Size2d padding) {
            return max_pool2d(x, kernel_size, {stride, padding});
          });
  bind.op("avg_pool2d(x, kernel_size, stride=None, padding=0, count_include_pad=True)",
          "The mean of each window.",
          [](In x, Size2d kernel_size, std::optional<Size2d> stride, Size2d padding,
             bool count_include_pad) {
            return avg_pool2d(x, kernel_size, {stride, padding, count_include_pad});
          });
}

}  // namespace tapegrad::python
