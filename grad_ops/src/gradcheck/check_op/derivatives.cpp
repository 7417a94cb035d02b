// Checks of an op's derivative rules.

#include <tapegrad/derivatives.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <cmath>
#include <string_view>

#include "grad_ops/src/gradcheck/check_op/checks.h"
#include "ops/src/common/scaling.h"
#include "tensor/src/diagnostics/fail.h"

namespace tapegrad::op_checks {
namespace {

/// Runs `trial`, unless there is no derivative, or a custom op says `excuse` when asked for it.
OpCheck unless_absent(const Subject& op, const char* excuse, FunctionRef<OpCheck()> trial) {
  if (differentiable_among(op.inputs()).empty()) return skipped("no input is floating or complex");
  if (differentiable_among(op.plain().outputs).empty()) {
    return skipped("no output is floating or complex");
  }
  try {
    return trial();
  } catch (const AutogradError& error) {
    const std::string_view message = error.what();
    const size_t start = excuse == nullptr ? std::string_view::npos : message.find(excuse);
    if (start == std::string_view::npos) throw;
    return skipped(join(message.substr(0, start), excuse));
  }
}

OpCheck outcome_of(const GradcheckReport& report) {
  return {.outcome = report ? OpCheckOutcome::Passed : OpCheckOutcome::Failed,
          .detail = to_string(report)};
}

/// The two sides of ⟨w, J v⟩ = ⟨Jᵀ w, v⟩, for random weights w and tangents v.
struct AdjointSides {
  double by_jvp = 0;
  double by_backward = 0;
  /// The 2-norm of all their terms.
  double size = 0;

  void add(double& side, const Tensor& a, const Tensor& b) {
    const Tensor terms = real(conj(widest(a)) * widest(b));
    side += sum(terms).item<double>();
    size = std::hypot(size, norm(terms).item<double>());
  }
  double gap() const { return by_jvp - by_backward; }
};

/// For one output, as the inputs numbered `moved` change.
AdjointSides adjoint_sides(const Subject& op, const std::vector<size_t>& moved, size_t output,
                           double scale) {
  const Tensors point = copies_of(op.inputs(), scale);
  Tensors sources, tangents;
  for (const size_t i : moved) {
    sources.push_back(point[i]);
    tangents.push_back(op.weights_like(point[i], op.plain().outputs.size() + i) * scale);
  }
  const auto of_moved = [&](const Tensors& given) {
    Tensors arguments = tracked(copies_of(point));
    for (size_t i = 0; i < moved.size(); ++i) arguments[moved[i]] = given[i];
    return op.forward(arguments).at(output);
  };
  const Tensor pushed = jvp(of_moved, sources, tangents).tangents[0];
  const Tensors arguments = tracked(copies_of(point));
  const Tensors pulled = op.backward(arguments, op.forward(arguments), scale, output);

  AdjointSides sides;
  sides.add(sides.by_jvp, op.weights_like(pushed, output) * scale, pushed);
  for (size_t i = 0; i < moved.size(); ++i) {
    sides.add(sides.by_backward, pulled[moved[i]], tangents[i]);
  }
  return sides;
}

std::string adjoint_fault(const Subject& op, const std::vector<size_t>& moved, size_t output) {
  const AdjointSides sides = adjoint_sides(op, moved, output, 1);
  const double tolerance =
      sides.size * std::max(op.options().rtol, rounding_of(op.options().dtype));
  if (std::isfinite(sides.gap()) && std::abs(sides.gap()) <= tolerance) return "";
  // A derivative that cancels to zero leaves only noise on both sides. Unlike garbage, that
  // repeats.
  if (std::isfinite(sides.gap()) && adjoint_sides(op, moved, output, 1).gap() == sides.gap()) {
    for (const double scale : op.nudges()) {
      const double noise = std::abs(adjoint_sides(op, moved, output, scale).gap() - sides.gap());
      if (std::abs(sides.gap()) <= tolerance + kNoiseMargin * noise) return "";
    }
  }
  return join("output ", output, " with respect to ",
              moved.size() == 1 ? join("input ", moved[0]) : "all inputs",
              ": a random projection is ", sides.by_jvp, " by jvp and ", sides.by_backward,
              " by backward");
}

OpCheck compare_with_backward(const Subject& op) {
  const std::vector<size_t> inputs = differentiable_among(op.inputs());
  std::string faults;
  const auto try_moving = [&](const std::vector<size_t>& moved) {
    for (const size_t output : differentiable_among(op.plain().outputs)) {
      const std::string fault = adjoint_fault(op, moved, output);
      faults += join(faults.empty() || fault.empty() ? "" : "\n", fault);
    }
  };
  for (const size_t input : inputs) try_moving({input});
  if (faults.empty() && inputs.size() > 1) try_moving(inputs);
  return failed_if(faults);
}

}  // namespace

OpCheck first_order(const Subject& op) {
  return unless_absent(op, nullptr, [&] {
    return outcome_of(gradcheck(op.for_gradcheck(), copies_of(op.inputs()), op.options()));
  });
}

OpCheck second_order(const Subject& op) {
  return unless_absent(op, ": it is once_differentiable", [&] {
    return outcome_of(gradgradcheck(op.for_gradcheck(), copies_of(op.inputs()), op.options()));
  });
}

OpCheck forward_mode(const Subject& op) {
  return unless_absent(op, ": it has no jvp", [&] { return compare_with_backward(op); });
}

}  // namespace tapegrad::op_checks
