#include <tapegrad/sorting.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "tests/ops/table/op_table.h"

namespace test {
namespace {

/// The values and positions of the first `count`, or of all if that is negative.
Arrays plain_sort(const Array& x, int64_t axis, bool descending, int64_t count = -1) {
  if (x.ndim() == 0) return {x, Array({}, DType::Int64)};
  Shape shape = x.shape;
  if (count >= 0) shape[axis] = count;
  Arrays out{Array(shape, x.dtype), Array(shape, DType::Int64)};
  for (Position at : positions(shape)) {
    if (at[axis] != 0) continue;
    std::vector<std::tuple<double, double, double, int64_t>> line;
    const double sign = descending ? -1 : 1;
    for (; at[axis] < x.shape[axis]; ++at[axis]) {
      // NaN counts as largest.
      const bool is_nan = std::isnan(x.at(at).real());
      const Value key = is_nan ? Value(0, x.at(at).imag()) : x.at(at);
      line.emplace_back(is_nan ? sign : 0, sign * key.real(), sign * key.imag(), at[axis]);
    }
    std::sort(line.begin(), line.end());
    for (at[axis] = 0; at[axis] < shape[axis]; ++at[axis]) {
      Position from = at;
      from[axis] = std::get<int64_t>(line[at[axis]]);
      out[0].at(at) = x.at(from);
      out[1].at(at) = static_cast<double>(from[axis]);
    }
  }
  return out;
}

}  // namespace

OP_ROWS(sorting) {
  for (const bool down : {false, true}) {
    const int64_t axis = down ? 0 : -1;
    op(OP(sort, in[0], axis, OPTION(descending, down)),
       [=](const Arrays& in) { return plain_sort(in[0], axis, down)[0]; })
        .sample({numbers({3, 4})})
        .sample({numbers({})})
        .sample({numbers({2, 0})})
        .large({numbers({40, 500})})
        .timed(BY_ROWS(numbers({n / 4, 500})))
        .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::sort(in[0], 1)), "axis 1");
    op(OP(argsort, in[0], axis, OPTION(descending, down)),
       [=](const Arrays& in) { return plain_sort(in[0], axis, down)[1]; })
        .no_gradient()
        .sample({numbers({5, 2, 4})})
        .sample({numbers({300})})
        .sample({numbers({0})})
        .large({numbers({40, 500})})
        .timed(BY_ROWS(numbers({n / 4, 500})));
    op(OP(topk, in[0], 2, axis, OPTION(largest, down)),
       [=](const Arrays& in) { return plain_sort(in[0], axis, down, 2); })
        .sample({numbers({3, 4})})
        .sample({numbers({40})})
        .sample({numbers({2, 0, 2})})
        .large({numbers({200, 200})})
        .timed(BY_ROWS(numbers({n, 500})))
        .refuses<tg::ShapeError>({numbers({1})}, "k is 2");
  }
}

}  // namespace test
