#include "grad_ops/src/gradcheck/second_order.h"

#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

using Ranges = std::vector<TensorRange>;

std::vector<Tensor> gradients_of(const GradcheckFunction& function, const Ranges& input_ranges,
                                 const Ranges& output_ranges,
                                 const std::vector<Tensor>& arguments) {
  const auto first_seed = arguments.end() - std::ssize(output_ranges);
  const std::vector<Tensor> inputs(arguments.begin(), first_seed);
  const std::vector<Tensor> results = call_recorded(function, inputs);
  std::vector<Tensor> tracked;
  GradOptions options{.create_graph = true, .allow_unused = true};
  auto seed = first_seed;
  for (const TensorRange& output : output_ranges) {
    if (results.at(output.tensor).requires_grad()) {
      tracked.push_back(results[output.tensor]);
      options.grad_outputs.push_back(*seed);
    }
    ++seed;
  }
  std::vector<Tensor> leaves;
  for (const TensorRange& input : input_ranges) leaves.push_back(inputs[input.tensor]);
  const std::vector<Tensor> parts = grad(tracked, leaves, options);
  std::vector<Tensor> gradients(inputs.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const TensorRange& input = input_ranges[i];
    gradients[input.tensor] =
        parts[i].defined() ? parts[i] : kernels::filled(input.shape, 0, input.dtype);
  }
  return gradients;
}

}  // namespace

BackwardFunction backward_of(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                             const GradcheckOptions& options) {
  const Probe probe(function, inputs, options);
  Generator generator(~options.seed);
  const Weights seeds = random_weights(probe.values().size(), generator);
  std::vector<Tensor> arguments = inputs;
  for (const TensorRange& output : probe.outputs()) {
    arguments.push_back(tensor_of(output, output.of(seeds)));
  }
  return {[&function, in = probe.inputs(), out = probe.outputs()](const std::vector<Tensor>& at) {
            return gradients_of(function, in, out, at);
          },
          std::move(arguments)};
}

}  // namespace tapegrad
