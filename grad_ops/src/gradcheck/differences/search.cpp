// The verdicts that need more steps than one.

#include <algorithm>
#include <numeric>

#include "grad_ops/src/gradcheck/differences/comparison.h"

namespace tapegrad {
namespace {

/// An estimate's error is a typical bound, and this multiple of it a safe one.
constexpr double kMargin = 4;

/// How far an estimate looks, as a multiple of its step.
constexpr double kStepsInAWindow = 9;

// The noise of a staircase, as a share of the function's size.
constexpr double kSingleGrain = 0x1p-18;
constexpr double kFineGrain = 0x1p-10;
constexpr double kCoarsestGrain = 0x1p-6;

constexpr const char* kDrowned =
    "the slope is lost in the rounding of the output, which is far larger; take away a constant "
    "offset, or check the parts of the function apart";
constexpr const char* kNoisy =
    "the function is too noisy or too wavy at every step to show its slope; compute it in Float64 "
    "throughout, tighten any inner tolerance, or try a point where it is better conditioned";
constexpr const char* kWavy =
    "by backward the slope swings within steps too small for the function's noise; take away a "
    "constant offset, compute it in Float64 throughout, or check its parts apart";
constexpr const char* kStaircase =
    "the function moves in steps, and backward gives the slope on only one of their two scales; if "
    "they come from rounding, compute it in Float64 throughout";
constexpr const char* kNoRoom =
    "there is no room for differences around this point; move it further inside the domain";

struct Kink {
  double left, right;
  /// Infinite at a jump.
  double gap;
};

/// All that a line's samples say of one comparison.
class Evidence {
 public:
  Evidence(const Line& line, const Comparison& comparison)
      : line_(line),
        comparison_(comparison),
        allowed_(line.probe().allowed()),
        samples_(line.samples(comparison.of)),
        central_(read_slope(samples_, Side::Both)) {}

  bool wants_smaller_steps() const { return is_rough(samples_); }
  bool wants_larger_steps() const {
    return std::isfinite(samples_.back().before) || std::isfinite(samples_.back().after);
  }
  bool has_estimate() const { return std::isfinite(central_.fine.error); }

  /// A pass that no further step would overturn.
  std::optional<Judgement> early_pass() const {
    const double wanted = rtol() * size_of_slope(central_.fine);
    const bool is_precise = wanted > 0 && kMargin * central_.fine.error <= wanted;
    if (!is_precise || !central_.is_plain) return std::nullopt;
    const Judgement found = against(central_.fine, 0);
    return found ? std::optional(found) : std::nullopt;
  }

  std::optional<Kink> kink() const {
    const SlopeReading left = read_slope(samples_, Side::Left);
    const SlopeReading right = read_slope(samples_, Side::Right);
    const auto is_staircase = [&](const SlopeReading& side) {
      return side.coarse && grain_of(*side.coarse) <= 16 * kSingleGrain;
    };
    const StepSample first = line_.first_sample(comparison_.of);
    const bool jumps =
        (unbounded_rise(samples_, Side::Left) > 0 && std::abs(first.before) > 1e-12) ||
        (unbounded_rise(samples_, Side::Right) > 0 && std::abs(first.after) > 1e-12);
    if (jumps && !is_staircase(left) && !is_staircase(right)) {
      return Kink{0 - first.before / first.step, first.after / first.step, INFINITY};
    }
    const SlopeEstimate& a = likelier(left);
    const SlopeEstimate& b = likelier(right);
    const double gap = std::abs(a.slope - b.slope);
    // A true kink leaves every central estimate about as unsure as it is large.
    if (gap > kMargin * (a.error + b.error) && gap < 8 * likelier(central_).error) {
      // A difference that the estimate cannot better is the tidier number.
      const auto tidied = [](const SlopeEstimate& estimate, double plain) {
        return (std::abs(plain - estimate.slope) <= estimate.error ? plain : estimate.slope) + 0.0;
      };
      return Kink{tidied(a, -first.before / first.step), tidied(b, first.after / first.step), gap};
    }
    return std::nullopt;
  }

