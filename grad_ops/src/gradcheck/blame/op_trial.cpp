#include "grad_ops/src/gradcheck/blame/op_trial.h"

#include <tapegrad/custom_op.h>
#include <tapegrad/maths.h>

#include <algorithm>

#include "autograd/src/tape/record.h"
#include "autograd/src/upcalls.h"
#include "grad_ops/src/gradcheck/blame/error_form.h"
#include "grad_ops/src/gradcheck/report_text.h"
#include "grad_ops/src/gradcheck/second_order.h"
#include "grad_ops/src/gradcheck/strided_copies.h"
#include "ops/src/common/scaling.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

using Tensors = std::vector<Tensor>;

bool is_a_fault(const GradcheckReport& report) {
  return report.verdict == GradcheckVerdict::WrongGradient ||
         (report.verdict == GradcheckVerdict::NotFinite && std::isfinite(report.numerical));
}

/// One call, as a function of 64-bit values for its tracked inputs; the others are undefined. The
/// op gets the dtypes and strides that it had, and the same random numbers each time.
class IsolatedCall {
 public:
  IsolatedCall(const CustomOp& op, const Tensors& inputs) : op_(op), inputs_(inputs) {
    for (const Tensor& x : inputs) {
      point.push_back(is_tracked(x) ? widest(kernels::copy_of(x)) : Tensor());
    }
  }
  IsolatedCall(const IsolatedCall&) = delete;
  IsolatedCall& operator=(const IsolatedCall&) = delete;
  ~IsolatedCall() { default_generator().set_state(random_state_); }

  Tensors operator()(const Tensors& values, bool keeps_strides = true) const {
    Tensors arguments;
    for (size_t i = 0; i < values.size(); ++i) {
      const Tensor& x = inputs_[i];
      const Strides strides = keeps_strides ? strides_like(x) : contiguous_strides(x.shape());
      arguments.push_back(
          copy_(strided_zeros(x.shape(), strides, x.dtype()), values[i].defined() ? values[i] : x));
    }
    default_generator().set_state(random_state_);
    Tensors outputs = op_(arguments);
    for (Tensor& output : outputs) {
      if (!is_differentiable(output.dtype())) continue;
      // What is not finite has no slope, and must not hide the rest.
      output = where(isfinite(output), widest(output), 0);
    }
    return outputs;
  }

  bool is_strided() const { return !std::ranges::all_of(inputs_, &Tensor::is_contiguous); }

  Tensors point;

 private:
  const CustomOp& op_;
  const Tensors& inputs_;
  GeneratorState random_state_ = default_generator().state();
};

/// Checks a function, in fast mode if it is large, and shows `then` the outcome.
template <class Then>
auto with_findings(const GradcheckFunction& function, const Tensors& inputs,
                   GradcheckOptions options, int order, const Then& then) {
  constexpr int64_t kMostNumbers = 64;
  const BackwardFunction checked =
      order == 2 ? backward_of(function, inputs, options) : BackwardFunction{function, inputs};
  const Probe probe(checked.function, checked.arguments, options);
  const bool is_large =
      std::max(std::ssize(probe.point()), std::ssize(probe.values())) > kMostNumbers;
  Findings findings = is_large ? compare_projections(probe) : compare_every_derivative(probe);
  findings.report.order = order;
  return then(probe, findings);
}

Findings findings_on(const GradcheckFunction& function, const Tensors& inputs,
                     const GradcheckOptions& options) {
  return with_findings(function, inputs, options, 1,
                       [](const Probe& /*probe*/, const Findings& found) { return found; });
}

/// The call along the one way that its inputs move. Nothing if that shows no slope.
std::optional<GradcheckReport> report_along_move(const IsolatedCall& call, const CustomCall& moved,
                                                 const GradcheckOptions& options) {
  Tensors moves(call.point.size());
  double farthest = 0;
  for (size_t i = 0; i < moves.size(); ++i) {
    const Tensor& x = call.point[i];
    if (!x.defined()) continue;
    if (moved.inputs.at(i).shape() != x.shape()) return std::nullopt;
    // An infinite input stays where it is.
    moves[i] = where(moved.inputs[i] == x, 0, moved.inputs[i] - x);
    const double size = largest_size(reals_of(where(moves[i] == 0, 0, x)));
    farthest = std::max(farthest, largest_size(reals_of(moves[i])) / (size > 0 ? size : 1));
  }
  if (!(farthest > 0) || !std::isfinite(farthest)) return std::nullopt;
  // From 1, where a distance is rounded as the inputs are.
  const auto along = [&](const Tensors& distance) {
    Tensors values = call.point;
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i].defined()) values[i] = values[i] + (distance[0] - 1) * (moves[i] / farthest);
    }
    return call(values);
  };
  const Findings found = findings_on(along, {kernels::filled({}, 1, DType::Float64)}, options);
  return found.report && !found.has_slope ? std::nullopt : std::optional(found.report);
}

