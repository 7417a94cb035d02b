// The verdicts that a line's first step can give.

#include <algorithm>

#include "grad_ops/src/gradcheck/differences/comparison.h"

namespace tapegrad {
namespace {

/// The rounding error of a central difference at a fixed step.
double fixed_step_rounding(const Line& line, Direction of) {
  double squares = 0;
  for (const Weighted& term : of) squares += std::pow(line.probe().values()[term.position], 2);
  return 4 * line.probe().allowed().epsilon * std::sqrt(squares) / line.first_step();
}

/// What rounding can do to the output, as far as one can tell without measuring it.
double expected_noise(const Probe& probe, const Comparison& comparison) {
  return 4 * probe.allowed().epsilon *
         (size_of(comparison.of, probe.values()) + comparison.largest_term);
}

/// Whether the first step would show a slope that is faint beside its neighbours'.
bool is_sharp_zero(const Line& line, const Comparison& comparison) {
  return comparison.largest_on_line > 0 &&
         expected_noise(line.probe(), comparison) <= line.probe().allowed().faint_share *
                                                         comparison.largest_beside(line) *
                                                         line.first_step();
}

/// For a step that the user has set. Its verdict stands, unless it rests on noise or on the default
/// `atol` alone.
std::optional<Judgement> judge_given_step(Line& line, const Comparison& comparison) {
  Judgement found = judge_at_fixed_step(line, comparison);
  const double error = std::abs(comparison.analytic - found.numerical);
  const bool is_in_noise = error <= fixed_step_rounding(line, comparison.of);
  if (!found && is_in_noise && found.verdict != GradcheckVerdict::NotFinite) {
    return found.in_doubt(
        "at the given eps the differences are mostly rounding; leave eps at its default");
  }
  const Allowances& allowed = line.probe().allowed();
  const double share = std::max(allowed.rtol, 0.25);
  const bool needs_atol = error > allowed.given_atol + share * std::abs(found.numerical);
  if (found && needs_atol && !is_in_noise) return std::nullopt;
  return found;
}

}  // namespace

Judgement judge_at_fixed_step(Line& line, const Comparison& comparison) {
  using enum GradcheckVerdict;
  const GradcheckOptions& options = line.probe().options();
  Judgement found = differences_of(line.first_sample(comparison.of));
  found.numerical = line.first_slope(comparison.of);
  // The rounding is capped, so that a huge output cannot make everything pass.
  found.tolerance = options.atol + options.rtol * std::abs(found.numerical) +
                    std::min(fixed_step_rounding(line, comparison.of), 100 * options.atol);
  const double error = std::abs(comparison.analytic - found.numerical);
  const double bend = std::abs(found.right_slope - found.left_slope);
  if (!std::isfinite(error) || !std::isfinite(bend)) {
    found.verdict = NotFinite;
  } else if (error > found.tolerance) {
    // In the middle of a jump both sides agree, but on a slope that grows as the step shrinks.
    const bool is_kink =
        error <= bend || error <= line.sharpest_bend().weight ||
        std::abs(line.slope_at_half_step(comparison.of) - found.numerical) > error / 4;
    found.verdict = is_kink ? Kink : WrongGradient;
  }
  return found;
}

bool is_plain_zero(const Line& line, const Comparison& comparison) {
  return comparison.analytic == 0 && line.leaves_alone(comparison.of[0].position) &&
         std::isfinite(line.probe().values()[comparison.of[0].position]) &&
         (!line.probe().allowed().searches || is_sharp_zero(line, comparison));
}

std::optional<Judgement> judge_first_step(Line& line, const Comparison& comparison) {
  const Probe& probe = line.probe();
  if (!probe.options().adaptive) return judge_at_fixed_step(line, comparison);
  if (!probe.allowed().searches) return judge_given_step(line, comparison);

  const Allowances& allowed = probe.allowed();
  Judgement found = differences_of(line.first_sample(comparison.of));
  if (!std::isfinite(comparison.analytic + rise_of(probe, comparison.of, probe.values()))) {
    return found.as(GradcheckVerdict::NotFinite);
  }
  const double slope = std::abs(found.numerical);
  const double error = std::abs(comparison.analytic - found.numerical);
  if (!std::isfinite(error)) return std::nullopt;
  const double noise = expected_noise(probe, comparison) / line.first_step();
  const auto passes_within = [&](double tolerance) {
    found.tolerance = tolerance;
    return error <= tolerance;
  };

  const double size = comparison.size_with(slope);
  const double rtol = comparison.rtol(allowed);
  if (allowed.given_atol > 0 && passes_within(allowed.given_atol + allowed.rtol * slope)) {
    return found;
  }
  if (size > 0 && noise <= allowed.rtol * size && passes_within(rtol * size + noise)) return found;
  if (comparison.typical > 0) return std::nullopt;

  // A faint slope among larger ones need not be as precise as they are.
  const double faint = std::min(slope / 8, allowed.faint_share * comparison.largest);
  if (slope > 0 && noise <= faint && passes_within(allowed.rtol * slope + noise)) {
    found.is_blind = noise > slope / 100;
    return found;
  }
  // Nor need a zero be, once this input has shown its effect on the output tensor.
  const double others = comparison.largest_beside(line);
  const double farthest = std::max({std::abs(comparison.analytic), std::abs(found.left_slope) / 2,
                                    std::abs(found.right_slope) / 2});
  if (is_sharp_zero(line, comparison) && farthest <= 10 * noise && passes_within(2 * noise)) {
    found.is_blind = std::abs(comparison.analytic) > allowed.unit_noise * others;
    if (comparison.largest_on_line > 10 * noise || farthest == 0) return found;
  }
  return std::nullopt;
}

std::optional<Judgement> rough_pass(const Line& line, const Comparison& comparison) {
  Judgement found = differences_of(line.first_sample(comparison.of));
  const double slope = std::abs(found.numerical);
  const double rounding = fixed_step_rounding(line, comparison.of);
  found.tolerance = std::min(slope / 8, line.probe().allowed().rtol * slope + rounding);
  found.is_blind = true;
  const bool agrees = std::abs(comparison.analytic - found.numerical) < found.tolerance;
  return agrees && rounding < slope ? std::optional(found) : std::nullopt;
}

double long_step(const Line& line, const Comparison& comparison) {
  const Allowances& allowed = line.probe().allowed();
  const double needed = expected_noise(line.probe(), comparison) / allowed.negligible;
  const double usual = allowed.is_single ? 0x1p-4 : 0x1p-10;
  return std::min(std::max(usual * line.reach(), needed), line.reach() / 4);
}

bool is_quiet(const Line& line, const Comparison& comparison) {
  const StepSample first = line.first_sample(comparison.of);
  const double noise = expected_noise(line.probe(), comparison);
  return std::abs(first.before) <= noise && std::abs(first.after) <= noise &&
         std::abs(comparison.analytic) <=
             std::min(line.probe().allowed().negligible, noise / (8 * long_step(line, comparison)));
}

Judgement quiet_pass(const Probe& probe, const Comparison& comparison, double step) {
  const double tolerance = expected_noise(probe, comparison) / step;
  return {
      .tolerance = tolerance, .step = step, .is_blind = tolerance > 4 * probe.allowed().negligible};
}

bool stays_put(const Probe& probe, const Comparison& comparison, const Reals& values) {
  return std::abs(rise_of(probe, comparison.of, values)) <= expected_noise(probe, comparison);
}

}  // namespace tapegrad
