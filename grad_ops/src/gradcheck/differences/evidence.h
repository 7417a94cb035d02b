#pragma once

#include "grad_ops/src/gradcheck/differences/comparison.h"

namespace tapegrad {

/// All that a line's steps so far say of one comparison.
class Evidence {
 public:
  struct Kink {
    double left, right;
    /// Infinite at a jump.
    double gap;
  };

  Evidence(const Line& line, const Comparison& comparison);

  bool wants_smaller_steps() const { return is_rough(samples_); }
  bool wants_larger_steps() const;
  bool has_estimate() const { return std::isfinite(central_.fine.error); }

  /// A pass that no further step would overturn.
  std::optional<Judgement> early_pass() const;

  std::optional<Kink> kink() const;

  /// Once no more steps are to be had.
  Judgement verdict(BackwardNoise backward_noise) const;

  /// Differences give the mean slope over their step. So they cannot refute a backward that itself
  /// says that the slope varies as much within that step. This takes a few backward passes.
  bool is_too_wavy(const Judgement& accusation) const;

 private:
  /// The noise, as a share of the function's size.
  double grain_of(const SlopeEstimate& estimate) const;
  bool is_precise(const SlopeEstimate& estimate) const;
  const SlopeEstimate& likelier(const SlopeReading& reading) const;
  const SlopeEstimate* noisiest_rounding(const SlopeReading& reading) const;
  SlopeReading best_reading() const;
  bool jumps() const;
  Judgement at_kink(const Kink& kink) const;
  Judgement on_staircase(const SlopeReading& reading, double backward_noise) const;

  const Line& line_;
  const Comparison& comparison_;
  PoolVector<StepSample> samples_;
  SlopeReading central_;
};

}  // namespace tapegrad
