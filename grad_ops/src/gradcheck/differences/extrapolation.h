#pragma once

#include <cmath>
#include <optional>
#include <span>

#include "tensor/src/memory/allocator.h"

// Note [Slopes with an error]
// A function is sampled at steps that grow about threefold. A few neighbouring steps are
// extrapolated to a step of zero. How far the smallest of them misses the curve through the others
// is the *residual*: at small steps it shows the function's own noise, and at large ones what the
// extrapolation leaves out. The largest residual so far, over the step, bounds the slope's error.
//
// Small steps have the first word, since large ones may pass over a pole or a wave. But a function
// that rounds inside is a staircase, flat at the smallest steps. So when large steps clearly show
// another slope, both are reported, with what tells a staircase from a ripple or a single bend.
namespace tapegrad {

/// One number of a function's, on both sides of a point.
struct StepSample {
  double step;
  /// Each less the value at the point. NaN outside the domain.
  double before;
  double after;
  /// The least error that the values have: their rounding.
  double rounding;

  double central_slope() const { return (after - before) / (2 * step); }
};

/// By ascending step.
using StepSamples = std::span<const StepSample>;

enum class Side { Both, Left, Right };

struct SlopeEstimate {
  double slope = NAN;
  double error = INFINITY;
  double step = 0;
  /// The noise of the values, up to that step.
  double noise = 0;
  /// The residual has changed sign, as noise does and a single bend does not.
  bool is_erratic = false;
  /// What stands for the noise is still growing, so it is rather the function's curve.
  bool is_growing = false;

  bool is_flat() const { return std::abs(slope) <= error; }
};

struct SlopeReading {
  /// By ascending step.
  PoolVector<SlopeEstimate> all;
  SlopeEstimate fine;
  /// There is no sign of a staircase.
  bool is_plain = true;

  /// A clearly different slope, at larger steps.
  std::optional<SlopeEstimate> coarse;
  /// On the way there the residual grows as a smooth curve's does.
  bool is_ripple = false;
};

/// The polynomial through the points, at `at`.
double interpolated(std::span<const double> xs, std::span<const double> ys, double at);

SlopeReading read_slope(StepSamples samples, Side side);

/// Whether smaller steps would show more: the smallest leave the domain, or their residual is well
/// above the rounding.
bool is_rough(StepSamples samples);

/// Whether one side's differences grow steadily down to the smallest step, as at a jump or at the
/// tip of a root.
bool has_unbounded_slope(StepSamples samples, Side side);

}  // namespace tapegrad
