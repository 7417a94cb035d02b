#include <tapegrad/random.h>

#include <algorithm>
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

void check_row(std::span<const double> weights, int64_t row, int64_t needed) {
  int64_t positive = 0;
  for (const double weight : weights) {
    if (!std::isfinite(weight) || weight < 0) {
      fail<ValueError>("row ", row, " has weight ", weight,
                       "; weights must be finite and not negative");
    }
    positive += weight > 0 ? 1 : 0;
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
  const double largest = *std::max_element(weights.begin(), weights.end());
  double total = 0;
  for (double& weight : weights) weight = total += weight / largest;
  for (int64_t& pick : out) {
    pick = std::upper_bound(weights.begin(), weights.end(), *uniform++ * total) - weights.begin();
  }
}

/// The exponential race: each index draws a time from Exp(weight), and the smallest times are
/// picked.
void sample_without_replacement(std::span<double> weights, const double* uniform, int64_t* order,
                                std::span<int64_t> out) {
  const std::span<double> log_times = weights;
  for (size_t i = 0; i < weights.size(); ++i) {
    log_times[i] =
        weights[i] > 0 ? std::log(-std::log1p(-uniform[i])) - std::log(weights[i]) : HUGE_VAL;
  }
  std::iota(order, order + weights.size(), 0);
  std::partial_sort_copy(order, order + weights.size(), out.begin(), out.end(),
                         [&](int64_t a, int64_t b) { return log_times[a] < log_times[b]; });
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
  for (int64_t row = 0; row < rows; ++row) check_row(weights_of(row), row, distinct ? count : 1);

  Tensor out =
      allocate(with_axis_removed(weights.shape(), weights.ndim() - 1) + Shape{count}, DType::Int64);
  auto* picks = elements<int64_t>(out);
  const int64_t draws = distinct ? choices : count;
  const Scratch<double> uniform(rows * draws);
  const Scratch<int64_t> order(distinct ? rows * choices : 1);
  kernels::draw_uniform(next_stream(generator), uniform.data(), rows * draws);
  split_work(rows, static_cast<double>(2 * choices + 30 * draws), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const std::span to(picks + row * count, static_cast<size_t>(count));
      if (distinct) {
        sample_without_replacement(weights_of(row), uniform.data() + row * draws,
                                   &order[row * choices], to);
      } else {
        sample_with_replacement(weights_of(row), uniform.data() + row * draws, to);
      }
    }
  });
  return out;
}

Tensor multinomial(const Tensor& weights, int64_t count, Generator& generator) {
  return multinomial(weights, count, {}, generator);
}

}  // namespace tapegrad
