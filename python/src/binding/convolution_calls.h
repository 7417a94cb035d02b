#pragma once

#include <tapegrad/convolution.h>

#include "python/src/binding/binder.h"

// What the convolutions share with their layers.
namespace tapegrad::python {

/// An integer, or a list of one.
struct Size1d {
  int64_t value = 0;

  operator int64_t() const { return value; }
};

/// A number of zeros, "valid" for none, or "same".
template <class Size>
struct Padding {
  Size zeros;
  bool is_same;
};

template <>
inline constexpr const char* kTakes<Size1d> = "Integers";
template <class Size>
inline constexpr const char* kTakes<Padding<Size>> = "Padding";

Size1d read(Argument argument, As<Size1d>);

template <class Size>
Padding<Size> read(Argument argument, As<Padding<Size>>) {
  if (!PyUnicode_Check(argument.value.ptr())) return {read(argument, As<Size>()), false};
  return {Size{0}, read_choice(argument, {"valid", "same"}) == 1};
}

// The ops with their options spread out. `Input` says how x is read.

template <class Input>
Tensor call_conv1d(const Input& x, In weight, Maybe bias, Size1d stride, Padding<Size1d> padding,
                   Size1d dilation, int64_t groups) {
  return conv1d(x, weight, or_undefined(bias),
                {stride, padding.zeros, dilation, groups, padding.is_same});
}

template <class Input>
Tensor call_conv2d(const Input& x, In weight, Maybe bias, Size2d stride, Padding<Size2d> padding,
                   Size2d dilation, int64_t groups) {
  return conv2d(x, weight, or_undefined(bias),
                {stride, padding.zeros, dilation, groups, padding.is_same});
}

template <class Input>
Tensor call_conv_transpose1d(const Input& x, In weight, Maybe bias, Size1d stride, Size1d padding,
                             Size1d output_padding, int64_t groups, Size1d dilation) {
  return conv_transpose1d(x, weight, or_undefined(bias),
                          {stride, padding, output_padding, groups, dilation});
}

template <class Input>
Tensor call_conv_transpose2d(const Input& x, In weight, Maybe bias, Size2d stride, Size2d padding,
                             Size2d output_padding, int64_t groups, Size2d dilation) {
  return conv_transpose2d(x, weight, or_undefined(bias),
                          {stride, padding, output_padding, groups, dilation});
}

}  // namespace tapegrad::python
