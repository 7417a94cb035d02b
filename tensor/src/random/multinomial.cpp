#include <tapegrad/random.h>

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <span>

#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/random/philox.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

bool is_valid_weight(double weight) { return weight >= 0 && weight <= DBL_MAX; }

/// How many weights are positive, or -1 if one is not valid.
int64_t count_positive(std::span<const double> weights) {
  int64_t positive = 0;
  for (const double weight : weights) {
    if (!is_valid_weight(weight)) return -1;
    positive += static_cast<int64_t>(weight > 0);
  }
  return positive;
}

void check_row(std::span<const double> weights, int64_t row, int64_t needed) {
  const int64_t positive = count_positive(weights);
  if (positive < 0) {
    fail<ValueError>("row ", row, " has weight ",
                     *std::ranges::find_if_not(weights, is_valid_weight),
                     "; weights must be finite and not negative");
  }
  if (positive < needed) {
    fail<ValueError>("row ", row, " has ", positive, " positive weights; it needs ", needed,
                     needed > 1 ? ", or {.replacement = true}" : "");
  }
}

/// Inverse-CDF sampling. Overwrites the weights with their cumulative sums.
void sample_with_replacement(std::span<double> weights, const double* uniform,
                             std::span<int64_t> out) {
  // Scaled, so that the total neither overflows nor is subnormal.
  const double largest = std::reduce(weights.begin(), weights.end(), 0.0,
                                     [](double a, double b) { return std::max(a, b); });
  double total = 0;
  for (double& weight : weights) weight = total += weight / largest;
  for (int64_t& pick : out) {
    // A binary search for the first sum above the target, with no branch to mispredict.
    const double target = *uniform++ * total;
    size_t below = 0;
    for (size_t size = weights.size(); size > 1; size -= size / 2) {
      below += size / 2 * static_cast<size_t>(weights[below + size / 2 - 1] <= target);
    }
    pick = static_cast<int64_t>(below);
  }
}

struct Runner {
  double log_time;
  int64_t index;

  bool operator<(const Runner& other) const { return log_time < other.log_time; }
  /// No less than the time, however that was rounded.
  double time_bound() const { return std::exp(log_time) * (1 + 1e-9) + DBL_MIN; }
};

/// The exponential race: each index draws a time from Exp(weight), and the `count` earliest are put
/// first in `runners`, which has room for twice as many. False if they may not be within
/// `deadline`.
bool run_race(std::span<const double> weights, const double* uniform, Runner* runners,
              int64_t count, double deadline) {
  int64_t entered = 0;
  double limit = deadline;
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    // A time is at least `uniform / weight`, which rules most out before any logarithm is taken.
    if (weights[i] == 0 || uniform[i] > limit * weights[i]) continue;
    runners[entered++] = {std::log(-std::log1p(-uniform[i])) - std::log(weights[i]), i};
    if (entered < 2 * count) continue;
    std::nth_element(runners, runners + count - 1, runners + entered);
    entered = count;
    limit = std::min(limit, runners[count - 1].time_bound());
  }
  if (entered < count) return false;
  std::nth_element(runners, runners + count - 1, runners + entered);
  return runners[count - 1].time_bound() <= deadline;
}

void sample_without_replacement(std::span<const double> weights, const double* uniform,
                                Runner* runners, std::span<int64_t> out) {
  const int64_t count = std::ssize(out);
  // Enough are home by then, unless a few weights make up most of the total.
  const double guess =
      (1.4 * static_cast<double>(count) + 8) / std::reduce(weights.begin(), weights.end());
  if (!run_race(weights, uniform, runners, count, guess)) {
    run_race(weights, uniform, runners, count, HUGE_VAL);
  }
  std::sort(runners, runners + count);
  for (int64_t i = 0; i < count; ++i) out[i] = runners[i].index;
}

}  // namespace

Tensor multinomial(const Tensor& weights, int64_t count, const MultinomialOptions& options,
                   Generator& generator) {
  const OpScope scope("multinomial", {weights});
  if (is_complex(weights.dtype())) {
    fail<DTypeError>("got ", weights.dtype(), " weights; they must be real");
  }
  if (weights.ndim() == 0 || weights.size(-1) == 0) {
    fail<ShapeError>("weights has shape ", weights.shape(), "; it needs a last axis to draw from");
  }
  if (count < 0) fail<ShapeError>("count is ", count, "; use 0 or more");
  const int64_t choices = weights.size(-1);
  const int64_t rows = weights.numel() / choices;
  const bool distinct = !options.replacement && count > 1;
  const Tensor table = kernels::copy_of(weights, DType::Float64);
  const auto weights_of = [&, first = elements<double>(table)](int64_t row) {
    return std::span(first + row * choices, static_cast<size_t>(choices));
  };
  const int64_t needed = distinct ? count : 1;
  std::atomic<bool> valid = true;
  split_work(rows, static_cast<double>(choices), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      if (count_positive(weights_of(row)) < needed) valid = false;
    }
  });
  for (int64_t row = 0; !valid && row < rows; ++row) check_row(weights_of(row), row, needed);

  Tensor out =
      allocate(with_axis_removed(weights.shape(), weights.ndim() - 1) + Shape{count}, DType::Int64);
  auto* picks = elements<int64_t>(out);
  const int64_t draws = distinct ? choices : count;
  const Tensor drawn = allocate({rows, draws}, DType::Float64);
  const double* uniform = elements<double>(drawn);
  const Scratch<Runner> runners(distinct ? 2 * out.numel() : 1);
  kernels::draw_uniform(next_stream(generator), drawn);
  split_work(rows, static_cast<double>(2 * choices + 30 * draws), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const std::span to(picks + row * count, static_cast<size_t>(count));
      if (distinct) {
        sample_without_replacement(weights_of(row), uniform + row * draws,
                                   &runners[2 * row * count], to);
      } else {
        sample_with_replacement(weights_of(row), uniform + row * draws, to);
      }
    }
  });
  return out;
}

Tensor multinomial(const Tensor& weights, int64_t count, Generator& generator) {
  return multinomial(weights, count, {}, generator);
}

}  // namespace tapegrad
