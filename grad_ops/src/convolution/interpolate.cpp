#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/tape/record.h"
#include "grad_ops/src/derivatives/sparse/pattern_step.h"
#include "ops/src/convolution/nodes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// For each element of the result, one of its two neighbours in the source.
struct Neighbours {
  Tensor index;
  /// They broadcast along the axis.
  Tensor weights;
};

Neighbours neighbours_of(const kernels::Resampling& r, bool is_later) {
  Shape along{r.result};
  while (along.ndim() < -r.axis) along.push_back(1);
  Neighbours out{allocate({r.result}, DType::Int64), allocate(along, DType::Float64)};
  auto* const index = elements<int64_t>(out.index);
  auto* const weights = elements<double>(out.weights);
  for (int64_t i = 0; i < r.result; ++i) {
    const auto [first, second, share] = r.place(i);
    index[i] = is_later ? second : first;
    weights[i] = is_later ? share : 1 - share;
  }
  return out;
}

}  // namespace

void ResamplingNode::backward(BackwardStep& step) {
  const Tensor& grad = step.grad();
  if (!is_recorded({grad})) return step.send(0, kernels::resample_transposed(grad, resampling));
  Tensor sums = kernels::filled(step.input_shape(0), 0, dtype());
  for (const bool is_later : {false, true}) {
    const auto [index, weights] = neighbours_of(resampling, is_later);
    sums = index_add(sums, index, resampling.axis, grad * weights.to(real_dtype(dtype())));
  }
  step.send(0, sums);
}

void ResamplingNode::jvp(ForwardStep& step) {
  step.add(apply_resampling(step.tangents(0), resampling));
}

Coupling ResamplingNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::along(operand.ndim() + resampling.axis, operand, shape());
}

void ResamplingNode::find_dependencies(PatternStep& step) {
  for (const bool is_later : {false, true}) {
    step.include(
        index_select(step.tangents(0), neighbours_of(resampling, is_later).index, resampling.axis));
  }
}

}  // namespace tapegrad
