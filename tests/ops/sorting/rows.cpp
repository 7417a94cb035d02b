#include <tapegrad/sorting.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <tuple>

#include "tests/ops/table/op_table.h"

namespace test {

template <>
inline constexpr auto kEnumNames<tg::SearchSide> = std::array{"left", "right"};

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

/// Orders as a sort does.
std::array<double, 3> rank_of(Value x) {
  if (std::isnan(x.real())) return {1, 0, x.imag()};
  return {0, x.real(), x.imag()};
}

/// Of the rows of a matrix, or else of all elements.
Arrays plain_unique(const Array& x, bool of_rows) {
  const int64_t width = of_rows ? x.shape[1] : 1;
  const int64_t items = of_rows ? x.shape[0] : x.numel();
  std::map<std::vector<std::array<double, 3>>, std::vector<int64_t>> groups;
  for (int64_t i = 0; i < items; ++i) {
    std::vector<std::array<double, 3>> key(static_cast<size_t>(width));
    std::transform(x.values.begin() + i * width, x.values.begin() + (i + 1) * width, key.begin(),
                   rank_of);
    groups[key].push_back(i);
  }
  const Shape count{groups.size()};
  Arrays out{Array(of_rows ? Shape{count[0], width} : count, x.dtype), Array(count, DType::Int64),
             Array(of_rows ? Shape{items} : x.shape, DType::Int64), Array(count, DType::Int64)};
  for (int64_t group = 0; const auto& [key, members] : groups) {
    std::copy_n(x.values.begin() + members[0] * width, width,
                out[0].values.begin() + group * width);
    out[1].values[group] = static_cast<double>(members[0]);
    for (const int64_t i : members) out[2].values[i] = static_cast<double>(group);
    out[3].values[group++] = static_cast<double>(members.size());
  }
  return out;
}

/// For each of `values`, how many of the table's elements are in this relation to it.
template <class Relation>
Array count_related(const Array& table, const Array& values, Relation related) {
  Array out(values.shape, DType::Int64);
  for (int64_t i = 0; i < values.numel(); ++i) {
    for (const Value element : table.values)
      out.values[i] += related(element, values.values[i]) ? 1 : 0;
  }
  return out;
}

void add_searching_rows() {
  const auto sorted = [](int64_t length) {
    return numbers({length}).adjusted(
        [](Array& x) { std::ranges::sort(x.values, std::less(), rank_of); });
  };
  for (const bool flag : {false, true}) {
    const tg::SearchSide side = flag ? tg::SearchSide::Right : tg::SearchSide::Left;
    const Reference places = [=](const Arrays& in) {
      return count_related(in[0], in[1], [=](Value a, Value b) {
        return flag ? rank_of(a) <= rank_of(b) : rank_of(a) < rank_of(b);
      });
    };
    op(OP(searchsorted, in[0], in[1], OPTION(side, side)), places)
        .no_gradient()
        .sample({sorted(7), numbers({3, 4})})
        .sample({numbers_of({4}, {0, 1, 1, 2}), numbers_of({3}, {1, 0, 2})})
        .sample({sorted(1), numbers({})})
        .sample({sorted(0), numbers({2})})
        .large({sorted(9), numbers({10'000})})
        .timed(BY_ROWS(ascending(flag ? 30 : 5 * n), numbers({n, 100})))
        .refuses<tg::ShapeError>({numbers({2, 2}), numbers({2})}, "one axis");
    op(OP(searchsorted, in[0], in[1], OPTION(side, side) + OPTION(sorter, if_given(in, 2))), places)
        .no_gradient()
        .sample({sorted(2), numbers({2})})
        .sample({numbers_of({3}, {2, 0, 1}), numbers({4}), indices_of({3}, {1, 2, 0})})
        .refuses<tg::ShapeError>({sorted(2), numbers({2}), indices({3}, 0, 2)}, "sorter has shape")
        .refuses<tg::IndexError>({sorted(2), numbers({2}), indices_of({2}, {0, -1})}, "is -1")
        .refuses<tg::DTypeError>({sorted(2), numbers({2}), numbers({2})}, "integers");
    op(OP(isin, in[0], in[1], OPTION(invert, flag)),
       [=](const Arrays& in) {
         Array out = count_related(in[1], in[0], std::equal_to());
         for (Value& count : out.values) count = (count != 0.0) != flag ? 1 : 0;
         out.dtype = DType::Bool;
         return out;
       })
        .no_gradient()
        .sample({numbers({3, 4}), numbers({2, 2})})
        .sample({numbers_of({3}, {1, 0, 2}), numbers_of({3}, {2, 1, 2})})
        .sample({numbers_of({}, {1}), numbers_of({2}, {2, 1})})
        .sample({numbers({2}), numbers({0})})
        .large({numbers({10'000}), numbers({9})})
        .timed(BY_ROWS(indices({n, 100}, 0, 100'000), indices({flag ? 10 : 5 * n}, 0, 100'000)));
  }
}

void add_unique_rows() {
  // Marked as arranged, so that the test of extremes keeps them distinct, and the result's shape.
  const Input distinct = numbers({3, 2}).adjusted([](Array& /*x*/) {});
  const auto with_samples = [&](Row& row) -> Row& {
    return row.sample({distinct}).sample({indices({9, 2}, 0, 2)}).sample({numbers({0, 2})});
  };
  const auto with_all_samples = [&](Row& row) {
    with_samples(row)
        .sample({numbers({})})
        .large({numbers({10'000})})
        .timed(BY_ROWS(numbers({n, 100})))
        .timed(BY_ROWS(indices({n, 200}, 0, 1000)));
  };
  with_all_samples(
      op(OP(unique, in[0]), [](const Arrays& in) { return plain_unique(in[0], false)[0]; }));
  with_all_samples(op(OP(unique_all, in[0], OPTION(equal_nan, true)),
                      [](const Arrays& in) { return plain_unique(in[0], false); }));
  with_samples(op(OP(unique_all, in[0], OPTION(axis, 0)), [](const Arrays& in) {
    return plain_unique(in[0], true);
  })).refuses<tg::ShapeError>({numbers({})}, "axis 0");
}

}  // namespace

OP_ROWS(sorting) {
  add_searching_rows();
  add_unique_rows();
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
