#include <tapegrad/gradcheck.h>
#include <tapegrad/random.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "grad_ops/src/gradcheck/probe.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/thread_state.h"

namespace tapegrad {
namespace {

/// Weights for the real numbers from position `first` on; the others have weight zero.
struct Direction {
  size_t first;
  std::span<const double> weights;

  static Direction unit(size_t position) {
    static constexpr double kOne = 1;
    return {position, {&kOne, 1}};
  }
};

/// The function's values on both sides of the point, along one direction of the inputs.
class Differences {
 public:
  Differences(const Probe& probe, Direction along, const GradcheckOptions& options)
      : probe_(probe), options_(options), first_(along.first) {
    for (const double weight : along.weights) {
      // A step that is exactly representable at this input, and large enough not to be rounded
      // away.
      const double size = std::abs(probe.point()[first_ + steps_.size()]);
      const double step = std::max(options.eps * std::abs(weight), size * 0x1p-40);
      steps_.push_back(
          std::copysign(std::isfinite(size) ? (size + step) - size : options.eps, weight));
    }
    length_ = steps_.size() == 1 ? steps_[0] : options.eps;
    after_ = probe.values_after(first_, steps_, 1);
    before_ = probe.values_after(first_, steps_, -1);
  }

  /// Judges `gradient`, which backward gave for the weighted sum of outputs `of`.
  GradcheckReport compare(Direction of, const Reals& gradient) {
    GradcheckReport entry;
    for (size_t i = 0; i < steps_.size(); ++i) {
      entry.analytic += gradient[first_ + i] * (steps_[i] / length_);
    }
    entry.left_slope = slope(of, before_, probe_.values(), length_);
    entry.right_slope = slope(of, probe_.values(), after_, length_);
    entry.numerical = slope(of, before_, after_, 2 * length_);
    entry.tolerance = options_.atol + options_.rtol * std::abs(entry.numerical) + rounding(of);
    entry.verdict = verdict_on(entry, of);
    return entry;
  }

 private:
  static double slope(Direction of, const Reals& from, const Reals& to, double distance) {
    double rise = 0;
    for (size_t i = 0; i < of.weights.size(); ++i) {
      rise += of.weights[i] * (to[of.first + i] - from[of.first + i]);
    }
    return rise / distance;
  }

  /// The rounding error of the differences. It is capped, so that a huge output cannot make
  /// everything pass.
  double rounding(Direction of) const {
    const double* values = probe_.values().data() + of.first;
    const double size =
        std::sqrt(std::inner_product(values, values + of.weights.size(), values, 0.0));
    return std::min(0x1p-50 * size / std::abs(length_), 100 * options_.atol);
  }

  /// The largest gap between the one-sided slopes, over all outputs. One output can hide a kink: in
  /// a sort of three tied values the median has slope zero on both sides, and only its neighbours
  /// show the gap.
  double sharpest_bend() const {
    double sharpest = 0;
    for (size_t i = 0; i < after_.size(); ++i) {
      const double here = probe_.values()[i];
      sharpest = std::max(sharpest, std::abs((after_[i] - here) - (here - before_[i])));
    }
    return sharpest / std::abs(length_);
  }

  GradcheckVerdict verdict_on(const GradcheckReport& entry, Direction of) {
    const double error = std::abs(entry.analytic - entry.numerical);
    const double bend = std::abs(entry.right_slope - entry.left_slope);
    if (!std::isfinite(error) || !std::isfinite(bend)) return GradcheckVerdict::NotFinite;
    if (error <= entry.tolerance) return GradcheckVerdict::Passed;
    if (error <= bend || error <= sharpest_bend()) return GradcheckVerdict::Kink;
    // In the middle of a jump both sides agree, but on a slope that grows as the step shrinks.
    if (just_after_.empty()) {
      just_after_ = probe_.values_after(first_, steps_, 0.5);
      just_before_ = probe_.values_after(first_, steps_, -0.5);
    }
    const double drift = std::abs(slope(of, just_before_, just_after_, length_) - entry.numerical);
    return drift > error / 4 ? GradcheckVerdict::Kink : GradcheckVerdict::WrongGradient;
  }

