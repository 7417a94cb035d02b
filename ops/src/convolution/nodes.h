#pragma once

#include <tapegrad/convolution.h>

#include "autograd/src/tape/node.h"
#include "ops/src/convolution/kernels/windows.h"

namespace tapegrad {

/// The inputs are x, weight and bias.
struct Conv2dNode final : BilinearNode<3> {
  explicit Conv2dNode(const Conv2dOptions& settings) : options(settings) {}
  void backward(BackwardStep& step) override;

  Conv2dOptions options;
};

struct MaxPoolSaved {
  /// Where in its plane each result came from.
  SavedTensor positions;
};

struct MaxPoolNode final : NodeOf<1, MaxPoolSaved> {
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

struct AvgPoolNode final : NodeOf<1> {
  explicit AvgPoolNode(const Averaging& settings) : averaging(settings) {}
  void backward(BackwardStep& step) override;

  Averaging averaging;
};

}  // namespace tapegrad
