// Checks that repeat an op's plain call under other conditions.

#include <tapegrad/runtime.h>

#include "grad_ops/src/gradcheck/check_op/checks.h"
#include "tensor/src/diagnostics/fail.h"

namespace tapegrad::op_checks {
namespace {

struct RestoredThreadCount {
  int count = get_num_threads();
  ~RestoredThreadCount() { set_num_threads(count); }
};

std::string first_write(const char* who, const Tensors& arguments, const Tensors& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string change = bit_difference(arguments[i], inputs[i]);
    if (!change.empty()) return join(who, " wrote to input ", i, ": ", change);
  }
  return "";
}

}  // namespace

OpCheck each_input_alone(const Subject& op) {
  std::string faults;
  for (const size_t i : differentiable_among(op.inputs())) {
    note_fault(faults, join("when only input ", i, " requires grad"), [&] {
      const Tensors arguments = copies_of(op.inputs());
      arguments[i].requires_grad_();
      return op.difference(op.run(arguments), op.plain(), op.inputs());
    });
  }
  note_fault(faults, "when no input requires grad", [&] {
    return op.difference(op.run(copies_of(op.inputs())), op.plain(), op.inputs());
  });
  return failed_if(faults);
}

OpCheck inputs_unchanged(const Subject& op) {
  // An op may take the liberty only with inputs that do not require grad.
  for (const Tensors& arguments : {tracked(copies_of(op.inputs())), copies_of(op.inputs())}) {
    const Tensors outputs = op.forward(arguments);
    std::string write = first_write("forward", arguments, op.inputs());
    if (write.empty()) {
      op.backward(arguments, outputs);
      write = first_write("backward", arguments, op.inputs());
    }
    if (!write.empty()) return failed(write);
  }
  return {};
}

OpCheck thread_counts(const Subject& op) {
  const RestoredThreadCount restored;
  const auto run_on = [&](int threads) {
    set_num_threads(threads);
    return op.run(tracked(copies_of(op.inputs())));
  };
  const Results expected = run_on(1);
  std::string faults;
  for (const int threads : {2, 5}) {
    note_fault(faults, join(threads, " threads against 1"), [&] {
      const Results actual = run_on(threads);
      return first_difference(actual, expected, [&](Tensors Results::*list, size_t i) {
        return bit_difference((actual.*list)[i], (expected.*list)[i]);
      });
    });
  }
  return failed_if(faults);
}

}  // namespace tapegrad::op_checks
