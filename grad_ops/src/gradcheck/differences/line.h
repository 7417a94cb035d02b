#pragma once

#include <exception>
#include <map>

#include "grad_ops/src/gradcheck/differences/extrapolation.h"
#include "grad_ops/src/gradcheck/probe.h"

namespace tapegrad {

/// For each input number, a length that its first step is in proportion to: its own size, but not
/// less than 1 unless all of these numbers are tiny.
Reals scales_of(const Probe& probe, Direction along);
/// The same for all input numbers, each among those of its own tensor.
Reals all_scales(const Probe& probe);

/// The size of a weighted sum's terms, to which its rounding is in proportion.
double size_of(Direction of, const Reals& values);

/// How far the weighted sum `of` is from its value at the point.
double rise_of(const Probe& probe, Direction of, const Reals& values);

/// The values after a move, or NaNs if the function throws there.
Reals values_or_nans(const Probe& probe, Direction moves, double factor,
                     std::exception_ptr* thrown = nullptr);

/// The function's values on both sides of the point, along one direction of the inputs. It starts
/// with one step, and takes larger and smaller ones on demand.
class Line {
 public:
  /// `scales` has one for each of `along`.
  Line(const Probe& probe, Direction along, std::span<const double> scales);
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;

  const Probe& probe() const { return probe_; }
  /// How each input moves in the first step.
  Direction moves() const { return moves_; }
  double first_step() const { return first_step_; }
  /// The distance over which the inputs change by their own size, or by 1.
  double reach() const { return reach_; }
  /// The distance at which an input that is not zero gets there.
  double nearest_zero() const { return nearest_zero_; }
  /// The largest of the inputs' scales.
  double scale() const { return scale_; }

  /// The slope along the line that this gradient gives.
  double slope_from(const Reals& gradient) const;

  /// Whether the first step leaves this output as it is, to the last bit.
  bool leaves_alone(size_t output) const {
    const double value = probe_.values()[output];
    return first_->before[output] == value && first_->after[output] == value;
  }
  StepSample first_sample(Direction of) const;
  /// At one of the steps that were taken.
  StepSample sample_at(double step, Direction of) const;
  PoolVector<StepSample> samples(Direction of) const;
  /// The central differences at the first step, and at half of it.
  double first_slope(Direction of) const { return central_slope(*first_, of, 2 * first_step_); }
  double slope_at_half_step(Direction of);

  /// The output whose one-sided slopes differ most in the first step, and by how much.
  Weighted sharpest_bend() const;

  /// How far backward's slopes up to the signed `step`, and `at_point` if given, stray from a
  /// parabola. Zero if backward does not even repeat itself.
  double backward_waviness(Direction of, double step, std::optional<double> at_point) const;

  /// Each takes one more step, if there is room for it.
  bool climb();
  bool descend();

  /// If the function threw on one side even at the smallest step, throws that.
  void rethrow_if_hemmed_in() const;

 private:
  struct Rung {
    Reals before, after;
    std::exception_ptr thrown;
  };

  static double central_slope(const Rung& rung, Direction of, double distance);
  double step_of_rung(int rung) const;
  void take(double step);
  StepSample sample_of(double step, const Rung& rung, Direction of) const;

  const Probe& probe_;
  Weights moves_;
  double first_step_ = 0;
  double least_step_ = 0;
  double reach_ = INFINITY;
  double nearest_zero_ = INFINITY;
  double scale_ = 0;
  std::map<double, Rung> rungs_;
  const Rung* first_ = nullptr;
  int lowest_ = 0;
  int highest_ = 0;
  bool has_thrown_ = false;
  Rung half_;
};

}  // namespace tapegrad
