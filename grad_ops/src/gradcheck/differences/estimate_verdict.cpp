#include "grad_ops/src/gradcheck/differences/estimate_verdict.h"

namespace tapegrad {
namespace {

/// For an estimate that is too unsure to tell a slope from its double.
bool both_are_zero(const Line& line, const Comparison& comparison, const SlopeEstimate& estimate,
                   double backward_noise) {
  const double atol = line.probe().allowed().negligible;
  const double analytic = std::abs(comparison.analytic);
  const double numerical = std::abs(estimate.slope);
  const double size = size_of(comparison.of, line.probe().values());
  const double grain = estimate.noise / (size + comparison.largest_term);
  // In single precision many slopes of an ordinary function drown.
  const double beside = grain > 0x1p-40 ? comparison.largest : comparison.largest_on_line;
  const double negligible = std::max(atol, 1e-3 * beside);
  const bool is_sharp = estimate.error <= (analytic <= negligible ? negligible : atol);
  // A wild function has no slope that shows, but that makes none of them zero.
  if (!is_sharp && !(grain <= kSingleGrain)) return false;

  // What is left when backward's terms cancel.
  const double others = comparison.largest_beside(line);
  const double residue = std::max(
      {0x1p-44 * others, std::min(atol, 16 * line.probe().allowed().unit_noise + 0x1p-20 * others),
       kErrorMargin * std::min(backward_noise, std::max(atol, estimate.error))});
  if (analytic <= residue && numerical <= (is_sharp ? kErrorMargin : 1) * estimate.error) {
    return true;
  }
  // Rounding inside the function may have flattened it, which leaves no noise to measure.
  if (estimate.is_flat() && analytic > kErrorMargin * estimate.error) {
    const bool is_small = analytic <= atol;
    const bool is_faint = analytic <= 1e-3 * comparison.largest;
    const bool would_not_show = analytic * line.reach() <= 4 * kSingleGrain * size;
    return is_small ? is_faint || would_not_show || !line.probe().has_user_rules()
                    : is_faint && would_not_show;
  }
  // A slope that almost shows may pass only beside others that do.
  const double unsure = estimate.error + backward_noise;
  return std::abs(comparison.analytic - estimate.slope) <= kErrorMargin * unsure &&
         analytic <= negligible &&
         (kErrorMargin * analytic <= unsure || comparison.largest > 64 * unsure);
}

}  // namespace

Judgement judge_estimate(const Line& line, const Comparison& comparison,
                         const SlopeEstimate& estimate, double backward_noise) {
  const Allowances& allowed = line.probe().allowed();
  const StepSample sample = line.sample_at(estimate.step, comparison.of);
  Judgement found = differences_of(sample);
  found.numerical = estimate.slope + 0.0;
  const double size = comparison.size_with(estimate.slope);
  const double error = std::abs(comparison.analytic - estimate.slope);
  const double unsure = estimate.error + backward_noise;
  // A backward may be approximate, as long as that is small beside the largest slope.
  const double leave =
      comparison.is_strict || allowed.has_atol
          ? 0
          : std::min({allowed.negligible, size / 4, allowed.faint_share * comparison.largest});
  const double asked = allowed.given_atol + comparison.rtol(allowed) * size + leave;
  found.tolerance = asked + kErrorMargin * unsure;

  const bool slope_shows =
      size > 0 && (8 * unsure <= size || (2 * unsure <= size && 8 * error <= size));
  if (slope_shows) {
    const double tolerance = std::min(found.tolerance, std::max(asked, size / 3));
    if (error <= tolerance) {
      found.is_blind = tolerance > 10 * allowed.rtol * size || error > tolerance - leave;
      found.tolerance = tolerance;
      return found;
    }
  } else if (error <= allowed.given_atol ||
             both_are_zero(line, comparison, estimate, backward_noise)) {
    found.is_blind = comparison.analytic != 0 || estimate.error > allowed.negligible;
    found.tolerance = std::max(found.tolerance, error);
    return found;
  }
  // In the far tail of a softmax, say, backward has no digits left.
  const double term =
      std::max(std::abs(comparison.analytic), std::abs(estimate.slope)) * line.scale();
  if (term <= 0x1p-40 * std::min(1.0, comparison.largest_term_of_all)) {
    found.is_blind = true;
    found.tolerance = std::max(found.tolerance, error);
    return found;
  }
  if (error > found.tolerance) return found.as(GradcheckVerdict::WrongGradient);
  return found.in_doubt(
      estimate.noise <= 16 * sample.rounding
          ? "the slope is lost in the rounding of the output, which is far larger; "
            "take away a constant offset, or check the function's parts apart"
          : "the function is too noisy or too wavy at every step to show its "
            "slope; compute it in Float64 throughout, tighten any inner "
            "tolerance, or try a point where it is better conditioned");
}

}  // namespace tapegrad
