#include "grad_ops/src/gradcheck/differences/extrapolation.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tapegrad {
namespace {

struct WindowFit {
  double slope;
  /// In the function's units, and signed.
  double residual;
};

size_t window_size(Side side) { return side == Side::Both ? 3 : 4; }

double rise_on(const StepSample& sample, Side side) {
  if (side == Side::Both) return (sample.after - sample.before) / 2;
  return side == Side::Right ? sample.after : -sample.before;
}

/// Central differences are a series in the square of the step, and one-sided ones in the step.
/// Steps count as multiples of the first, so that their powers cannot leave the range.
WindowFit fit_window(StepSamples window, Side side) {
  std::array<double, 4> powers{}, rises{}, bends{};
  for (size_t i = 0; i < window.size(); ++i) {
    const double ratio = window[i].step / window[0].step;
    powers[i] = side == Side::Both ? ratio * ratio : ratio;
    rises[i] = rise_on(window[i], side) / ratio;
    bends[i] = (window[i].after + window[i].before) / (2 * ratio * ratio);
  }
  const auto xs = std::span<const double>(powers).first(window.size());
  const auto miss = [&](std::span<const double> ys) {
    return ys[0] - interpolated(xs.subspan(1), ys.subspan(1), 1);
  };
  double residual = miss(rises);
  // The even part is a second sample of the noise, and the only sign of a kink or a narrow peak.
  if (side == Side::Both) {
    residual = std::copysign(std::max(std::abs(residual), std::abs(miss(bends))), residual);
  }
  return {interpolated(xs, rises, 0) / window[0].step, residual};
}

/// What the residuals have shown so far, from the smallest step up.
class ResidualHistory {
 public:
  void add(double residual, double rounding) {
    const double level = std::max(std::abs(residual), rounding);
    // A smooth curve's residual grows as the fifth or sixth power of the step, many times in a row.
    // That of a jump grows twice, as the jump enters the window.
    const bool grows = count_++ > 0 && level > 20 * noise_;
    if (grows) growths_ = level > 0x1p14 * noise_ ? 0 : is_growing_ ? growths_ + 1 : 1;
    is_growing_ = grows;
    if (level > 8 * noise_) is_erratic_ = false;
    noise_ = std::max(noise_, level);
    is_quiet_ = noise_ <= 0x1p14 * rounding;
    if (8 * std::abs(residual) <= noise_) return;
    is_erratic_ = is_erratic_ || (std::signbit(residual) != std::signbit(last_large_) &&
                                  8 * std::abs(last_large_) > noise_);
    last_large_ = residual;
  }

  int count() const { return count_; }
  double noise() const { return noise_; }
  bool is_quiet() const { return is_quiet_; }
  bool is_growing() const { return is_growing_; }
  bool grew_smoothly() const { return growths_ >= 3; }
  bool is_erratic() const { return is_erratic_; }

 private:
  int count_ = 0;
  double noise_ = 0;
  double last_large_ = 0;
  /// The length of the latest run of growth.
  int growths_ = 0;
  bool is_growing_ = false;
  bool is_quiet_ = true;
  bool is_erratic_ = false;
};

}  // namespace

double interpolated(std::span<const double> xs, std::span<const double> ys, double at) {
  double total = 0;
  for (size_t i = 0; i < xs.size(); ++i) {
    double term = ys[i];
    for (size_t j = 0; j < xs.size(); ++j) {
      if (j != i) term *= (at - xs[j]) / (xs[i] - xs[j]);
    }
    total += term;
  }
  return total;
}

SlopeReading read_slope(StepSamples samples, Side side) {
  // Fewer would say too little of the noise.
  constexpr int kLeastWindows = 3;
  SlopeReading reading;
  SlopeEstimate& fine = reading.fine;
  ResidualHistory history;
  double previous = NAN;
  for (size_t k = 0; k + window_size(side) <= samples.size(); ++k) {
    const auto [slope, residual] = fit_window(samples.subspan(k, window_size(side)), side);
    if (!std::isfinite(slope + residual)) break;
    history.add(residual, samples[k].rounding);
    const double drift = std::abs(slope - std::exchange(previous, slope));
    if (history.count() < kLeastWindows) continue;

    const double step = samples[k].step;
    const SlopeEstimate estimate{slope,
                                 3 * history.noise() / step + drift,
                                 step,
                                 history.noise(),
                                 history.is_erratic(),
                                 history.is_growing() || history.grew_smoothly()};
    reading.all.push_back(estimate);
    const double gap = std::abs(slope - fine.slope);
    const bool differs = gap > 2 * (estimate.error + fine.error);
    if (differs && gap > 8 * estimate.error) {
      if (!reading.coarse) reading.is_ripple = history.grew_smoothly() && !fine.is_flat();
      const bool was_erratic = reading.coarse && reading.coarse->is_erratic;
      if (!reading.coarse || estimate.error < reading.coarse->error) reading.coarse = estimate;
      reading.coarse->is_erratic = was_erratic || estimate.is_erratic;
    } else if (!differs && !reading.coarse && estimate.error <= fine.error) {
      fine = estimate;
    }
  }
  reading.is_plain = !reading.coarse && (history.is_quiet() || history.grew_smoothly());
  return reading;
}

bool is_rough(StepSamples samples) {
  const size_t size = window_size(Side::Both);
  const StepSamples lowest = samples.first(std::min(samples.size(), size + 2));
  for (size_t k = 0; k < lowest.size(); ++k) {
    if (!std::isfinite(lowest[k].after + lowest[k].before)) return true;
    if (k + size > lowest.size()) continue;
    const double residual = fit_window(lowest.subspan(k, size), Side::Both).residual;
    if (std::abs(residual) > 0x1p10 * lowest[k].rounding) return true;
  }
  return false;
}

bool has_unbounded_slope(StepSamples samples, Side side) {
  constexpr size_t kSteps = 8;
  if (samples.size() <= kSteps) return false;
  for (size_t k = 0; k < kSteps; ++k) {
    const double growth = rise_on(samples[k + 1], side) / rise_on(samples[k], side);
    if (!(growth > 0.95 && growth < 0.9 * samples[k + 1].step / samples[k].step)) return false;
  }
  return std::abs(rise_on(samples[0], side)) > 16 * samples[0].rounding;
}

}  // namespace tapegrad
