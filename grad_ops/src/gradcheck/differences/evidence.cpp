#include "grad_ops/src/gradcheck/differences/evidence.h"

#include "grad_ops/src/gradcheck/differences/estimate_verdict.h"

namespace tapegrad {
namespace {

// A staircase of up to the first grain is taken for rounding, and above the second for intent.
constexpr double kRoundingGrain = 0x1p-10;
constexpr double kIntendedGrain = 0x1p-6;

/// A plain difference that the estimate cannot better is the tidier number.
double tidied(const SlopeEstimate& estimate, double plain) {
  return (std::abs(plain - estimate.slope) <= estimate.error ? plain : estimate.slope) + 0.0;
}

}  // namespace

Evidence::Evidence(const Line& line, const Comparison& comparison)
    : line_(line),
      comparison_(comparison),
      samples_(line.samples(comparison.of)),
      central_(read_slope(samples_, Side::Both)) {}

double Evidence::grain_of(const SlopeEstimate& estimate) const {
  const double size = size_of(comparison_.of, line_.probe().values());
  return estimate.noise / (size + comparison_.size_with(estimate.slope) * line_.scale());
}

const SlopeEstimate& Evidence::likelier(const SlopeReading& reading) const {
  const bool rounds = reading.coarse && !reading.is_ripple && reading.coarse->is_erratic &&
                      grain_of(*reading.coarse) <= kRoundingGrain;
  return rounds ? *reading.coarse : reading.fine;
}

/// The best estimate under the most noise that single precision would explain, if that is far more
/// than the fine steps have.
const SlopeEstimate* Evidence::noisiest_rounding(const SlopeReading& reading) const {
  const SlopeEstimate* best = nullptr;
  for (const SlopeEstimate& estimate : reading.all) {
    const bool rounds = estimate.noise > 0x1p10 * reading.fine.noise &&
                        (reading.fine.is_flat() || (estimate.is_erratic && !estimate.is_growing)) &&
                        grain_of(estimate) <= kSingleGrain;
    if (!rounds) continue;
    const bool is_noisier =
        best != nullptr && estimate.noise > 4 * best->noise && !estimate.is_growing;
    if (best == nullptr || is_noisier || estimate.error < best->error) best = &estimate;
  }
  return best;
}

/// At the edge of the domain, the inner side has more room than both together.
SlopeReading Evidence::best_reading() const {
  SlopeReading best = central_;
  const double rtol = comparison_.rtol(line_.probe().allowed());
  if (likelier(best).error <= rtol * comparison_.size_with(likelier(best).slope)) return best;
  for (const Side side : {Side::Left, Side::Right}) {
    const auto other_side_ends = [&](const StepSample& sample) {
      return std::isnan(side == Side::Left ? sample.after : sample.before);
    };
    if (std::ranges::none_of(samples_, other_side_ends)) continue;
    const SlopeReading reading = read_slope(samples_, side);
    if (kErrorMargin * likelier(reading).error < likelier(best).error) best = reading;
  }
  return best;
}

std::optional<Judgement> Evidence::early_pass() const {
  const SlopeEstimate& fine = central_.fine;
  const double wanted =
      comparison_.rtol(line_.probe().allowed()) * comparison_.size_with(fine.slope);
  if (!(wanted > 0 && kErrorMargin * fine.error <= wanted && central_.is_plain))
    return std::nullopt;
  const Judgement found = judge_estimate(line_, comparison_, fine, 0);
  return found ? std::optional(found) : std::nullopt;
}

std::optional<Evidence::Kink> Evidence::kink() const {
  const SlopeReading left = read_slope(samples_, Side::Left);
  const SlopeReading right = read_slope(samples_, Side::Right);
  const StepSample first = line_.first_sample(comparison_.of);
  const Judgement plain = differences_of(first);
  // A smaller rise may be a noisy zero that happens to repeat.
  constexpr double kLeastJump = 1e-12;
  const bool jumps =
      (has_unbounded_slope(samples_, Side::Left) && std::abs(first.before) > kLeastJump) ||
      (has_unbounded_slope(samples_, Side::Right) && std::abs(first.after) > kLeastJump);
  // A value that is rounded inside the function often lies just halfway, which is a jump too.
  const auto rounds = [&](const SlopeReading& side) {
    return side.coarse && grain_of(*side.coarse) <= 16 * kSingleGrain;
  };
  if (jumps && !rounds(left) && !rounds(right)) {
    return Kink{plain.left_slope, plain.right_slope, INFINITY};
  }
  const SlopeEstimate& a = likelier(left);
  const SlopeEstimate& b = likelier(right);
  const double gap = std::abs(a.slope - b.slope);
  // A true kink leaves every central estimate about as unsure as it is large.
  if (gap > kErrorMargin * (a.error + b.error) && gap < 8 * likelier(central_).error) {
    return Kink{tidied(a, plain.left_slope), tidied(b, plain.right_slope), gap};
  }
  return std::nullopt;
}

/// Backward may give the mean of the two slopes, as central differences do.
Judgement Evidence::at_kink(const Kink& kink) const {
  const Allowances& allowed = line_.probe().allowed();
  const double size = std::max({std::abs(kink.left), std::abs(kink.right), comparison_.typical});
  const Judgement found{.numerical = (kink.left + kink.right) / 2,
                        .left_slope = kink.left,
                        .right_slope = kink.right,
                        .tolerance = allowed.given_atol + allowed.rtol * size,
                        .step = line_.first_step()};
  const double error = std::abs(comparison_.analytic - found.numerical);
  if (error <= found.tolerance && std::isfinite(kink.gap)) return found;
  return found.as(error <= kink.gap ? GradcheckVerdict::Kink : GradcheckVerdict::WrongGradient);
}

/// Chooses between the slope of a staircase's treads and that of its whole flight, if it is one.
Judgement Evidence::on_staircase(const SlopeReading& reading, double backward_noise) const {
  const Judgement treads = judge_estimate(line_, comparison_, reading.fine, backward_noise);
  if (!reading.coarse) return treads;
  Judgement flight = judge_estimate(line_, comparison_, *reading.coarse, backward_noise);
  // Our own rules are right either way: floor's for the treads, and a cast's for the flight.
  if (!line_.probe().has_user_rules() && (treads || flight)) return treads ? treads : flight;

  const SlopeEstimate& coarse = *reading.coarse;
  if (reading.is_ripple) {
    // Many small treads together can look like a ripple that is as faint as this.
    const bool is_faint = coarse.noise <= kSingleGrain * std::abs(coarse.slope) * line_.scale();
    flight.is_blind = true;
    return flight && !treads && is_faint ? flight : treads;
  }
  const double grain = grain_of(coarse);
  const bool is_one_bend = !coarse.is_erratic && (treads || !reading.fine.is_flat());
  if (is_one_bend || !(grain <= (treads ? kRoundingGrain : kIntendedGrain))) return treads;
  const bool is_unclear =
      treads ? !flight && grain > kSingleGrain : flight && grain > kRoundingGrain;
  if (!is_unclear) return flight;
  return flight.in_doubt(
      "the function moves in steps, and backward gives the slope on only one of their two scales; "
      "if they come from rounding, compute it in Float64 throughout");
}

Judgement Evidence::verdict(BackwardNoise backward_noise) const {
  if (const std::optional<Kink> found = kink()) return at_kink(*found);
  const SlopeReading reading = best_reading();
  if (!std::isfinite(reading.fine.error)) {
    const Judgement found = differences_of(line_.first_sample(comparison_.of));
    if (!std::isfinite(samples_[0].central_slope())) return found.as(GradcheckVerdict::NotFinite);
    return found.in_doubt(
        "there is no room for differences around this point; move it further inside the domain");
  }
  Judgement found = on_staircase(reading, 0);
  if (found || comparison_.is_strict) return found;
  const double noise = backward_noise(comparison_);
  found = on_staircase(reading, noise);
  const SlopeEstimate* noisy = noisiest_rounding(reading);
  if (found || noisy == nullptr || noisy->step <= found.step) return found;
  // Some parts of a function may round so coarsely that small steps leave them out.
  const Judgement with_all_parts = judge_estimate(line_, comparison_, *noisy, noise);
  return with_all_parts.verdict == GradcheckVerdict::WrongGradient ? found : with_all_parts;
}

bool Evidence::is_too_wavy(const Judgement& accusation) const {
  const SlopeReading reading = best_reading();
  const double error = std::abs(comparison_.analytic - accusation.numerical);
  const auto finest = std::ranges::find_if(reading.all, [&](const SlopeEstimate& estimate) {
    const double unsure = kErrorMargin * estimate.error;
    return unsure < error &&
           std::abs(estimate.slope - accusation.numerical) <= unsure + accusation.tolerance;
  });
  // An estimate rests on its own step and the next two.
  double step = 9 * (finest == reading.all.end() ? accusation.step : finest->step);
  if (std::abs(accusation.numerical) <= accusation.tolerance) {
    // Up to this step, a flat function may be one that rounds.
    const double size = size_of(comparison_.of, line_.probe().values());
    step = std::max(step, std::min(4 * kSingleGrain * size / error, line_.reach()));
  }
  // A backward may have a wrong special case for just this point, which small steps lay bare.
  const bool is_small = 8 * step <= line_.nearest_zero();
  const double waviness = line_.backward_waviness(
      comparison_.of, step, is_small ? std::nullopt : std::optional(comparison_.analytic));
  return error <= accusation.tolerance + 16 * waviness;
}

}  // namespace tapegrad
