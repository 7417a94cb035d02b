// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <tapegrad/convolution.h>

#include "autograd/src/tape/node.h"
#include "ops/src/convolution/kernels/pooling.h"

namespace tapegrad {

/// The inputs are x, weight and bias.
struct Conv2dNode final : BilinearNode<3> {
  explicit Conv2dNode(const Conv2dOptions& settings) : options(settings) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;
  Tensor per_sample_grad(const SampleStep& step) override;

  Conv2dOptions options;
};

struct MaxPoolSaved {
  /// Where in its plane each result came from.
  SavedTensor positions;
};

struct MaxPoolNode final : NodeOf<1, MaxPoolSaved> {
  explicit MaxPoolNode(const kernels::Windows& slid) : windows(slid) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  kernels::Windows windows;
};

struct AvgPoolNode final : NodeOf<1> {
  explicit AvgPoolNode(const kernels::AvgPool& settings) : pool(settings) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  kernels::AvgPool pool;
};

/// The recorded op, for a floating or complex x.
Tensor apply_avg_pool(const Tensor& x, const kernels::AvgPool& pool);

}  // namespace tapegrad