  Judgement verdict(BackwardNoise backward_noise) const {
    if (const std::optional<Kink> found = kink()) return at_kink(*found);
    const SlopeReading reading = best_reading();
    if (!std::isfinite(reading.fine.error)) {
      Judgement found = first_differences(line_, comparison_);
      const bool is_finite = std::isfinite(samples_[0].before + samples_[0].after);
      found.verdict = is_finite ? GradcheckVerdict::Inconclusive : GradcheckVerdict::NotFinite;
      found.doubt = is_finite ? kNoRoom : "";
      return found;
    }
    Judgement found = by_scale(reading, 0);
    if (found || comparison_.is_strict) return found;
    const double noise = backward_noise(comparison_);
    found = by_scale(reading, noise);
    const SlopeEstimate* noisy = noisiest_rounding(reading);
    if (found || noisy == nullptr || noisy->step <= found.step) return found;
    // Some parts of a function may round so coarsely that small steps leave them out.
    const Judgement with_all_parts = against(*noisy, noise);
    return with_all_parts.verdict == GradcheckVerdict::WrongGradient ? found : with_all_parts;
  }

  /// Differences give the mean slope over their step. They cannot refute a backward that itself
  /// says that the slope varies as much within that step.
  bool is_too_wavy(const Judgement& found) const {
    const SlopeReading reading = best_reading();
    const double error = std::abs(comparison_.analytic - found.numerical);
    const auto finest = std::ranges::find_if(reading.all, [&](const SlopeEstimate& estimate) {
      const double unsure = kMargin * estimate.error;
      return unsure < error &&
             std::abs(estimate.slope - found.numerical) <= unsure + found.tolerance;
    });
    double step = kStepsInAWindow * (finest == reading.all.end() ? found.step : finest->step);
    if (std::abs(found.numerical) <= found.tolerance) {
      // Up to this step, a flat function may be one that rounds.
      const double size = size_of(comparison_.of, line_.probe().values());
      step = std::max(step, std::min(0x1p-16 * size / error, line_.reach()));
    }
    // A backward may have a wrong special case for just this point, which small steps lay bare.
    const bool is_small = 8 * step <= line_.nearest_zero();
    const double waviness = line_.backward_waviness(
        comparison_.of, step, is_small ? std::nullopt : std::optional(comparison_.analytic));
    return error <= found.tolerance + 16 * waviness;
  }

 private:
  double rtol() const { return comparison_.rtol(allowed_); }
  double size_of_slope(const SlopeEstimate& estimate) const {
    return comparison_.size_with(estimate.slope);
  }

  double grain_of(const SlopeEstimate& estimate) const {
    const double size = size_of(comparison_.of, line_.probe().values());
    return estimate.noise / (size + size_of_slope(estimate) * line_.scale());
  }

  const SlopeEstimate& likelier(const SlopeReading& reading) const {
    const bool rounds = reading.coarse && !reading.is_ripple && reading.coarse->is_erratic &&
                        grain_of(*reading.coarse) <= kFineGrain;
    return rounds ? *reading.coarse : reading.fine;
  }

  /// The best estimate under the most noise that single precision would explain, if that is far
  /// more than the fine steps have.
  const SlopeEstimate* noisiest_rounding(const SlopeReading& reading) const {
    const bool is_flat = std::abs(reading.fine.slope) <= reading.fine.error;
    const SlopeEstimate* best = nullptr;
    for (const SlopeEstimate& estimate : reading.all) {
      const bool rounds = estimate.noise > 0x1p10 * reading.fine.noise &&
                          (is_flat || (estimate.is_erratic && !estimate.is_growing)) &&
                          grain_of(estimate) <= kSingleGrain;
      if (!rounds) continue;
      if (best == nullptr || estimate.error < best->error ||
          (estimate.noise > 4 * best->noise && !estimate.is_growing)) {
        best = &estimate;
      }
    }
    return best;
  }

  /// At the edge of the domain, the inner side has more room than both together.
  SlopeReading best_reading() const {
    const bool ends_left =
        std::ranges::any_of(samples_, [](auto& s) { return std::isnan(s.before); });
    const bool ends_right =
        std::ranges::any_of(samples_, [](auto& s) { return std::isnan(s.after); });
    const double central_error = likelier(central_).error;
    if (central_error <= rtol() * size_of_slope(likelier(central_))) return central_;
    SlopeReading best = central_;
    for (const Side side : {Side::Left, Side::Right}) {
      if (!(side == Side::Left ? ends_right : ends_left)) continue;
      const SlopeReading reading = read_slope(samples_, side);
      if (kMargin * likelier(reading).error < likelier(best).error) best = reading;
    }
    return best;
  }

  /// Backward may give the mean of the two slopes, as central differences do.
  Judgement at_kink(const Kink& kink) const {
    Judgement found = first_differences(line_, comparison_);
    found.left_slope = kink.left;
    found.right_slope = kink.right;
    found.numerical = (kink.left + kink.right) / 2;
    const double size = std::max(std::abs(kink.left), std::abs(kink.right));
    found.tolerance = allowed_.given_atol + allowed_.rtol * std::max(size, comparison_.typical);
    const double error = std::abs(comparison_.analytic - found.numerical);
    if (error <= found.tolerance && std::isfinite(kink.gap)) return found;
    found.verdict = error <= kink.gap ? GradcheckVerdict::Kink : GradcheckVerdict::WrongGradient;
    return found;
  }

