#include <tapegrad/softmax.h>

#include <array>
#include <cmath>

#include "tests/ops/reductions/plain_reduce.h"
#include "tests/ops/table/op_table.h"

namespace test {

template <>
inline constexpr auto kEnumNames<tg::Reduction> = std::array{"mean", "sum", "none"};

namespace {

Array plain_log_softmax(Array x, int64_t axis) {
  x.dtype = as_floating(x.dtype);
  const Array shifts = plain_reduce(x, {axis}, true, x.dtype, shift_of);
  const Array logs = plain_reduce(x, {axis}, true, x.dtype, [](const Line& line) {
    // No share of an infinite sum has a value.
    const Value log_sum = shifted_log_sum(line);
    return std::isfinite(log_sum.real()) ? log_sum : Value(NAN);
  });
  for (const Position& at : positions(x.shape)) {
    x.at(at) = x.real(at) - shifts.broadcast_at(at).real() - logs.broadcast_at(at).real();
  }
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
    if (target != 0) losses.at(sample) -= weight * target * logs.real(at);
    divisor += at[axis] == label ? weight : 0;
  }
  if (options.reduction == tg::Reduction::None) return losses;
  Array out({}, logs.dtype);
  out.values[0] =
      total(losses.values).real() / (options.reduction == tg::Reduction::Mean ? divisor : 1);
  return out;
}

Row& cross_entropy_row(const tg::CrossEntropyOptions& options) {
  const auto how = OPTION(reduction, options.reduction) +
                   OPTION(ignore_index, options.ignore_index) +
                   OPTION(label_smoothing, options.label_smoothing);
  return op(OP(cross_entropy, in[0], in[1], how + OPTION(weight, if_given(in, 2))),
            [=](const Arrays& in) { return plain_cross_entropy(in, options); })
      .dtypes(kFloats)
      .excused({"no wider type", kHuge, Excuse::Covers::Anything, only(DType::Float64)})
      .sample({numbers({5, 3}), indices_of({5}, {0, 1, 2, 2, 1})})
      .sample({numbers({5, 3}), indices_of({5}, {2, 1, 0, 0, 1}), numbers({3}, 0.5, 2)})
      .sample({numbers({2, 3, 2}), indices_of({2, 2}, {0, 1, 2, 2})})
      .sample({numbers({19}), indices_of({}, {17})})
      .sample({numbers({0, 3}), indices({0}, 0, 3)});
}

Row& probabilities_row(tg::Reduction reduction, double smoothing) {
  const auto reference = [=](const Arrays& in) {
    const int64_t axis = in[0].ndim() > 1 ? 1 : 0;
    const auto classes = static_cast<double>(in[0].shape[axis]);
    const double divisor =
        reduction == tg::Reduction::Mean ? static_cast<double>(in[0].numel()) / classes : 1;
    Array terms = plain_log_softmax(in[0], axis);
    for (const Position& at : positions(terms.shape)) {
      const long double share = in[1].real(at) * (1.0L - smoothing) + smoothing / classes;
      const long double factor = share * (in.size() > 2 ? in[2].real({at[axis]}) : 1);
      terms.at(at) = factor == 0 ? 0 : static_cast<double>(-factor * terms.real(at) / divisor);
    }
    if (reduction == tg::Reduction::None)
      return plain_reduce(terms, {axis}, false, terms.dtype,
                          [](const Line& line) { return total(line); });
    Array out({}, terms.dtype);
    out.values[0] = divisor == 0 ? NAN : total(terms.values).real();
    return out;
  };
  const auto how = OPTION(reduction, reduction) + OPTION(label_smoothing, smoothing);
  return op(OP(cross_entropy, in[0], in[1], how + OPTION(weight, if_given(in, 2))), reference)
      .dtypes(kFloats)
      .excused({"no wider type", kHuge | kMixed, Excuse::Covers::Anything, only(DType::Float64)})
      .excused({"cancelling terms", kEqual | kTiny | kMixed, Excuse::Covers::Gradients})
      .sample({numbers({4, 3}), numbers({4, 3}, 0, 1)})
      .sample({numbers({2, 3, 2}), numbers({2, 3, 2}, 0, 1), numbers({3}, 0.5, 2)})
      .sample({numbers({19}), numbers({19}, 0, 1)})
      .sample({numbers({0, 3}), numbers({0, 3})});
}

}  // namespace

OP_ROWS(softmax) {
  for (const int64_t axis : {-1, -2}) {
    const auto logs = [=](const Arrays& in) { return plain_log_softmax(in[0], axis); };
    const auto shares = [=](const Arrays& in) {
      Array out = logs(in);
      for (Value& x : out.values) x = std::exp(x.real());
      return out;
    };
    for (Row* row :
         {&op(OP(softmax, in[0], axis), shares), &op(OP(log_softmax, in[0], axis), logs)}) {
      for (const Shape& shape : {Shape{2, 3}, Shape{0, 19}, Shape{70, 2, 2}, Shape{2, 3, 19}}) {
        row->sample({numbers(shape)});
      }
      row->dtypes(kReals).large({numbers({2, 139, 301})}).timed(BY_ROWS(numbers({n, 500})));
      if (axis == -1) row->sample({numbers({})}).timed(BY_ROWS(numbers({50 * n, 10})));
    }
  }
  cross_entropy_row({})
      .large({numbers({1201, 67}), indices({1201}, 0, 67)})
      .timed(BY_ROWS(numbers({n / 2, 1000}), indices({n / 2}, 0, 1000)))
      .timed(BY_ROWS(numbers({50 * n, 10}), indices({50 * n}, 0, 10)))
      .timed(BY_ROWS(numbers({n / 100, 21, 48, 48}), indices({n / 100, 48, 48}, 0, 21)))
      .refuses<tg::IndexError>({numbers({2, 3}), indices_of({2}, {0, 3})}, "labels[1] is 3")
      .refuses<tg::ShapeError>({numbers({2, 3}), indices({3}, 0, 3)}, "[3]")
      .refuses<tg::ShapeError>({numbers({2, 3}), indices({2}, 0, 3), numbers({2})}, "weight")
      .refuses<tg::DTypeError>({numbers({2, 3}), numbers({2})}, "labels are Float32");
  cross_entropy_row({.reduction = tg::Reduction::None, .ignore_index = 1});
  cross_entropy_row({.reduction = tg::Reduction::Sum, .label_smoothing = 0.25});
  cross_entropy_row({.ignore_index = 1, .label_smoothing = 0.25});
  const Sample pair(2, numbers({2, 3}));
  probabilities_row(tg::Reduction::Mean, 0)
      .large({numbers({1201, 67}), numbers({1201, 67}, 0, 1)})
      .timed(BY_ROWS(numbers({n / 2, 1000}), numbers({n / 2, 1000}, 0, 0.002)))
      .refuses<tg::ValueError>(pair, CALL(tg::cross_entropy(in[0], in[1], {.ignore_index = 0})),
                               "ignore_index is 0")
      .refuses<tg::ValueError>(
          pair, CALL(tg::cross_entropy(in[0], in[1], {tg::Reduction::BatchMean})), "BatchMean");
  probabilities_row(tg::Reduction::None, 0.25)
      .timed(BY_ROWS(numbers({50 * n, 10}), numbers({50 * n, 10}, 0, 0.2)));
  probabilities_row(tg::Reduction::Sum, 0.25);
}

}  // namespace test
