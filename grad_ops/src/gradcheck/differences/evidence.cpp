#include "grad_ops/src/gradcheck/differences/evidence.h"

#include "grad_ops/src/gradcheck/differences/estimate_verdict.h"

namespace tapegrad {
namespace {

/// A staircase of up to this grain may come from rounding.
constexpr double kRoundingGrain = 0x1p-10;
/// About one rounding to single precision.
constexpr double kFinestGrain = kSingleGrain / 16;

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
  if (estimate.noise <= line_.probe().allowed().unit_noise) return 0;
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
    const bool is_noise = estimate.is_erratic && !estimate.is_growing;
    const bool rounds = is_noise ? grain_of(estimate) <= kSingleGrain
                                 : reading.fine.is_flat() && grain_of(estimate) <= kFinestGrain;
    if (!rounds || estimate.noise <= 0x1p10 * reading.fine.noise) continue;
    const bool is_noisier =
        best != nullptr && estimate.noise > 4 * best->noise && !estimate.is_growing;
    if (best == nullptr || is_noisier || estimate.error < best->error) best = &estimate;
  }
  return best;
}

/// At the edge of the domain, the inner side has more room than both together.
SlopeReading Evidence::best_reading() const {
  SlopeReading best = central_;
  if (is_precise(likelier(best))) return best;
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

bool Evidence::is_precise(const SlopeEstimate& estimate) const {
  const double wanted =
      comparison_.rtol(line_.probe().allowed()) * comparison_.size_with(estimate.slope);
  return wanted > 0 && kErrorMargin * estimate.error <= wanted;
}

/// Users' code may not be safe far from the point, so it stops once the answer is plain.
bool Evidence::wants_larger_steps() const {
  const StepSample& top = samples_.back();
  if (!std::isfinite(top.before) && !std::isfinite(top.after)) return false;
  if (!has_estimate()) return true;
  const SlopeEstimate& best = likelier(central_);
  const bool is_on_a_tread = !central_.is_plain && &best == &central_.fine;
  if (is_on_a_tread) return true;
  const bool passes = static_cast<bool>(on_staircase(central_, 0));
  if (is_precise(best) && passes) return false;
  // Coarse rounding inside the function would have shown by this step.
  if (128 * top.step < line_.reach()) return true;
  const bool is_zero =
      passes && best.is_flat() && best.error <= 0x1p-20 * line_.probe().allowed().negligible;
  return !is_zero && !is_precise(best);
}

std::optional<Judgement> Evidence::early_pass() const {
  if (!is_precise(central_.fine) || !central_.is_plain) return std::nullopt;
  const Judgement found = judge_estimate(line_, comparison_, central_.fine, 0);
  return found ? std::optional(found) : std::nullopt;
}

bool Evidence::jumps() const {
  // A smaller rise may be a noisy zero that happens to repeat.
  const double least = line_.probe().allowed().unit_noise;
  const StepSample first = line_.first_sample(comparison_.of);
  return (has_unbounded_slope(samples_, Side::Left) && std::abs(first.before) > least) ||
         (has_unbounded_slope(samples_, Side::Right) && std::abs(first.after) > least);
}

std::optional<Evidence::Kink> Evidence::kink() const {
  const SlopeReading left = read_slope(samples_, Side::Left);
  const SlopeReading right = read_slope(samples_, Side::Right);
  const Judgement plain = differences_of(line_.first_sample(comparison_.of));
  // A value that is rounded inside the function often lies just halfway, which is a jump too.
  const auto rounds = [&](const SlopeReading& side) {
    if (!side.coarse || grain_of(*side.coarse) > 16 * kSingleGrain) return false;
    const bool is_single = grain_of(*side.coarse) <= kFinestGrain && line_.probe().has_user_rules();
    return is_single ||
           static_cast<bool>(judge_estimate(line_, comparison_, likelier(central_), 0));
  };
  if (jumps() && !rounds(left) && !rounds(right)) {
    return Kink{plain.left_slope, plain.right_slope, INFINITY};
  }
  const SlopeEstimate& a = likelier(left);
  const SlopeEstimate& b = likelier(right);
  const double gap = std::abs(a.slope - b.slope);
  // A true kink leaves every central estimate about as unsure as it is large.
  if (gap > std::max(kErrorMargin * (a.error + b.error), line_.probe().allowed().unit_noise) &&
      gap < 8 * likelier(central_).error) {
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
  const bool is_one_bend = !coarse.is_erratic && (treads || !reading.fine.is_flat());
  if (reading.is_ripple) return treads;
  const double grain = grain_of(coarse);
  if (is_one_bend) {
    if (treads || !flight || coarse.is_flat() || grain > kRoundingGrain) return treads;
  } else if (treads) {
    if (flight || grain > kRoundingGrain) return treads;
    const double first = line_.first_slope(comparison_.of);
    const bool starts_on_a_tread =
        std::abs(first - treads.numerical) < std::abs(first - flight.numerical);
    if (grain <= (starts_on_a_tread ? kFinestGrain : kSingleGrain)) return flight;
  } else if (grain <= kRoundingGrain) {
    return flight;
  } else if (!flight || coarse.is_flat()) {
    return treads;
  }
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
  // Only what is this narrow can hide in the noise.
  double step = 100 * (finest == reading.all.end() ? likelier(reading) : *finest).noise / error;
  if (std::abs(accusation.numerical) <= accusation.tolerance) {
    // Up to this step, a flat function may be one that rounds.
    const double size = size_of(comparison_.of, line_.probe().values());
    step = std::max(step, 4 * kSingleGrain * size / error);
  }
  step = std::min(step, line_.reach());
  if (step <= 0x1p-42 * line_.scale()) return false;
  // A backward may have a wrong special case for just this point, which small steps lay bare.
  const bool is_small = 8 * step <= line_.nearest_zero();
  const auto at_point = is_small ? std::nullopt : std::optional(comparison_.analytic);
  // Or a wrong branch on one side, so both must be wavy.
  const auto is_wavy = [&](double signed_step) {
    return error <= accusation.tolerance +
                        16 * line_.backward_waviness(comparison_.of, signed_step, at_point);
  };
  return is_wavy(step) && is_wavy(-step);
}

}  // namespace tapegrad