  /// Chooses between the slopes of a staircase: those of its treads and of its whole flight.
  Judgement by_scale(const SlopeReading& reading, double backward_noise) const {
    const Judgement fine = against(reading.fine, backward_noise);
    if (!reading.coarse) return fine;
    Judgement coarse = against(*reading.coarse, backward_noise);
    // Our own rules are right for both: that of floor for the treads, that of a cast for the
    // flight.
    if (!line_.probe().has_user_rules() && (fine || coarse)) return fine ? fine : coarse;
    const double grain = grain_of(*reading.coarse);
    if (!fine && coarse && grain <= kSingleGrain) {
      coarse.is_blind = coarse.is_blind || reading.is_ripple;
      return coarse;
    }
    if (reading.is_ripple || !(grain <= kCoarsestGrain)) return fine;
    if (fine && (!reading.coarse->is_erratic || grain > kFineGrain)) return fine;
    if (fine ? !coarse && grain > kSingleGrain : coarse && grain > kFineGrain) {
      coarse.verdict = GradcheckVerdict::Inconclusive;
      coarse.doubt = kStaircase;
    }
    return coarse;
  }

  Judgement against(const SlopeEstimate& estimate, double backward_noise) const {
    const StepSample at_step = line_.sample_at(estimate.step, comparison_.of);
    Judgement found{.numerical = estimate.slope + 0.0,
                    .left_slope = 0 - at_step.before / at_step.step,
                    .right_slope = at_step.after / at_step.step,
                    .step = estimate.step};
    const double size = size_of_slope(estimate);
    const double error = std::abs(comparison_.analytic - estimate.slope);
    const double unsure = estimate.error + backward_noise;
    // A backward may be approximate, as long as that is small beside the largest slope.
    const double leave =
        comparison_.typical > 0
            ? 0
            : std::min({allowed_.negligible, size / 4, allowed_.faint_share * comparison_.largest});
    const double allowed = allowed_.given_atol + rtol() * size + leave;
    found.tolerance = allowed + kMargin * unsure;

    if (size > 0 && (8 * unsure <= size || (2 * unsure <= size && 8 * error <= size))) {
      if (error > found.tolerance) return with_verdict(found, GradcheckVerdict::WrongGradient);
      found.tolerance = std::min(found.tolerance, std::max(allowed, size / 3));
      found.is_blind =
          found.tolerance > 10 * allowed_.rtol * size || error > found.tolerance - leave;
      return error <= found.tolerance ? found : in_doubt(found, estimate);
    }
    if (error <= allowed_.given_atol || both_are_zero(estimate, backward_noise)) {
      found.tolerance = std::max(found.tolerance, error);
      found.is_blind = comparison_.analytic != 0 || estimate.error > allowed_.negligible;
      return found;
    }
    return error > found.tolerance ? with_verdict(found, GradcheckVerdict::WrongGradient)
                                   : in_doubt(found, estimate);
  }

  /// For an estimate that is too unsure to tell a slope from its double.
  bool both_are_zero(const SlopeEstimate& estimate, double backward_noise) const {
    const double analytic = std::abs(comparison_.analytic);
    const double others = comparison_.largest_beside(line_);
    const double grain = estimate.noise / (size_of(comparison_.of, line_.probe().values()) +
                                           comparison_.largest_term);
    // In single precision many slopes of an ordinary function drown.
    const double beside = grain > 0x1p-40 ? comparison_.largest : comparison_.largest_on_line;
    const double negligible = std::max(allowed_.negligible, 1e-3 * beside);
    const bool is_sharp = estimate.error <= negligible;
    if (!is_sharp && !(grain <= kSingleGrain)) return false;

    const double residue = std::max({0x1p-44 * std::max(1.0, others), kMargin * backward_noise,
                                     std::min(allowed_.negligible, 0x1p-20 * others)});
    if (analytic <= residue &&
        std::abs(estimate.slope) <= (is_sharp ? kMargin : 1) * estimate.error) {
      return true;
    }
    // Rounding to single precision inside the function may have flattened it.
    const double size = size_of(comparison_.of, line_.probe().values());
    if (std::abs(estimate.slope) <= estimate.error && analytic * line_.reach() <= 0x1p-16 * size &&
        analytic > kMargin * estimate.error &&
        analytic <= std::max(allowed_.negligible, 1e-3 * comparison_.largest)) {
      return true;
    }
    // A slope that almost shows may pass only beside others that do.
    const double unsure = estimate.error + backward_noise;
    return std::abs(comparison_.analytic - estimate.slope) <= kMargin * unsure &&
           analytic <= negligible &&
           (kMargin * analytic <= unsure || comparison_.largest > 64 * unsure);
  }