/// Whether a new call's backward gives what the function's did, for the same incoming gradients
/// times `factor`.
bool repeats_gradients(const IsolatedCall& call, const CustomCall& seen, double factor) {
  const EnableGradGuard recording;
  Tensors values = call.point;
  Tensors leaves;
  for (Tensor& x : values) {
    if (x.defined()) leaves.push_back(x = x.detach().requires_grad_());
  }
  Tensors outputs;
  GradOptions options{.allow_unused = true};
  for (size_t i = 0; const Tensor& output : call(values)) {
    const Tensor& incoming = seen.incoming.at(i++);
    if (!output.requires_grad()) continue;
    outputs.push_back(output);
    options.grad_outputs.push_back(widest(incoming) * factor);
  }
  const Tensors gradients = grad(outputs, leaves, options);
  for (size_t i = 0, leaf = 0; i < values.size(); ++i) {
    if (!values[i].defined()) continue;
    const Tensor& again = gradients[leaf++];
    if (!again.defined() || !seen.outgoing.at(i).defined()) continue;
    const Tensor first = upcalls::sum_to(seen.outgoing[i].to(again.dtype()), again.shape());
    const double size =
        std::max(largest_size(reals_of(first)), largest_size(reals_of(again / factor)));
    if (largest_size(reals_of(again / factor - first)) > size / 256) return false;
  }
  return true;
}

/// For an op that is right by itself.
std::optional<OpFault> fault_in_place(const IsolatedCall& call, const CustomCall& seen) {
  double largest = 0;
  for (const Tensor& gradient : seen.incoming) {
    if (is_differentiable(gradient.dtype())) {
      largest = std::max(largest, largest_size(reals_of(gradient)));
    }
  }
  if (seen.outgoing.empty() || !(largest > 0) || !std::isfinite(largest)) return std::nullopt;
  if (!repeats_gradients(call, seen, 1)) {
    return OpFault{
        "it is right by itself, but gives another gradient inside the function\n"
        "what its backward reads has changed since its forward; keep that in the context",
        true};
  }
  if (!repeats_gradients(call, seen, std::ldexp(-1.0, -std::ilogb(largest)))) {
    return OpFault{join("its backward is not linear in its incoming gradient, which here is as "
                        "large as ",
                        rounded_text(largest, 2)),
                   true};
  }
  return std::nullopt;
}

/// Empty if the call is right.
std::string fault_by_itself(const IsolatedCall& call, const GradcheckOptions& options, int order) {
  const GradcheckFunction function = [&](const Tensors& values) { return call(values); };
  return with_findings(
      function, call.point, options, order, [&](const Probe& probe, const Findings& found) {
        const GradcheckReport& report = found.report;
        if (!is_a_fault(report)) return std::string();
        const auto contiguous = [&](const Tensors& values) { return call(values, false); };
        std::string form = "is not finite";
        if (order == 1 && call.is_strided() &&
            findings_on(contiguous, call.point, options).report) {
          form = "is right only for contiguous inputs; heed the strides, or call contiguous()";
        } else if (report.verdict == GradcheckVerdict::WrongGradient) {
          form = describe_error(probe, found);
        }
        return join(
            order == 2 ? "its second derivative by input " : "its gradient for input ",
            report.input.tensor, " ", form.empty() ? "is wrong" : form,
            order == 2 ? "\nwrite its backward with tapegrad's ops on the saved inputs and outputs"
                       : "",
            "\nby itself: ", worst_derivative_text(report), " is ", rounded_text(report.analytic),
            ", and should be ", rounded_text(report.numerical));
      });
}

}  // namespace

std::optional<OpFault> try_custom_call(const CustomOp& op, const Tensors& inputs,
                                       const CustomCall& seen, const CustomCall* moved,
                                       GradcheckOptions options) {
  // The step and `atol` were meant for the function's scale, and not for this op's.
  options = {.rtol = std::max(options.rtol, options.dtype == DType::Float32 ? 1e-3 : 0),
             .seed = options.seed};
  const NoGradGuard no_grad;
  const IsolatedCall call(op, inputs);
  std::string fault = fault_by_itself(call, options, 1);
  if (seen.is_differentiated_twice) {
    if (fault.empty()) fault = fault_by_itself(call, options, 2);
    return fault.empty() ? std::nullopt : std::optional(OpFault{fault, false});
  }
  const std::optional<GradcheckReport> along =
      moved != nullptr && !fault.empty() ? report_along_move(call, *moved, options) : std::nullopt;
  // Its backward may hold only where the function keeps its inputs, as for symmetric matrices.
  if (!fault.empty() && !(along && *along)) return OpFault{fault, along && is_a_fault(*along)};
  std::optional<OpFault> in_place = fault_in_place(call, seen);
  if (in_place && !fault.empty()) in_place->description = fault;
  return in_place;
}

}  // namespace tapegrad
