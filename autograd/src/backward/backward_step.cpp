#include "autograd/src/backward/backward_step.h"

#include <algorithm>
#include <cassert>

#include "autograd/src/upcalls.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {

Gradient InputBuffer::observed() const {
  Gradient sum = gradient;
  if (shown) sum.add(*shown);
  return sum;
}

void BackwardStep::send(int64_t input, Tensor gradient) {
  if (!needs(input)) return;
  Gradient& sum = buffer_of(input)->gradient;
  assert(broadcasts_to(sum.shape(), gradient.shape()));
  if (incoming_.defined() && kernels::has_nan(gradient)) {
    gradient =
        upcalls::clear_unreached(gradient, incoming_, own_.node->coupling(input, gradient.shape()));
  }
  if (gradient.shape() != sum.shape()) gradient = upcalls::sum_to(gradient, sum.shape());
  if (!sum.takes(gradient.dtype())) gradient = gradient.to(sum.dtype());
  check_for_nan(input, gradient);
  sum.add(std::move(gradient));
}

void BackwardStep::send(int64_t input, Region region, Tensor values) {
  if (!needs(input)) return;
  // `Module::to` can change a base's dtype under its views.
  const DType dtype = buffer_of(input)->gradient.dtype();
  if (values.dtype() != dtype) values = values.to(dtype);
  check_for_nan(input, values);
  buffer_of(input)->gradient.add(std::move(region), std::move(values));
}

void BackwardStep::send(int64_t input, Gradient gradient) {
  if (!needs(input)) return;
  Gradient& sum = buffer_of(input)->gradient;
  gradient.dtype() == sum.dtype() ? sum.add(std::move(gradient)) : send(input, gradient.take());
}

void BackwardStep::show(int64_t input, Region region, Tensor values) {
  InputBuffer& buffer = *buffer_of(input);
  const DType dtype = buffer.gradient.dtype();
  if (!buffer.shown) buffer.shown = std::make_unique<Gradient>(input_shape(input), dtype);
  buffer.shown->add(std::move(region), std::move(values));
}

void BackwardStep::send_part(size_t part, Tensor gradient) {
  PoolVector<Tensor>& parts = buffer_of(0)->parts;
  if (parts.size() <= part) parts.resize(part + 1);
  parts[part] = parts[part].defined() ? upcalls::add(parts[part], gradient) : std::move(gradient);
}

void BackwardStep::keep_incoming() {
  // Other nodes have no slopes that could be infinite, and may pass their gradient on in pieces.
  const bool has_slopes = own_.node->may_save || own_.node->kind == Node::Kind::Custom;
  // With several outputs `grad()` is a zero, which can stand for their gradients only if all are.
  const auto is_zero = [](const Tensor& x) {
    return !x.defined() || kernels::is_within(x, {.most = 0});
  };
  if (has_slopes && std::ranges::all_of(own_.parts, is_zero)) incoming_ = grad();
}

void BackwardStep::check_for_nan(int64_t input, const Tensor& gradient) const {
  // A write only moves values, and passes on its whole base's gradient at each step of a loop.
  if (!thread_state.detect_anomaly || own_.node->kind == Node::Kind::Write) return;
  if (!kernels::has_nan(gradient)) return;
  throw AutogradError(join(own_.node->name(), ": its backward made a NaN in the gradient of input ",
                           input, ", of shape ", input_shape(input),
                           " (found by DetectAnomalyGuard); check that the op has a finite slope "
                           "at its inputs",
                           strong_zero_ ? ""
                                        : ", or if those elements do not count, as in the unused "
                                          "branch of a where, pass {.strong_zero = true}"));
}

PoolVector<Tensor> run_backward(Node& node, Tensor grad, std::span<const WantedGradient> wanted,
                                bool strong_zero) {
  InputBuffer own(node, grad.shape(), grad.dtype());
  own.gradient.add(std::move(grad));
  PoolVector<InputBuffer> buffers;
  buffers.reserve(wanted.size());
  PoolVector<InputBuffer*> inputs(node.edges().size());
  for (const auto& [input, shape, dtype] : wanted) {
    inputs[input] = &buffers.emplace_back(*node.edges()[input], shape, dtype);
  }
  BackwardStep step(own, inputs, strong_zero);
  node.backward(step);
  PoolVector<Tensor> gradients;
  gradients.reserve(wanted.size());
  for (InputBuffer& buffer : buffers) {
    gradients.push_back(buffer.gradient.is_zero() ? Tensor() : buffer.gradient.take());
  }
  return gradients;
}

}  // namespace tapegrad
