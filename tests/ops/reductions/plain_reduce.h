#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "tests/support/array.h"

namespace test {

using Line = std::vector<Value>;
using Fold = std::function<Value(const Line&)>;
using AxisList = std::vector<int64_t>;

/// Folds the elements that differ only along `axes`, taken in row-major order.
inline Array plain_reduce(const Array& x, const AxisList& axes, bool keepdim, DType dtype,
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

inline Value total(const Line& line) { return std::accumulate(line.begin(), line.end(), Value()); }

template <class Term>
Value total(Line line, Term term) {
  for (Value& x : line) x = term(x);
  return total(line);
}

/// The largest real part, or zero if that is not finite.
inline Value shift_of(const Line& line) {
  double largest = -HUGE_VAL;
  for (const Value x : line) largest = std::max(largest, x.real());
  return std::isfinite(largest) ? largest : 0;
}

/// `log(sum(exp(x - shift_of(line))))`, with a small result right too.
inline Value shifted_log_sum(const Line& line) {
  const Value shift = shift_of(line);
  double ones = 0;
  const Value rest = total(line, [&](Value x) {
    ones += x == shift ? 1 : 0;
    return x == shift ? 0 : std::exp(x - shift);
  });
  if (ones != 1 || !(std::abs(rest) < 0.5)) return std::log(ones + rest);
  return {std::log1p(2 * rest.real() + std::norm(rest)) / 2, std::arg(1.0 + rest)};
}

}  // namespace test
