#pragma once

#include <tapegrad/convolution.h>

#include "autograd/src/tape/node.h"
#include "ops/src/convolution/kernels/windows.h"

namespace tapegrad {

/// The inputs are x, weight and bias. Saves each of the first two if the other is tracked.
struct Conv2dBackward final : NodeOf<3, 2> {
  explicit Conv2dBackward(const Conv2dOptions& settings) : options(settings) {}
  void backward(BackwardStep& step) override;

  Conv2dOptions options;
};

/// Saves where in its plane each result came from.
struct MaxPoolBackward final : NodeOf<1, 1> {
  void backward(BackwardStep& step) override;
};

/// Average pooling, or with `spread` its transpose. Each is the other's gradient.
struct Averaging {
  kernels::Windows windows;
  bool count_padding;
  bool spread = false;
};

/// The recorded op, for a Float32, Float64 or complex x.
Tensor apply_averaging(const Tensor& x, const Averaging& averaging);

struct AveragingBackward final : NodeOf<1> {
  explicit AveragingBackward(const Averaging& settings) : averaging(settings) {}
  void backward(BackwardStep& step) override;

  Averaging averaging;
};

}  // namespace tapegrad