  const Probe& probe_;
  const GradcheckOptions& options_;
  size_t first_;
  double length_;
  Reals steps_, before_, after_, just_before_, just_after_;
};

bool is_worse(const GradcheckReport& a, const GradcheckReport& b) {
  if (a.verdict != b.verdict) return a.verdict > b.verdict;
  const auto excess = [](const GradcheckReport& entry) {
    return std::abs(entry.analytic - entry.numerical) / std::max(entry.tolerance, 1e-300);
  };
  return excess(a) > excess(b);
}

/// Counts `entry`, and keeps it if it is the worst so far.
void tally(GradcheckReport& report, const GradcheckReport& entry, const Probe& probe, size_t input,
           size_t output) {
  const int64_t checked = report.checked + 1;
  const int64_t failed = report.failed + (entry ? 0 : 1);
  if (checked == 1 || is_worse(entry, report)) {
    report = entry;
    report.input = element_at(probe.inputs(), input);
    report.output = element_at(probe.outputs(), output);
    if (report.projected) report.input.index = report.output.index = Shape();
  }
  report.checked = checked;
  report.failed = failed;
}

GradcheckReport check_every_derivative(const Probe& probe, const GradcheckOptions& options) {
  PoolVector<Reals> jacobian;
  for (size_t output = 0; output < probe.values().size(); ++output) {
    jacobian.push_back(probe.gradient_of(output, Direction::unit(output).weights));
  }
  GradcheckReport report;
  for (size_t input = 0; input < probe.point().size(); ++input) {
    Differences differences(probe, Direction::unit(input), options);
    for (size_t output = 0; output < jacobian.size(); ++output) {
      tally(report, differences.compare(Direction::unit(output), jacobian[output]), probe, input,
            output);
    }
  }
  return report;
}

/// Sizes from 1/2 to 3/2, so that no element is nearly left out, with either sign.
Reals random_weights(size_t count, Generator& generator) {
  const Tensor uniform = rand({count}, DType::Float64, generator);
  Reals weights(elements<double>(uniform), elements<double>(uniform) + count);
  for (double& weight : weights) weight = 2 * weight + (weight < 0.5 ? -1.5 : -0.5);
  return weights;
}

Direction part_of(const Reals& weights, const Segment& segment) {
  return {segment.begin, std::span(weights).subspan(segment.begin, segment.end - segment.begin)};
}

/// Halves `direction` down to one position, always keeping the half that comes out worse.
template <class Judge>
size_t worst_position(Direction direction, const Judge& judge) {
  while (direction.weights.size() > 1) {
    const size_t half = direction.weights.size() / 2;
    const Direction low{direction.first, direction.weights.first(half)};
    const Direction high{direction.first + half, direction.weights.subspan(half)};
    direction = is_worse(judge(high), judge(low)) ? high : low;
  }
  return direction.first;
}

/// Traces a failed projection to one derivative, and tallies that if it fails too.
bool tally_culprit(GradcheckReport& report, const Probe& probe, Direction along, Direction of,
                   const Reals& gradient, const GradcheckOptions& options) {
  const size_t input = worst_position(along, [&](Direction part) {
    return Differences(probe, part, options).compare(of, gradient);
  });
  Differences differences(probe, Direction::unit(input), options);
  const auto judge = [&](Direction part) {
    return differences.compare(part, probe.gradient_of(part.first, part.weights));
  };
  const size_t output = worst_position(of, judge);
  const GradcheckReport entry = judge(Direction::unit(output));
  if (!entry) tally(report, entry, probe, input, output);
  return !entry;
}

GradcheckReport check_projections(const Probe& probe, const GradcheckOptions& options) {
  Generator generator(options.seed);
  const Reals input_weights = random_weights(probe.point().size(), generator);
  const Reals output_weights = random_weights(probe.values().size(), generator);
  std::vector<std::pair<Direction, Reals>> gradients;
  for (const Segment& output : probe.outputs()) {
    const Direction of = part_of(output_weights, output);
    if (!of.weights.empty()) gradients.emplace_back(of, probe.gradient_of(of.first, of.weights));
  }
  GradcheckReport report;
  for (const Segment& input : probe.inputs()) {
    const Direction along = part_of(input_weights, input);
    if (along.weights.empty()) continue;
    Differences differences(probe, along, options);
    for (const auto& [of, gradient] : gradients) {
      GradcheckReport entry = differences.compare(of, gradient);
      entry.projected = true;
      if (entry || !tally_culprit(report, probe, along, of, gradient, options)) {
        tally(report, entry, probe, along.first, of.first);
      }
    }
  }
  return report;
}

GradcheckReport check(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
                      const GradcheckOptions& options) {
  if (!(options.eps > 0 && options.atol >= 0 && options.rtol >= 0) ||
      !std::isfinite(options.eps + options.atol + options.rtol)) {
    fail<ValueError>("got eps ", options.eps, ", atol ", options.atol, " and rtol ", options.rtol,
                     "; all must be finite, eps positive and the tolerances not negative");
  }
  const Probe probe(function, inputs);
  return options.fast ? check_projections(probe, options) : check_every_derivative(probe, options);
}

/// The function's backward: from its inputs, then a seed for each of `outputs`, to the gradients.
std::vector<Tensor> gradients_of(const GradcheckFunction& function, const Probe& probe,
                                 const std::vector<Tensor>& arguments) {
  const auto first_seed = arguments.end() - std::ssize(probe.outputs());
  const std::vector<Tensor> inputs(arguments.begin(), first_seed);
  const std::vector<Tensor> results = call_recorded(function, inputs);
  std::vector<Tensor> tracked;
  GradOptions options{.create_graph = true, .allow_unused = true};
  auto seed = first_seed;
  for (const Segment& output : probe.outputs()) {
    if (results.at(output.tensor).requires_grad()) {
      tracked.push_back(results[output.tensor]);
      options.grad_outputs.push_back(*seed);
    }
    ++seed;
  }
  std::vector<Tensor> leaves;
  for (const Segment& input : probe.inputs()) leaves.push_back(inputs[input.tensor]);
  const std::vector<Tensor> parts = grad(tracked, leaves, options);
  std::vector<Tensor> gradients(inputs.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const Segment& input = probe.inputs()[i];
    gradients[input.tensor] =
        parts[i].defined() ? parts[i] : kernels::filled(input.shape, 0, input.dtype);
  }
  return gradients;
}

}  // namespace

GradcheckReport gradcheck(const GradcheckFunction& function, const TensorList& inputs,
                          const GradcheckOptions& options) {
  const ScopedValue name(thread_state.op, "gradcheck");
  return check(function, inputs.tensors(), options);
}

GradcheckReport gradgradcheck(const GradcheckFunction& function, const TensorList& inputs,
                              const GradcheckOptions& options) {
  const ScopedValue name(thread_state.op, "gradgradcheck");
  const Probe probe(function, inputs.tensors());
  Generator generator(~options.seed);
  const Reals weights = random_weights(probe.values().size(), generator);
  std::vector<Tensor> arguments = inputs.tensors();
  for (const Segment& output : probe.outputs()) {
    arguments.push_back(allocate(output.shape, output.dtype));
    std::copy_n(weights.data() + output.begin, output.end - output.begin,
                elements<double>(arguments.back()));
  }
  const auto backward = [&](const std::vector<Tensor>& at) {
    return gradients_of(function, probe, at);
  };
  GradcheckReport report = check(backward, arguments, options);
  report.order = 2;
  return report;
}

}  // namespace tapegrad
