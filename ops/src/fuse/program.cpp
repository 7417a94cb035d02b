#include "ops/src/fuse/program.h"

#include <cassert>

#include "tensor/src/loops/copy.h"

namespace tapegrad {

bool Program::run(const Shape& shape, TensorSpan inputs, std::span<Tensor> out,
                  double divisor) const {
  assert(fits() && out.size() == results.size());
  const detail::TensorHeader* arrays[kernels::kMaxArrays];
  const std::byte* singles[kernels::kMaxSlots];
  double sums[kernels::kMaxArrays];
  // For each output, the first result that it is.
  size_t owners[kernels::kMaxArrays];

  size_t array_count = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].from != Result::From::Output || results[i].position < array_count) continue;
    if (!out[i].defined()) out[i] = allocate(shape, results[i].dtype);
    assert(out[i].shape() == shape && out[i].dtype() == results[i].dtype);
    owners[array_count] = i;
    arrays[array_count++] = &header_of(out[i]);
  }
  for (const size_t input : array_inputs) arrays[array_count++] = &header_of(inputs[input]);
  size_t single_count = 0;
  for (const size_t input : single_inputs) singles[single_count++] = bytes_of(inputs[input]);
  for (const Constant& constant : constants) singles[single_count++] = constant.bytes;

  if (!run_steps(step_list(), shape, {arrays, array_count}, {singles, single_count},
                 {sums, totals}))
    return false;

  for (size_t i = 0; i < results.size(); ++i) {
    const Result& result = results[i];
    if (result.from == Result::From::Total) {
      out[i] = kernels::filled({}, sums[result.position] / divisor, result.dtype);
    } else if (result.from == Result::From::Input || owners[result.position] != i) {
      const Tensor& same = result.from == Result::From::Input ? inputs[result.position]
                                                              : out[owners[result.position]];
      if (out[i].defined()) {
        kernels::copy(out[i], same);
      } else {
        out[i] = same;
      }
    }
  }
  return true;
}

void Program::run_on_headers(const Shape& shape,
                             std::span<const detail::TensorHeader> operands) const {
  assert(fits() && outputs == results.size() && single_inputs.empty() && !has_checks);
  const detail::TensorHeader* arrays[kernels::kMaxArrays];
  const std::byte* singles[kernels::kMaxSlots];
  size_t count = 0;
  for (const detail::TensorHeader& output : operands.last(outputs)) arrays[count++] = &output;
  for (const size_t input : array_inputs) arrays[count++] = &operands[input];
  for (size_t i = 0; i < constants.size(); ++i) singles[i] = constants[i].bytes;
  run_steps(step_list(), shape, {arrays, count}, {singles, constants.size()});
}

}  // namespace tapegrad
