#include "nn/src/optim/lbfgs/descent.h"

#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "nn/src/optim/kernels/vectors.h"
#include "nn/src/optim/lbfgs/step_search.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"

namespace tapegrad::detail {
namespace {

/// NaN if any element is.
double largest_in(const Tensor& vector) {
  if (vector.numel() == 0) return 0;
  return norm(vector, Axes::all(), {.ord = std::numeric_limits<double>::infinity()}).item<double>();
}

/// `a * x + y`
Tensor multiple_plus(double a, const Tensor& x, const Tensor& y) {
  Tensor out = allocate(x.shape(), x.dtype());
  kernels::combine_vectors(out, a, x, 1, y);
  return out;
}

}  // namespace

Descent::Descent(const FlatParameters& parameters, Objective& objective, InverseHessian& estimate,
                 const optim::LBFGSOptions& options)
    : parameters_(parameters),
      objective_(objective),
      estimate_(estimate),
      options_(options),
      current_(objective.at_start()) {
  const auto loss = current_.loss.item<double>();
  const double steepest = largest_in(current_.gradient);
  if (!std::isfinite(loss) || !std::isfinite(steepest)) {
    fail<ValueError>("at the start the loss is ", loss, " and the largest gradient ", steepest,
                     "; start from parameters at which both are finite");
  }
}

void Descent::run() {
  if (options_.lr == 0) return;
  estimate_.convert(parameters_.length(), parameters_.dtype());
  const int64_t iterations = std::min(options_.max_iter, INT64_MAX / 2);
  const int64_t most_calls =
      options_.max_eval.value_or(iterations + std::max<int64_t>(iterations / 4, 1));
  // Were the first search cut short, each later step might repeat it and get no further.
  bool goes_on = iterate(INT64_MAX);
  for (int64_t i = 1; goes_on && i < iterations && objective_.calls() < most_calls; ++i) {
    goes_on = iterate(most_calls);
  }
}

bool Descent::iterate(int64_t most_calls) {
  if (largest_in(current_.gradient) <= options_.tolerance_grad) return false;
  const Tensor direction = choose_direction();
  const double slope = kernels::inner_product(current_.gradient, direction);
  Trial best = std::isfinite(slope) && slope < 0 ? search(direction, slope, most_calls) : Trial();
  if (best.largest_move == 0) {
    // The estimate may be at fault, so try the gradient itself.
    if (estimate_.is_empty() || objective_.calls() >= most_calls) return false;
    estimate_.clear();
    return true;
  }
  const Evaluation before = std::exchange(current_, std::move(best.point));
  const double rounding = epsilon_of(parameters_.dtype()) *
                          std::abs(kernels::inner_product(best.move, before.gradient));
  estimate_.add(best.move, multiple_plus(-1, before.gradient, current_.gradient), rounding);
  const double change = std::abs(current_.loss.item<double>() - before.loss.item<double>());
  return std::min(change, best.largest_move) >= options_.tolerance_change;
}

Tensor Descent::choose_direction() const {
  const Tensor& gradient = current_.gradient;
  if (estimate_.is_empty()) {
    // Nothing is known of the scale yet, so the elements move by at most 1 in all.
    const Tensor wide = gradient.to(DType::Float64);
    return gradient / -std::max(1.0, norm(wide, Axes::all(), {.ord = 1}).item<double>());
  }
  Tensor direction = estimate_.direction(gradient);
  parameters_.keep_only(direction, current_.gradients);
  return direction;
}

Descent::Trial Descent::search(const Tensor& direction, double slope, int64_t most_calls) {
  constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();
  const auto loss = current_.loss.item<double>();
  StepSearch steps(options_.line_search_fn, {0, loss, slope}, options_.lr,
                   {.step = options_.tolerance_change / largest_in(direction),
                    .loss = epsilon_of(current_.loss.dtype()) * std::abs(loss)});
  Trial best = {current_, {}};
  try {
    for (auto step = steps.next(); step && objective_.calls() < most_calls; step = steps.next()) {
      Trial trial = try_step(direction, *step);
      LineSample sample = {*step, kUnknown, kUnknown};
      if (trial.point.loss.defined()) {
        sample.loss = trial.point.loss.item<double>();
        // Any element that is not finite spoils this too.
        sample.slope = kernels::inner_product(trial.point.gradient, direction);
      }
      if (steps.report(sample)) best = std::move(trial);
    }
    objective_.return_to(best.point, current_);
  } catch (...) {
    objective_.return_to(current_, current_);
    throw;
  }
  return best;
}

Descent::Trial Descent::try_step(const Tensor& direction, double step) {
  Tensor position = multiple_plus(step, direction, current_.position);
  parameters_.round(position);
  Tensor move = multiple_plus(-1, current_.position, position);
  double largest = largest_in(move);
  if (!std::isfinite(largest)) {
    // An element that was infinite all along, as in a mask, has not moved.
    move = where(isfinite(current_.position), move, 0);
    largest = largest_in(move);
  }
  if (!std::isfinite(largest)) return {};
  if (largest == 0) return {current_, {}};
  return {objective_.at(std::move(position), current_), std::move(move), largest};
}

}  // namespace tapegrad::detail
