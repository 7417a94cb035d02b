// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <tapegrad/convolution.h>

#include "autograd/src/tape/node.h"
#include "ops/src/convolution/kernels/pooling.h"
#include "ops/src/convolution/kernels/resample.h"
#include "ops/src/convolution/kernels/sweep.h"

namespace tapegrad {

/// A convolution of signals or images, or its transpose. The inputs are x, weight and bias.
struct ConvolutionNode final : BilinearNode<3> {
  ConvolutionNode(kernels::Direction way, const Conv2dOptions& settings)
      : direction(way), options(settings) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;
  Tensor per_sample_grad(const SampleStep& step) override;

  kernels::Direction direction;
  Conv2dOptions options;
};

/// `kernels::convolve`, recorded under the running op's name.
Tensor apply_convolution(kernels::Direction direction, const Shape& shape, const Tensor& x,
                         const Tensor& weight, const Tensor& bias, const Conv2dOptions& options);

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

struct ResamplingNode final : NodeOf<1> {
  explicit ResamplingNode(const kernels::Resampling& settings) : resampling(settings) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  void find_dependencies(PatternStep& step) override;

  kernels::Resampling resampling;
};

/// `kernels::resample`, recorded.
Tensor apply_resampling(const Tensor& x, const kernels::Resampling& resampling);

}  // namespace tapegrad
