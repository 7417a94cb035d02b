#include "python/src/binding/convolution_calls.h"

#include <tapegrad/convolution.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

/// A height and a width, of which None stands for x's.
struct OutputSize {
  std::optional<int64_t> height;
  std::optional<int64_t> width;
};

template <>
inline constexpr const char* kTakes<OutputSize> = "SupportsIndex | Iterable[SupportsIndex | None]";
template <>
inline constexpr const char* kTakes<InterpolateMode> = "InterpolateMode";

Size1d read(Argument argument, As<Size1d>) {
  const Integers sizes = read(argument, As<Integers>());
  if (sizes.size() != 1) throw ValueError(argument.label() + " needs one integer");
  return {sizes[0]};
}

OutputSize read(Argument argument, As<OutputSize>) {
  PyObject* const value = argument.value.ptr();
  if ((PyTuple_Check(value) || PyList_Check(value)) && nb::len(argument.value) == 2) {
    const nb::tuple items = read_items(argument, "integers");
    const auto size = [&](size_t i) {
      return read(argument.item(items[i]), As<std::optional<int64_t>>());
    };
    return {size(0), size(1)};
  }
  const Size2d size = read(argument, As<Size2d>());
  return {size.height, size.width};
}

InterpolateMode read(Argument argument, As<InterpolateMode>) {
  return static_cast<InterpolateMode>(read_choice(argument, {"nearest", "linear", "bilinear"}));
}

namespace {

void bind_pools(const Binder& bind) {
  bind.op("max_pool1d(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False)",
          "The largest element of each window of x [N, C, L].",
          [](In x, Size1d kernel_size, std::optional<Size1d> stride, Size1d padding,
             Size1d dilation, bool ceil_mode) {
            return max_pool1d(x, kernel_size,
                              {stride.value_or(kernel_size).value, padding, dilation, ceil_mode});
          });
  bind.op("max_pool2d(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False)",
          "The largest element of each window.",
          [](In x, Size2d kernel_size, std::optional<Size2d> stride, Size2d padding,
             Size2d dilation, bool ceil_mode) {
            return max_pool2d(x, kernel_size, {stride, padding, dilation, ceil_mode});
          });
  bind.op(
      "avg_pool1d(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True)",
      "The mean of each window of x [N, C, L].",
      [](In x, Size1d kernel_size, std::optional<Size1d> stride, Size1d padding, bool ceil_mode,
         bool count_include_pad) {
        return avg_pool1d(
            x, kernel_size,
            {stride.value_or(kernel_size).value, padding, count_include_pad, ceil_mode});
      });
  bind.op(
      "avg_pool2d(x, kernel_size, stride=None, padding=0, count_include_pad=True, ceil_mode=False)",
      "The mean of each window.",
      [](In x, Size2d kernel_size, std::optional<Size2d> stride, Size2d padding,
         bool count_include_pad, bool ceil_mode) {
        return avg_pool2d(x, kernel_size, {stride, padding, count_include_pad, ceil_mode});
      });
  bind.op("adaptive_avg_pool2d(x, output_size)",
          "The means of so many equal parts of each plane. A size of None keeps x's.",
          [](In x, const OutputSize& size) {
            const Size2d own = x.ndim() < 2 ? Size2d(1) : Size2d(x.size(-2), x.size(-1));
            return adaptive_avg_pool2d(
                x, {size.height.value_or(own.height), size.width.value_or(own.width)});
          });
}

}  // namespace

void bind_convolution(const Binder& bind) {
  bind.op("conv1d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
          "Cross-correlates x [N, C, L] with weight [out, C / groups, width].",
          call_conv1d<Tensor>);
  bind.op("conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
          "Cross-correlates x [N, C, H, W] with weight [out, C / groups, height, width].",
          call_conv2d<Tensor>);
  bind.op(
      "conv_transpose1d(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, "
      "dilation=1)",
      "The transpose of conv1d, for x [N, C, L] and weight [C, out / groups, width].",
      call_conv_transpose1d<Tensor>);
  bind.op(
      "conv_transpose2d(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, "
      "dilation=1)",
      "The transpose of conv2d, for x [N, C, H, W] and weight [C, out / groups, height, width].",
      call_conv_transpose2d<Tensor>);
  bind_pools(bind);
  bind.op("interpolate(x, size=None, scale_factor=None, mode='nearest', align_corners=None)",
          "Resizes the axes of x [N, C, ...] that follow the channels.",
          [](In x, const std::optional<Integers>& size,
             const std::optional<PerAxis<double>>& scale_factor, InterpolateMode mode,
             std::optional<bool> align_corners) {
            return interpolate(
                x, {size.value_or(Integers()), scale_factor.value_or(PerAxis<double>()), mode,
                    align_corners.value_or(false)});
          });
}

}  // namespace tapegrad::python
