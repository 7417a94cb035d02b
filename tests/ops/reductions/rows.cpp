#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/ops/table/op_table.h"

namespace test {
namespace {

using Line = std::vector<Value>;
using Fold = std::function<Value(const Line&)>;
using AxisList = std::vector<int64_t>;

/// Folds the elements that differ only along `axes`, taken in row-major order.
Array plain_reduce(const Array& x, const AxisList& axes, bool keepdim, DType dtype,
                   const Fold& fold) {
  Shape kept = x.shape;
  Shape dropped;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    const auto is_named = [&](int64_t named) { return from_end(named, x.ndim()) == axis; };
    if (std::any_of(axes.begin(), axes.end(), is_named)) {
      kept[axis] = 1;
    } else {
      dropped.push_back(kept[axis]);
    }
  }
  std::vector<Line> lines(kept.numel());
  for (const Position& at : positions(x.shape)) {
    Position place = at;
    for (int64_t axis = 0; axis < x.ndim(); ++axis) place[axis] %= kept[axis];
    lines[offset_in(kept, place)].push_back(x.at(at));
  }
  Array out(keepdim ? kept : dropped, dtype);
  std::transform(lines.begin(), lines.end(), out.values.begin(), fold);
  return out;
}

Value total(const Line& line) { return std::accumulate(line.begin(), line.end(), Value()); }

template <class Term>
Value total(Line line, Term term) {
  for (Value& x : line) x = term(x);
  return total(line);
}

double length(const Line& line) { return static_cast<double>(line.size()); }

double place_of_extreme(const Line& line, double sign) {
  const auto is_less = [=](Value a, Value b) { return sign * a.real() < sign * b.real(); };
  return static_cast<double>(std::max_element(line.begin(), line.end(), is_less) - line.begin());
}

Value extreme(const Line& line, double sign) {
  return line.at(static_cast<size_t>(place_of_extreme(line, sign)));
}

double variance(const Line& line, double ddof) {
  const Value mean = total(line) / length(line);
  return total(line, [&](Value x) { return std::norm(x - mean); }).real() /
         std::max(length(line) - ddof, 0.0);
}

DType as_position(DType /*dtype*/) { return DType::Int64; }
DType as_magnitude(DType dtype) { return as_real(as_floating(dtype)); }

struct Reducer {
  const char* name;
  std::function<Tensor(const Tensor&, const tg::Axes&, bool)> call;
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
    return op(reducer.name, CALL(reducer.call(in[0], axes, keepdim)),
              [=](const Arrays& in) {
                return plain_reduce(in[0], axes, keepdim, reducer.result(in[0].dtype),
                                    reducer.fold);
              })
        .dtypes(reducer.dtypes);
  };
  const auto large = [&](const Shape& shape) {
    return Sample{numbers(shape, reducer.low, reducer.high)};
  };
  const auto small = [](const Shape& shape) { return Sample{numbers(shape, -1.9, 1.9)}; };
  row({-1}, false)
      .sample(small({2, 3}))
      .sample(small({19}))
      .sample(small({0, 3}))
      .large(large({131, 601}));
  Row& down = row({0}, true).sample(small({3, 19})).large(large({2101, 37}));
  if (reducer.picks) {
    down.refuses<tg::ShapeError>(small({0, 3}), "axis 0");
  } else {
    down.sample(small({0, 3}));
  }
  row({2, 0}, false)
      .sample(small({2, 3, 2}))
      .refuses<tg::ShapeError>(small({2, 3}), "axis 2")
      .refuses<tg::ShapeError>(small({2, 3}), CALL(reducer.call(in[0], {1, -1}, false)), "1");
  row({0, 1}, false).sample(small({3, 4})).large(large({263, 301}));
}

