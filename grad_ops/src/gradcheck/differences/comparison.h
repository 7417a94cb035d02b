#pragma once

#include <algorithm>
#include <optional>

#include "grad_ops/src/gradcheck/differences/line.h"
#include "tensor/src/loops/function_ref.h"

namespace tapegrad {

/// Backward's slope along a line, of one output or a weighted sum of some.
struct Comparison {
  Direction of;
  double analytic = 0;
  /// For a projection: the root of the sum of the squares of its slope's terms.
  double typical = 0;
  /// The largest slopes, by backward, between this input tensor and this output tensor; and among
  /// those along this line.
  double largest = 0;
  double largest_on_line = 0;
  /// The most that one input contributes, by its slope times its scale: to this output, and to any.
  double largest_term = 0;
  double largest_term_of_all = 0;
  /// Holds a projection to the precision that differences have, so that one element shows in it.
  bool is_strict = false;

  double rtol(const Allowances& allowed) const {
    return is_strict ? std::min(allowed.rtol, allowed.faint_share / 16) : allowed.rtol;
  }
  /// The largest slope that shares this one's input or output.
  double largest_beside(const Line& line) const {
    return std::max(largest_on_line, largest_term / line.scale());
  }
  /// What `rtol` is a share of, given the slope by differences.
  double size_with(double slope) const { return typical > 0 ? typical : std::abs(slope); }
};

struct Judgement {
  GradcheckVerdict verdict = GradcheckVerdict::Passed;
  double numerical = 0;
  double left_slope = 0;
  double right_slope = 0;
  double tolerance = 0;
  /// The line's step at which the differences were best.
  double step = 0;
  /// Why it is Inconclusive, and what to try.
  const char* doubt = "";
  /// It passed, but a sizeable error in this slope would have passed too.
  bool is_blind = false;

  explicit operator bool() const { return verdict == GradcheckVerdict::Passed; }

  Judgement as(GradcheckVerdict other) const {
    Judgement copy = *this;
    copy.verdict = other;
    return copy;
  }
  Judgement in_doubt(const char* why) const {
    Judgement copy = as(GradcheckVerdict::Inconclusive);
    copy.doubt = why;
    return copy;
  }
};

/// How much backward's own rounding moves a comparison's analytic slope. It may be costly.
using BackwardNoise = FunctionRef<double(const Comparison&)>;

/// With no verdict yet.
inline Judgement differences_of(const StepSample& sample) {
  return {.numerical = sample.central_slope(),
          .left_slope = 0 - sample.before / sample.step,
          .right_slope = sample.after / sample.step,
          .step = sample.step};
}

/// By one step and the options' tolerances alone.
Judgement judge_at_fixed_step(Line& line, const Comparison& comparison);

/// For one output: a short cut for the zeros that make up most Jacobians, which pass.
bool is_plain_zero(const Line& line, const Comparison& comparison);

/// Nothing if the first step cannot settle it, as it does in an ordinary check.
std::optional<Judgement> judge_first_step(Line& line, const Comparison& comparison);

/// When larger steps tell nothing: a pass, if the first agrees as far as its rounding allows, and
/// far better than a doubled slope would.
std::optional<Judgement> rough_pass(const Line& line, const Comparison& comparison);

/// Whether both slopes are so small that only a long step could show them.
bool is_quiet(const Line& line, const Comparison& comparison);
/// That step, and whether the values there are still those at the point.
double long_step(const Line& line, const Comparison& comparison);
bool stays_put(const Probe& probe, const Comparison& comparison, const Reals& values);
/// The verdict if they are.
Judgement quiet_pass(const Probe& probe, const Comparison& comparison, double step);

/// Takes more steps along the line until each comparison is settled. Once the gradient is known to
/// be wrong, further accusations need less care.
PoolVector<Judgement> judge_by_search(Line& line, std::span<const Comparison> comparisons,
                                      BackwardNoise backward_noise, bool is_known_wrong = false);

/// By the first step if it can, and else by a search.
Judgement judge(Line& line, const Comparison& comparison, BackwardNoise backward_noise);

}  // namespace tapegrad
