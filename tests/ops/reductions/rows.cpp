#include <tapegrad/reductions.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/ops/reductions/plain_reduce.h"
#include "tests/ops/table/op_table.h"

namespace test {
namespace {

double length(const Line& line) { return static_cast<double>(line.size()); }

double place_of_extreme(const Line& line, double sign) {
  const auto nan = std::ranges::find_if(line, [](Value x) { return std::isnan(x.real()); });
  if (nan != line.end()) return static_cast<double>(nan - line.begin());
  const auto is_less = [=](Value a, Value b) { return sign * a.real() < sign * b.real(); };
  return static_cast<double>(std::max_element(line.begin(), line.end(), is_less) - line.begin());
}

Value extreme(const Line& line, double sign) {
  return line.at(static_cast<size_t>(place_of_extreme(line, sign)));
}

Value middle_of(Line line) {
  const auto is_nan = [](Value x) { return std::isnan(x.real()); };
  if (line.empty()) return {NAN, NAN};
  if (std::ranges::any_of(line, is_nan)) return NAN;
  std::ranges::sort(line, std::less(), [](Value x) { return std::pair(x.real(), x.imag()); });
  const Value above = line[line.size() / 2];
  return line.size() % 2 == 1 ? above : (line[line.size() / 2 - 1] + above) / 2.0;
}

double plain_norm(const Line& line, double ord) {
  if (ord == 0) return total(line, [](Value x) { return x != 0.0; }).real();
  double size = ord == -HUGE_VAL ? HUGE_VAL : 0;
  for (const Value x : line) {
    if (std::isnan(std::abs(x))) return std::abs(x);
    if (std::isinf(ord)) {
      size = ord > 0 ? std::max(size, std::abs(x)) : std::min(size, std::abs(x));
    } else {
      size += std::pow(std::abs(x), ord);
    }
  }
  return std::isinf(ord) ? size : std::pow(size, 1 / ord);
}

double variance(const Line& line, double ddof) {
  // Distances from the first element are exact where the mean is not.
  const Value mean = total(line, [&](Value x) { return x - line[0]; }) / length(line);
  return total(line, [&](Value x) { return std::norm(x - line[0] - mean); }).real() /
         std::max(length(line) - ddof, 0.0);
}

DType as_position(DType /*dtype*/) { return DType::Int64; }
DType as_magnitude(DType dtype) { return as_real(as_floating(dtype)); }

/// The call of a reduction, given its axes and `keepdim`.
#define REDUCTION(name) \
  [](const Axes& axes, bool keepdim) { return OP(name, in[0], axes, keepdim); }

struct Reducer {
  OpCall (*call)(const Axes&, bool);
  ResultDType result;
  Fold fold;
  DTypes dtypes = kAllDTypes;
  /// It picks an element, so it needs one.
  bool picks = false;
  /// Of the large samples.
  double low = -3;
  double high = 3;
};

void add_rows_of(const Reducer& reducer) {
  const auto row = [&](const AxisList& axes, bool keepdim) -> Row& {
    return op(reducer.call(axes, keepdim),
              [=](const Arrays& in) {
                return plain_reduce(in[0], axes, keepdim, reducer.result(in[0].dtype),
                                    reducer.fold);
              })
        .dtypes(reducer.dtypes);
  };
  const auto large = [&](const Shape& shape) {
    return Sample{numbers(shape, reducer.low, reducer.high)};
  };
  const auto timed = BY_ROWS(numbers({n, 500}, reducer.low, reducer.high));
  const auto small = [](const Shape& shape) { return Sample{numbers(shape, -1.9, 1.9)}; };
  row({-1}, false)
      .sample(small({2, 3}))
      .sample(small({19}))
      .sample(small({0, 3}))
      .large(large({131, 601}))
      .timed(timed);
  Row& down = row({0}, true).sample(small({3, 19})).large(large({2101, 37})).timed(timed);
  if (reducer.picks) {
    down.refuses<tg::ShapeError>(small({0, 3}), "axis 0");
  } else {
    down.sample(small({0, 3}));
  }
  row({2, 0}, false)
      .sample(small({2, 3, 2}))
      .refuses<tg::ShapeError>(small({2, 3}), "axis 2")
      .refuses<tg::ShapeError>(small({2, 3}), reducer.call({1, -1}, false).run, "1");
  row({0, 1}, false).sample(small({3, 4})).large(large({263, 301})).timed(timed);
}

void add_fold_rows() {
  const auto multiply = [](const Line& line) {
    return std::accumulate(line.begin(), line.end(), Value(1), std::multiplies());
  };
  const auto nonzero = [](const Line& line) {
    return total(line, [](Value x) { return x != 0.0; }).real();
  };
  const std::vector<Reducer> reducers = {
      {REDUCTION(sum), as_summed, [](const Line& x) { return total(x); }},
      {REDUCTION(mean), as_floating, [](const Line& x) { return total(x) / length(x); }},
      {REDUCTION(prod), as_summed, multiply, kAllDTypes, false, 0.998, 1.002},
      {REDUCTION(max), as_same, [](const Line& x) { return extreme(x, 1); }, kReals, true},
      {REDUCTION(min), as_same, [](const Line& x) { return extreme(x, -1); }, kReals, true},
      {REDUCTION(argmax), as_position, [](const Line& x) { return place_of_extreme(x, 1); }, kReals,
       true},
      {REDUCTION(argmin), as_position, [](const Line& x) { return place_of_extreme(x, -1); },
       kReals, true},
      {REDUCTION(median), as_floating, middle_of},
      {REDUCTION(count_nonzero), as_position, nonzero},
      {REDUCTION(all), as_bool, [=](const Line& x) { return nonzero(x) == length(x); }},
      {REDUCTION(any), as_bool, [=](const Line& x) { return nonzero(x) > 0; }}};
  for (const Reducer& reducer : reducers) add_rows_of(reducer);

  op(OP(sum, in[0], AxisList()),
     [](const Arrays& in) {
       return plain_reduce(in[0], {}, false, as_summed(in[0].dtype),
                           [](const Line& x) { return x.at(0); });
     })
      .sample({numbers({2, 3})})
      .sample({numbers({})});
}

/// The reductions that are made of other ops, so that one choice of axes will do.
void add_statistic_rows() {
  const auto row = [](OpCall call, ResultDType result, const Fold& fold) -> Row& {
    return op(std::move(call),
              [=](const Arrays& in) {
                return plain_reduce(in[0], {0, -1}, true, result(in[0].dtype), fold);
              })
        .sample({numbers({2, 3, 2})})
        .sample({numbers({3, 0, 2})})
        .sample({numbers({0, 3, 2})})
        .large({numbers({31, 37, 67})})
        .timed(BY_ROWS(numbers({n / 20, 20, 500})));
  };
  row(OP(logsumexp, in[0], Axes{0, -1}, true), as_floating,
      [](const Line& x) { return shift_of(x) + shifted_log_sum(x); });
  row(OP(var, in[0], Axes{0, -1}, OPTION(keepdim, true)), as_magnitude, [](const Line& x) {
    return variance(x, 0);
  }).refuses<tg::ValueError>({numbers({3})}, CALL(tg::var(in[0], 0, {.ddof = -1})), "-1");
  row(OP(stddev, in[0], Axes{0, -1}, OPTION(ddof, 1) + OPTION(keepdim, true)), as_magnitude,
      [](const Line& x) { return std::sqrt(variance(x, 1)); });
  for (const double ord : {1.0, 2.0, 3.0, HUGE_VAL, 0.0, -1.5, -HUGE_VAL}) {
    row(OP(norm, in[0], Axes{0, -1}, OPTION(ord, ord) + OPTION(keepdim, true)), as_magnitude,
        [=](const Line& line) { return plain_norm(line, ord); })
        .refuses<tg::ValueError>({numbers({3})}, CALL(tg::norm(in[0], 0, {.ord = NAN})), "ord is");
  }
}

}  // namespace

OP_ROWS(reductions) {
  add_fold_rows();
  add_statistic_rows();
}

}  // namespace test