  Judgement in_doubt(Judgement found, const SlopeEstimate& estimate) const {
    const double rounding = line_.sample_at(estimate.step, comparison_.of).rounding;
    found.doubt = estimate.noise <= 16 * rounding ? kDrowned : kNoisy;
    return with_verdict(found, GradcheckVerdict::Inconclusive);
  }

  static Judgement with_verdict(Judgement found, GradcheckVerdict verdict) {
    found.verdict = verdict;
    return found;
  }

  const Line& line_;
  const Comparison& comparison_;
  const Allowances& allowed_;
  PoolVector<StepSample> samples_;
  SlopeReading central_;
};

/// One output can hide a kink: in a sort of three tied values the median has slope zero on both
/// sides, and only its neighbours show the gap.
double gap_in_any_output(const Line& line) {
  const Weighted sharpest{line.sharpest_bend().position};
  const Comparison comparison{.of = {&sharpest, 1}};
  const std::optional<Kink> kink = Evidence(line, comparison).kink();
  return kink ? kink->gap : 0;
}

/// Takes steps, first down and then up, and leaves in `open` what has not passed on the way.
void explore(Line& line, std::span<const Comparison> comparisons, PoolVector<size_t>& open,
             PoolVector<Judgement>& found) {
  while (true) {
    bool wants_smaller = false;
    bool wants_larger = false;
    bool lacks_estimate = false;
    std::erase_if(open, [&](size_t i) {
      const Evidence evidence(line, comparisons[i]);
      if (const std::optional<Judgement> pass = evidence.early_pass()) {
        found[i] = *pass;
        return true;
      }
      wants_smaller = wants_smaller || evidence.wants_smaller_steps();
      wants_larger = wants_larger || evidence.wants_larger_steps();
      lacks_estimate = lacks_estimate || !evidence.has_estimate();
      return false;
    });
    if (open.empty()) return;
    if (!(wants_smaller && line.descend()) && !(wants_larger && line.climb()) &&
        !(lacks_estimate && line.descend())) {
      return;
    }
  }
}

}  // namespace

PoolVector<Judgement> judge_by_search(Line& line, std::span<const Comparison> comparisons,
                                      BackwardNoise backward_noise, bool is_known_wrong) {
  PoolVector<Judgement> found(comparisons.size());
  PoolVector<size_t> open(comparisons.size());
  std::iota(open.begin(), open.end(), 0);
  explore(line, comparisons, open, found);
  line.rethrow_if_hemmed_in();

  std::optional<double> widest_gap;
  for (const size_t i : open) {
    const Evidence evidence(line, comparisons[i]);
    Judgement& each = found[i] = evidence.verdict(backward_noise);
    if (each.verdict == GradcheckVerdict::WrongGradient) {
      if (!widest_gap) widest_gap = gap_in_any_output(line);
      if (std::abs(comparisons[i].analytic - each.numerical) <= *widest_gap) {
        each.verdict = GradcheckVerdict::Kink;
      } else if (is_known_wrong || comparisons[i].is_strict || !evidence.is_too_wavy(each)) {
        is_known_wrong = is_known_wrong || !comparisons[i].is_strict;
        continue;
      } else {
        each.verdict = GradcheckVerdict::Inconclusive;
        each.doubt = kWavy;
      }
    }
    // A step that the user has set has passed these, and only a clear fault overturns that.
    if (!line.probe().allowed().searches) {
      each = judge_at_fixed_step(line, comparisons[i]);
    } else if (each.verdict == GradcheckVerdict::Inconclusive) {
      each = rough_pass(line, comparisons[i]).value_or(each);
    }
  }
  return found;
}

Judgement judge(Line& line, const Comparison& comparison, BackwardNoise backward_noise) {
  if (const std::optional<Judgement> found = judge_first_step(line, comparison)) return *found;
  if (is_quiet(line, comparison)) {
    const double step = long_step(line, comparison);
    const Reals values = values_or_nans(line.probe(), line.moves(), step / line.first_step());
    if (stays_put(line.probe(), comparison, values))
      return quiet_pass(line.probe(), comparison, step);
  }
  return judge_by_search(line, {&comparison, 1}, backward_noise)[0];
}

}  // namespace tapegrad