void add_fold_rows() {
  const auto multiply = [](const Line& line) {
    return std::accumulate(line.begin(), line.end(), Value(1), std::multiplies());
  };
  const auto nonzero = [](const Line& line) {
    return total(line, [](Value x) { return x != 0.0; }).real();
  };
  const std::vector<Reducer> reducers = {
      {"sum", tg::sum, as_summed, [](const Line& x) { return total(x); }},
      {"mean", tg::mean, as_floating, [](const Line& x) { return total(x) / length(x); }},
      {"prod", tg::prod, as_summed, multiply, kAllDTypes, false, 0.998, 1.002},
      {"max", tg::max, as_same, [](const Line& x) { return extreme(x, 1); }, kReals, true},
      {"min", tg::min, as_same, [](const Line& x) { return extreme(x, -1); }, kReals, true},
      {"argmax", tg::argmax, as_position, [](const Line& x) { return place_of_extreme(x, 1); },
       kReals, true},
      {"argmin", tg::argmin, as_position, [](const Line& x) { return place_of_extreme(x, -1); },
       kReals, true},
      {"all", tg::all, as_bool, [=](const Line& x) { return nonzero(x) == length(x); }},
      {"any", tg::any, as_bool, [=](const Line& x) { return nonzero(x) > 0; }}};
  for (const Reducer& reducer : reducers) add_rows_of(reducer);

  op("sum", CALL(tg::sum(in[0], AxisList())),
     [](const Arrays& in) {
       return plain_reduce(in[0], {}, false, as_summed(in[0].dtype),
                           [](const Line& x) { return x.at(0); });
     })
      .sample({numbers({2, 3})})
      .sample({numbers({})});
}

/// The reductions that are made of other ops, so that one choice of axes will do.
void add_statistic_rows() {
  const auto row = [](const char* name, Call call, ResultDType result, const Fold& fold) -> Row& {
    return op(name, std::move(call),
              [=](const Arrays& in) {
                return plain_reduce(in[0], {0, -1}, true, result(in[0].dtype), fold);
              })
        .sample({numbers({2, 3, 2})})
        .sample({numbers({3, 0, 2})})
        .sample({numbers({0, 3, 2})})
        .large({numbers({31, 37, 67})});
  };
  row("logsumexp", CALL(tg::logsumexp(in[0], {0, -1}, true)), as_floating,
      [](const Line& x) { return std::log(total(x, [](Value v) { return std::exp(v); })); });
  row("var", CALL(tg::var(in[0], {0, -1}, {.keepdim = true})), as_magnitude, [](const Line& x) {
    return variance(x, 0);
  }).refuses<tg::ValueError>({numbers({3})}, CALL(tg::var(in[0], 0, {.ddof = -1})), "-1");
  row("stddev", CALL(tg::stddev(in[0], {0, -1}, {.ddof = 1, .keepdim = true})), as_magnitude,
      [](const Line& x) { return std::sqrt(variance(x, 1)); });
  for (const double ord : {1.0, 2.0, 3.0, HUGE_VAL}) {
    row("norm", CALL(tg::norm(in[0], {0, -1}, {.ord = ord, .keepdim = true})), as_magnitude,
        [=](const Line& line) {
          double size = 0;
          for (const Value x : line) {
            size =
                std::isinf(ord) ? std::max(size, std::abs(x)) : size + std::pow(std::abs(x), ord);
          }
          return std::isinf(ord) ? size : std::pow(size, 1 / ord);
        })
        .refuses<tg::ValueError>({numbers({3})}, CALL(tg::norm(in[0], 0, {.ord = 0})), "ord is 0");
  }
}

Array plain_log_softmax(Array x, int64_t axis) {
  x.dtype = as_floating(x.dtype);
  const Array sums = plain_reduce(x, {axis}, true, x.dtype, [](const Line& line) {
    return total(line, [](Value v) { return std::exp(v.real()); });
  });
  for (const Position& at : positions(x.shape)) x.at(at) -= std::log(sums.broadcast_at(at).real());
  return x;
}

