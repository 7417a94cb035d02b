// The search for steps, for comparisons that the first one leaves open.

#include <numeric>

#include "grad_ops/src/gradcheck/differences/evidence.h"

namespace tapegrad {
namespace {

/// One output can hide a kink: in a sort of three tied values the median has slope zero on both
/// sides, and only its neighbours show the gap.
double gap_in_any_output(const Line& line) {
  const Weighted sharpest{line.sharpest_bend().position};
  const Comparison comparison{.of = {&sharpest, 1}};
  const std::optional<Evidence::Kink> kink = Evidence(line, comparison).kink();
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
      if (std::abs(comparisons[i].analytic - each.numerical) <= 1.01 * *widest_gap) {
        each.verdict = GradcheckVerdict::Kink;
      } else if (is_known_wrong || comparisons[i].is_strict || !evidence.is_too_wavy(each)) {
        is_known_wrong = is_known_wrong || !comparisons[i].is_strict;
        continue;
      } else {
        each = each.in_doubt(
            "by backward the slope swings within steps too small for the function's noise; take "
            "away a constant offset, compute it in Float64 throughout, or check its parts apart");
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
    if (stays_put(line.probe(), comparison, values)) {
      Judgement found = quiet_pass(line.probe(), comparison, step);
      found.step = line.first_step();
      return found;
    }
  }
  return judge_by_search(line, {&comparison, 1}, backward_noise)[0];
}

}  // namespace tapegrad
