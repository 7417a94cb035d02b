#include "nn/src/optim/lbfgs/step_search.h"

#include <algorithm>
#include <cmath>

namespace tapegrad::detail {
namespace {

// The usual constants of the two conditions, for a quasi-Newton method.
constexpr double kSufficientDecrease = 1e-4;
constexpr double kFlatEnough = 0.9;
constexpr int kMostTrials = 25;

bool is_finite_sample(const LineSample& sample) {
  return std::isfinite(sample.loss) && std::isfinite(sample.slope);
}

/// Where the cubic through two samples has its minimum, as a share of the way from a to b.
double share_at_minimum(const LineSample& a, const LineSample& b, double if_there_is_none) {
  const double width = b.step - a.step;
  // In units of a's slope, so that the squares stay in range.
  const double unit = std::abs(a.slope * width);
  const double first = a.slope * width / unit;
  const double second = b.slope * width / unit;
  const double d1 = first + second - 3 * (b.loss - a.loss) / unit;
  const double d2 = std::sqrt(d1 * d1 - first * second);
  const double share = 1 - (second + d2 - d1) / (second - first + 2 * d2);
  return std::isfinite(share) && share >= 0 ? share : if_there_is_none;
}

double step_beyond(const LineSample& before, const LineSample& last) {
  constexpr double kMostGrowth = 10;
  const double share = share_at_minimum(before, last, kMostGrowth);
  return before.step + (share > 1 ? std::clamp(share, 2.0, kMostGrowth) : kMostGrowth) *
                           (last.step - before.step);
}

}  // namespace

bool StepSearch::improves(const LineSample& sample) const {
  if (!is_finite_sample(sample)) return false;
  if (kind_ == optim::LineSearch::None) return true;
  // A step that is too short to show in the loss is judged by its slope.
  const double wanted = kSufficientDecrease * sample.step * start_.slope + resolution_.loss;
  const bool is_like_start = sample.loss == start_.loss && sample.slope == start_.slope;
  return sample.loss <= best_.loss && (sample.loss <= start_.loss + wanted || is_like_start);
}

std::optional<double> StepSearch::step_within_bracket(const LineSample& bound) const {
  const double width = bound.step - best_.step;
  const bool is_close_enough = best_.step > 0 && std::abs(width) <= resolution_.step;
  if (is_close_enough || std::abs(width * start_.slope) <= resolution_.loss) return std::nullopt;
  // A step with no finite loss may be too long by any factor, so retreat from it quickly.
  const double share = is_finite_sample(bound) ? share_at_minimum(best_, bound, 0.5)
                       : best_.step == 0       ? 0
                                               : 0.5;
  return best_.step + std::clamp(share, 0.1, 0.9) * width;
}

bool StepSearch::report(const LineSample& sample) {
  const bool is_best = improves(sample);
  const LineSample before = best_;
  if (is_best) {
    best_ = sample;
    const double towards_bound = bound_ ? bound_->step - sample.step : 1;
    if (sample.slope * towards_bound >= 0) bound_ = before;
  } else {
    bound_ = sample;
  }
  const bool is_flat = std::abs(sample.slope) <= -kFlatEnough * start_.slope;
  if ((is_best && (is_flat || kind_ == optim::LineSearch::None)) || ++trials_ == kMostTrials) {
    next_ = std::nullopt;
  } else {
    next_ = bound_ ? step_within_bracket(*bound_) : step_beyond(before, sample);
  }
  return is_best;
}

}  // namespace tapegrad::detail