Array plain_cross_entropy(const Arrays& in, const tg::CrossEntropyOptions& options) {
  const Array& labels = in[1];
  const int64_t axis = in[0].ndim() > 1 ? 1 : 0;
  const int64_t classes = in[0].shape[axis];
  const Array logs = plain_log_softmax(in[0], axis);
  Array losses(labels.shape, logs.dtype);
  double divisor = 0;
  for (const Position& at : positions(logs.shape)) {
    std::vector<int64_t> sample = at;
    sample.erase(sample.begin() + axis);
    const int64_t label = labels.integer(sample);
    if (label == options.ignore_index) continue;
    const double weight = in.size() > 2 ? in[2].real({at[axis]}) : 1;
    const double target = (at[axis] == label ? 1 - options.label_smoothing : 0) +
                          options.label_smoothing / static_cast<double>(classes);
    losses.at(sample) -= weight * target * logs.at(at);
    divisor += at[axis] == label ? weight : 0;
  }
  if (options.reduction == tg::Reduction::None) return losses;
  Array out({}, logs.dtype);
  out.values[0] =
      total(losses.values).real() / (options.reduction == tg::Reduction::Mean ? divisor : 1);
  return out;
}

Row& cross_entropy_row(const tg::CrossEntropyOptions& options) {
  const auto call = [=](const Tensors& in) {
    tg::CrossEntropyOptions weighted = options;
    weighted.weight = if_given(in, 2);
    return tg::cross_entropy(in[0], in[1], weighted);
  };
  return op("cross_entropy", call,
            [=](const Arrays& in) { return plain_cross_entropy(in, options); })
      .dtypes(kFloats)
      .sample({numbers({5, 3}), indices_of({5}, {0, 1, 2, 2, 1})})
      .sample({numbers({5, 3}), indices_of({5}, {2, 1, 0, 0, 1}), numbers({3}, 0.5, 2)})
      .sample({numbers({2, 3, 2}), indices_of({2, 2}, {0, 1, 2, 2})})
      .sample({numbers({19}), indices_of({}, {17})})
      .sample({numbers({0, 3}), indices({0}, 0, 3)});
}

}  // namespace

OP_ROWS(reductions) { add_fold_rows(); }

OP_ROWS(statistics) { add_statistic_rows(); }

OP_ROWS(softmax) {
  for (const int64_t axis : {-1, -2}) {
    const auto logs = [=](const Arrays& in) { return plain_log_softmax(in[0], axis); };
    const auto shares = [=](const Arrays& in) {
      Array out = logs(in);
      for (Value& x : out.values) x = std::exp(x.real());
      return out;
    };
    for (Row* row : {&op("softmax", CALL(tg::softmax(in[0], axis)), shares),
                     &op("log_softmax", CALL(tg::log_softmax(in[0], axis)), logs)}) {
      for (const Shape& shape : {Shape{2, 3}, Shape{0, 19}, Shape{70, 2, 2}, Shape{2, 3, 19}}) {
        row->sample({numbers(shape)});
      }
      row->dtypes(kReals).large({numbers({2, 139, 301})});
      if (axis == -1) row->sample({numbers({})});
    }
  }
  cross_entropy_row({})
      .large({numbers({1201, 67}), indices({1201}, 0, 67)})
      .refuses<tg::IndexError>({numbers({2, 3}), indices_of({2}, {0, 3})}, "labels[1] is 3")
      .refuses<tg::ShapeError>({numbers({2, 3}), indices({3}, 0, 3)}, "[3]")
      .refuses<tg::ShapeError>({numbers({2, 3}), indices({2}, 0, 3), numbers({2})}, "weight")
      .refuses<tg::DTypeError>({numbers({2, 3}), numbers({2})}, "labels are Float32");
  cross_entropy_row({.reduction = tg::Reduction::None, .ignore_index = 1});
  cross_entropy_row({.reduction = tg::Reduction::Sum, .label_smoothing = 0.25});
  cross_entropy_row({.ignore_index = 1, .label_smoothing = 0.25});
}

}  // namespace test
