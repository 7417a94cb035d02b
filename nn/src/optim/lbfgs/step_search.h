#pragma once

#include <tapegrad/optim/lbfgs.h>

#include <optional>

namespace tapegrad::detail {

/// The loss at some step along a line, and its derivative with respect to the step.
struct LineSample {
  double step;
  double loss;
  double slope;
};

/// Looks for a step that meets the strong Wolfe conditions, by growing a bracket and then shrinking
/// it. See Nocedal and Wright, Numerical Optimization, section 3.5. The caller samples each step
/// that `next` gives, and reports what it found.
class StepSearch {
 public:
  struct Resolution {
    /// Steps that differ by this much are as good as equal.
    double step;
    /// The rounding error of the loss.
    double loss;
  };

  /// `start` is at step 0, and has a negative slope.
  StepSearch(optim::LineSearch kind, const LineSample& start, double first_step,
             const Resolution& resolution)
      : kind_(kind), start_(start), resolution_(resolution), best_(start), next_(first_step) {}

  /// Empty once the best step is good enough, or no better one can be found.
  std::optional<double> next() const { return next_; }

  /// Returns whether this is the best step so far. A loss or slope that is not finite never is.
  bool report(const LineSample& sample);

 private:
  bool improves(const LineSample& sample) const;
  std::optional<double> step_within_bracket(const LineSample& bound) const;

  optim::LineSearch kind_;
  LineSample start_;
  Resolution resolution_;
  LineSample best_;
  /// Once there is one, a good step lies between this and the best.
  std::optional<LineSample> bound_;
  std::optional<double> next_;
  int trials_ = 0;
};

}  // namespace tapegrad::detail
