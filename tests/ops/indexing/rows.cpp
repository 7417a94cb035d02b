#include <tapegrad/indexing.h>

#include <array>

#include "tests/ops/table/op_table.h"
#include "tests/support/plain_indexing.h"

namespace test {

template <>
inline constexpr auto kEnumNames<tg::TakeMode> = std::array{"raise", "wrap", "clip"};

namespace {

using tg::Reduce;

/// What an op addresses, given x's shape and its index or mask.
using Pick = std::function<Picks(const Shape& x, const Array& index)>;

Pick slices(int64_t axis) {
  return [=](const Shape& x, const Array& index) { return pick_rows(x, index, axis); };
}

Pick along(int64_t axis, bool broadcast) {
  return [=](const Shape& x, const Array& i) { return pick_along_axis(x, i, axis, broadcast); };
}

Input float_index(const Shape& shape) { return fixed(shape, {0}, DType::Float32); }

/// For the operands (x, index).
Row& read_row(OpCall call, const Pick& pick) {
  return op(std::move(call),
            [=](const Arrays& in) { return read(in[0], pick(in[0].shape, in[1])); });
}

/// For the operands (x, index, values), where the values broadcast to what is addressed.
Row& write_row(OpCall call, const Pick& pick, Combine combine = {}) {
  return op(std::move(call), [=](const Arrays& in) {
    const Picks picks = pick(in[0].shape, in[1]);
    return written(in[0], picks, read(in[2], pick_broadcast(in[2].shape, picks.shape)), combine);
  });
}

/// A write's row and its twin, from the arguments after x.
#define WRITE_ROW(name, pick, combine, ...)                       \
  write_row(OP(name, in[0], __VA_ARGS__), pick, Combine{combine}) \
      .in_place(OP(name##_, in[0], __VA_ARGS__))

void add_slice_reads() {
  for (const int64_t axis : {0, -1}) {
    Row& select = read_row(OP(index_select, in[0], in[1], axis), slices(axis));
    Row& gather = read_row(OP(gather, in[0], in[1], axis), slices(axis));
    for (Row* row : {&select, &gather}) {
      row->sample({numbers({3, 2, 3}), indices({5}, -3, 3)})
          .timed(BY_ROWS(numbers(axis == 0 ? Shape{n, 500} : Shape{500, n}), indices({n}, 0, n)))
          .sample({numbers({3}), indices({4}, -3, 3)})
          .sample({numbers({3, 3}), indices({0}, 0, 3)})
          .sample({numbers({3, 0, 3}), indices({2}, -3, 3)})
          .refuses<tg::IndexError>({numbers({5, 5}), indices_of({3}, {0, 1, 7})},
                                   "index[2] is 7, outside [-5, 5)")
          .refuses<tg::IndexError>({numbers({3, 0, 3}), indices_of({1}, {-4})}, "-4")
          .refuses<tg::DTypeError>({numbers({3}), float_index({1})}, "Int32 or Int64");
    }
    select.large({numbers({300, 300}), indices({450}, -300, 300)})
        .refuses<tg::ShapeError>({numbers({3}), indices({2, 2}, 0, 3)}, "[2, 2]")
        .refuses<tg::ShapeError>({numbers({3}), indices({2}, 0, 3)},
                                 CALL(tg::index_select(in[0], in[1], 1)), "axis 1");
    gather
        .in_peer("torch",
                 "lambda x, i, axis: x.index_select(axis, i.squeeze(1) if i.ndim == 2 else i) if "
                 "i.ndim else x.select(axis, i)")
        .sample({numbers({3, 3}), indices({4, 1}, -3, 3)})
        .sample({numbers({3, 3}), indices({}, -3, 3)})
        .large({numbers({1000}), indices({100000}, -1000, 1000)})
        .refuses<tg::ShapeError>({numbers({3}), indices({2, 2}, 0, 3)}, "take_along_axis");
  }
  for (const std::optional<int64_t> padding :
       {std::optional<int64_t>(), std::optional<int64_t>(-2)}) {
    const auto looked_up = [=](Arrays in) {
      const Shape& table = in[1].shape;
      for (int64_t k = 0; padding && k < table[1]; ++k) in[1].at({table[0] + *padding, k}) = 0;
      return read(in[1], pick_slices(table, in[0], 0));
    };
    Row& row = op(OP(embedding, in[0], in[1], OPTION(padding_idx, padding)), looked_up);
    row.sample({indices_of({2, 3}, {1, 0, 2, 1, 2, 2}), numbers({3, 2})})
        .sample({indices({}, 0, 3), numbers({3, 2})})
        .sample({indices({2, 0}, 0, 3), numbers({3, 2})})
        .large({indices({40, 50}, 0, 500), numbers({500, 67})})
        .refuses<tg::IndexError>({indices_of({1}, {-1}), numbers({3, 2})}, "-1")
        .refuses<tg::ShapeError>({indices({1}, 0, 3), numbers({3})}, "[3]")
        .refuses<tg::DTypeError>({float_index({1}), numbers({3, 2})}, "Int32 or Int64");
    if (!padding) row.timed(BY_ROWS(indices({n, 4}, 0, 4 * n), numbers({4 * n, 128})));
  }
}

void add_element_reads() {
  read_row(OP(gather_nd, in[0], in[1]), pick_tuples)
      .in_peer("torch", "lambda x, i: x[i.unbind(-1)]")
      .sample({numbers({2, 3, 2}), indices({2, 3, 2}, -2, 2)})
      .sample({numbers({2, 3}), indices({2}, -2, 2)})
      .sample({numbers({2, 3}), indices({2, 0}, 0, 1)})
      .sample({numbers({2, 3}), indices({0, 1}, 0, 1)})
      .large({numbers({40, 40, 9}), indices({15000, 2}, -40, 40)})
      .timed(BY_ROWS(numbers({n, 32, 16}), indices({30 * n, 2}, 0, 32)))
      .refuses<tg::IndexError>({numbers({3, 2}), indices_of({1, 2}, {2, 2})}, "is 2")
      .refuses<tg::ShapeError>({numbers({3}), indices({1, 2}, 0, 1)}, "[1, 2]")
      .refuses<tg::DTypeError>({numbers({3}), float_index({1})}, "Int32 or Int64");
  for (const bool broadcast : {true, false}) {
    Row& row = read_row(OP(take_along_axis, in[0], in[1], -1, OPTION(broadcast, broadcast)),
                        along(-1, broadcast));
    row.sample({numbers({2, 3}), indices({2, 5}, -3, 3)})
        .sample({numbers({3, 3}), indices({1, 2}, -3, 3)})
        .sample({numbers({}), indices({}, -1, 1)})
        .sample({numbers({2, 3}), indices({2, 0}, -3, 3)})
        .large({numbers({300, 200}), indices({300, 350}, -200, 200)})
        .refuses<tg::IndexError>({numbers({1, 2}), indices_of({1, 1}, {10})}, "10")
        .refuses<tg::ShapeError>({numbers({2, 2}), indices({2}, 0, 2)})
        .refuses<tg::ShapeError>({numbers({2, 2}), indices({3, 1}, 0, 2)}, "[3, 1]")
        .refuses<tg::DTypeError>({numbers({3}), float_index({1})}, "Int32 or Int64");
    if (broadcast) {
      row.sample({numbers({1, 2, 3}), indices({2, 1, 2}, -3, 3)})
          .timed(BY_ROWS(numbers({n, 500}), indices({n, 250}, 0, 500)));
    }
  }
  for (const auto mode : {tg::TakeMode::Raise, tg::TakeMode::Wrap, tg::TakeMode::Clip}) {
    const int64_t reach = mode == tg::TakeMode::Raise ? 6 : 20;
    read_row(OP(take, in[0], in[1], OPTION(mode, mode)),
             [=](const Shape& x, const Array& index) { return pick_flat(x, index, mode); })
        .sample({numbers({2, 3}), indices({3, 3}, -reach, reach)})
        .sample({numbers({2, 3}), indices({}, -reach, reach)})
        .sample({numbers({0}), indices({0}, 0, 1)})
        .large({numbers({60, 100}), indices({100000}, -1000 * reach, 1000 * reach)})
        .timed(BY_ROWS(numbers({n, 500}), indices({250 * n}, 0, 500 * n)))
        .refuses<tg::IndexError>({numbers({0}), indices({1}, 0, 1)})
        .refuses<tg::DTypeError>({numbers({3}), float_index({1})}, "Int32 or Int64");
  }
  read_row(OP(index_sample, in[0], in[1]), along(1, false))
      .sample({numbers({2, 3}), indices({2, 5}, 0, 3)})
      .sample({numbers({2, 3}), indices({2, 0}, 0, 3)})
      .large({numbers({300, 200}), indices({300, 350}, 0, 200)})
      .timed(BY_ROWS(numbers({n, 500}), indices({n, 250}, 0, 500)))
      .refuses<tg::IndexError>({numbers({1, 2}), indices_of({1, 1}, {-1})}, "-1")
      .refuses<tg::ShapeError>({numbers({2, 2}), indices({1, 1}, 0, 2)}, "[1, 1]")
      .refuses<tg::DTypeError>({numbers({1, 3}), float_index({1, 1})}, "Int32 or Int64");
  read_row(OP(masked_select, in[0], in[1]), pick_masked)
      .sample({numbers({3, 4}), mask({3, 4})})
      .sample({numbers({2, 1, 3}), mask({4, 1})})
      .sample({numbers({}), fixed({}, {1}, DType::Bool)})
      .sample({numbers({0, 3}), mask({3})})
      .large({numbers({263, 401}), mask({263, 401})})
      .timed(BY_ROWS(numbers({n, 500}), mask({n, 500})))
      .refuses<tg::ShapeError>({numbers({3}), mask({2})}, "[2]")
      .refuses<tg::DTypeError>({numbers({3}), indices({3}, 0, 2)}, "Bool");
}

Array plain_nonzero(const Arrays& in) {
  Array found({0, in[0].ndim()}, DType::Int64);
  for (const Position& position : positions(in[0].shape)) {
    if (in[0].at(position) == 0.0) continue;
    for (const int64_t coordinate : position) found.values.emplace_back(coordinate);
    ++found.shape[0];
  }
  return found;
}

void add_slice_writes() {
  for (const bool overwrite : {true, false}) {
    const Combine combine{overwrite ? Reduce::Assign : Reduce::Add, false};
    WRITE_ROW(scatter, slices(0), combine, in[1], in[2], OPTION(overwrite, overwrite))
        .sample({numbers({4, 2}), indices({5}, -4, 4), numbers({5, 2})})
        .sample({numbers({4}), indices({5, 1}, -4, 4), numbers({5})})
        .sample({numbers({3, 2}), indices({}, -3, 3), numbers({2})})
        .sample({numbers({3, 2}), indices({0}, -3, 3), numbers({0, 2})})
        .large({numbers({900, 67}), indices({1600}, -900, 900), numbers({1600, 67})})
        .timed(
            BY_ROWS(numbers({8 * n, 64}), distinct_indices({4 * n}, 8 * n), numbers({4 * n, 64})))
        .refuses<tg::IndexError>({numbers({3}), indices_of({2}, {0, 3}), numbers({2})}, "is 3")
        .refuses<tg::ShapeError>({numbers({3, 2}), indices({2}, 0, 3), numbers({2, 3})}, "[2, 3]")
        .refuses<tg::DTypeError>({numbers({3}), float_index({1}), numbers({1})}, "Int32 or Int64");
  }
  for (const int64_t axis : {0, -1}) {
    const auto values = [=](int64_t count, int64_t other) {
      return numbers(axis == 0 ? Shape{count, other} : Shape{other, count});
    };
    for (Row* row : {&WRITE_ROW(index_add, slices(axis), Reduce::Add, in[1], axis, in[2]),
                     &WRITE_ROW(index_copy, slices(axis), Reduce::Assign, in[1], axis, in[2])}) {
      row->sample({numbers({3, 3}), indices({4}, -3, 3), values(4, 3)})
          .sample({numbers({3, 3}), indices({0}, -3, 3), values(0, 3)})
          .large({numbers({300, 300}), indices({400}, -300, 300), values(400, 300)})
          .timed(BY_ROWS(values(n, 500), distinct_indices({n / 2}, n), values(n / 2, 500)))
          .refuses<tg::IndexError>({numbers({3}), indices_of({2}, {0, -4}), numbers({2})}, "-4")
          .refuses<tg::ShapeError>({numbers({3}), indices({2}, 0, 3), numbers({3})}, "[3]")
          .refuses<tg::DTypeError>({numbers({3}), indices({1}, 0, 3), mask({1})}, "Bool");
    }
    WRITE_ROW(index_fill, slices(axis), Reduce::Assign, in[1], axis, in[2])
        .sample({numbers({3, 3}), indices_of({3}, {2, 0, -1}), numbers({})})
        .sample({numbers({3, 3}), indices({0}, -3, 3), numbers({1})})
        .large({numbers({300, 300}), indices({400}, -300, 300), numbers({})})
        .timed(BY_ROWS(values(n, 500), distinct_indices({n / 2}, n), numbers({})))
        .refuses<tg::IndexError>({numbers({3}), indices_of({2}, {0, 3}), numbers({})}, "is 3")
        .refuses<tg::ShapeError>({numbers({3}), indices({2}, 0, 3), numbers({2})}, "[2]");
  }
}

void add_element_writes() {
  WRITE_ROW(scatter_nd_add, pick_tuples, Reduce::Add, in[1], in[2])
      .in_peer("torch", "lambda x, i, updates: x.index_put(i.unbind(-1), updates, True)")
      .sample({numbers({2, 2, 2}), indices({2, 3, 2}, -2, 2), numbers({2, 3, 2})})
      .sample({numbers({2, 3}), indices({2}, -2, 2), numbers({})})
      .sample({numbers({2, 2}), indices({3, 0}, 0, 1), numbers({3, 2, 2})})
      .sample({numbers({2, 3}), indices({0, 1}, 0, 1), numbers({0, 3})})
      .large({numbers({40, 40, 9}), indices({12000, 2}, -40, 40), numbers({12000, 9})})
      .timed(BY_ROWS(numbers({8 * n, 64}), indices({8 * n, 1}, 0, 8 * n), numbers({8 * n, 64})))
      .refuses<tg::IndexError>({numbers({3}), indices_of({2, 1}, {0, 3}), numbers({2})}, "is 3")
      .refuses<tg::ShapeError>({numbers({3}), indices({2, 1}, 0, 3), numbers({1})}, "[1]")
      .refuses<tg::DTypeError>({numbers({3}), indices({1, 1}, 0, 3), mask({1})}, "Bool");
  const auto onto_zeros = [](const Arrays& in) {
    return read_grad({30, 3}, pick_tuples({30, 3}, in[0]), in[1]);
  };
  op(OP(scatter_nd, in[0], in[1], Shape{30, 3}), onto_zeros)
      .in_peer("torch",
               "lambda i, new, shape: new.new_zeros(shape).index_put(i.unbind(-1), new, True)")
      .sample({indices({4, 1}, -2, 2), numbers({4, 3})})
      .sample({indices({0, 2}, -2, 2), numbers({0})})
      .large({indices({100000, 2}, -3, 3), numbers({100000}, 0, 1)})
      .timed(BY_ROWS(indices({100 * n, 1}, 0, 30), numbers({100 * n, 3})))
      .refuses<tg::IndexError>({indices_of({2}, {0, 3}), numbers({})}, "is 3");
  for (const bool accumulate : {false, true}) {
    const Reduce reduce = accumulate ? Reduce::Add : Reduce::Assign;
    const Pick leading = [](const Shape& x, const Array& index) {
      return pick_subscript(x, {index.to_tensor()});
    };
    const Pick paired = [](const Shape& x, const Array& index) {
      return pick_subscript(x, {index.to_tensor(), index.to_tensor()});
    };
    WRITE_ROW(index_put, leading, reduce, Tensors{in[1]}, in[2], OPTION(accumulate, accumulate))
        .sample({numbers({3, 2}), indices({2, 2}, -3, 3), numbers({2, 2})})
        .sample({numbers({2, 3, 2}), mask({2, 3}), numbers({2})})
        .sample({numbers({3, 2}), indices({0}, -3, 3), numbers({})})
        .large({numbers({1000}), indices({100000}, -1000, 1000), numbers({100000})})
        .timed(
            BY_ROWS(numbers({500 * n}), distinct_indices({125 * n}, 500 * n), numbers({125 * n})))
        .refuses<tg::IndexError>({numbers({3}), indices_of({2}, {0, 3}), numbers({})}, "3")
        .refuses<tg::ShapeError>({numbers({3}), indices({2}, 0, 3), numbers({3})}, "[3]")
        .refuses<tg::DTypeError>({numbers({3}), float_index({1}), numbers({})}, "Int32");
    WRITE_ROW(index_put, paired, reduce, Tensors(2, in[1]), in[2], OPTION(accumulate, accumulate))
        .sample({numbers({3, 3}), indices({5}, -3, 3), numbers({5})});
  }
  WRITE_ROW(masked_fill, pick_masked, Reduce::Assign, in[1], in[2])
      .sample({numbers({3, 4}), mask({4}), numbers({})})
      .sample({numbers({0, 4}), mask({4}), numbers({})})
      .large({numbers({263, 401}), mask({263, 401}), numbers({})})
      .timed(BY_ROWS(numbers({n, 500}), mask({n, 500}), numbers({})))
      .refuses<tg::ShapeError>({numbers({4}), mask({2, 3}), numbers({})}, "[2, 3]")
      .refuses<tg::DTypeError>({numbers({3}), indices({3}, 0, 2), numbers({})}, "Bool");
  op(OP(masked_scatter, in[0], in[1], in[2]),
     [](const Arrays& in) { return written(in[0], pick_masked(in[0].shape, in[1]), in[2]); })
      .in_place(OP(masked_scatter_, in[0], in[1], in[2]))
      .sample({numbers({3, 3}), mask({3, 3}), numbers({2, 5})})
      .sample({numbers({2, 4}), mask({4}), numbers({8})})
      .sample({numbers({0, 4}), mask({4}), numbers({0})})
      .large({numbers({263, 401}), mask({263, 401}), numbers({60000})})
      .timed(BY_ROWS(numbers({n, 500}), mask({n, 500}), numbers({500 * n})))
      .refuses<tg::ShapeError>({numbers({2}), fixed({2}, {1, 1}, DType::Bool), numbers({1})});
}

void add_put_along_axis(const tg::PutAlongAxisOptions& options) {
  const auto put = [=](const Arrays& in) {
    const Picks picks = pick_along_axis(in[0].shape, in[1], 0, options.broadcast);
    const auto pick_values = options.broadcast ? pick_broadcast : pick_corner;
    return written(in[0], picks, read(in[2], pick_values(in[2].shape, picks.shape)),
                   {options.reduce, options.include_self});
  };
  const auto how = OPTION(reduce, options.reduce) + OPTION(include_self, options.include_self) +
                   OPTION(broadcast, options.broadcast);
  Row& row = op(OP(put_along_axis, in[0], in[1], in[2], 0, how), put);
  row.in_place(OP(put_along_axis_, in[0], in[1], in[2], 0, how))
      .sample({numbers({3, 2}), indices({4, 2}, -3, 3), numbers({4, 2})})
      .sample({numbers({3, 2}), indices({2, 1}, -1, 1), numbers({2, 2})})
      .sample({numbers({50}), indices({3}, 7, 9), numbers({3})})
      .sample({numbers({}), indices({}, -1, 1), numbers({})})
      .sample({numbers({3, 2}), indices({0, 2}, -3, 3), numbers({1, 2})})
      .refuses<tg::IndexError>({numbers({2}), indices_of({2}, {0, 10}), numbers({2})}, "10")
      .refuses<tg::ShapeError>({numbers({2, 2}), indices({1, 3}, 0, 2), numbers({1, 3})}, "[1, 3]")
      .refuses<tg::DTypeError>({numbers({3}), float_index({1}), numbers({1})}, "Int32 or Int64");
  if (options.reduce == Reduce::Amin || options.reduce == Reduce::Amax) row.dtypes(kReals);
  if (options.broadcast) {
    row.sample({numbers({3, 2}), indices({4, 1}, -3, 3), numbers({2})})
        .sample({numbers({3, 19}), indices({3, 1}, 0, 2), numbers({3, 19})});
  } else {
    row.refuses<tg::ShapeError>({numbers({2, 2}), indices({1, 2}, 0, 2), numbers({2})}, "[2]");
  }
  if (options.broadcast == options.include_self) {
    row.large({numbers({150, 300}), indices({200, 300}, -150, 150), numbers({200, 300}, -1, 1)});
  }
  if (options.broadcast && options.include_self) {
    const bool assigns = options.reduce == Reduce::Assign;
    row.timed(BY_ROWS(numbers({n, 500}),
                      assigns ? distinct_indices({n / 4, 500}, n) : indices({n / 4, 500}, 0, n),
                      numbers({n / 4, 500})));
    if (options.reduce == Reduce::Amax || options.reduce == Reduce::Mean) {
      row.large({numbers({50, 70}), indices({1200, 1}, -50, 50), numbers({1200, 70})});
    }
  }
}

}  // namespace

OP_ROWS(indexing) {
  add_slice_reads();
  add_element_reads();
  const auto with_zeros = [](Array& x) {
    for (Value& value : x.values) value = value.real() < 0 ? 0 : value;
  };
  op(OP(nonzero, in[0]), plain_nonzero)
      .sample({numbers({2, 3, 2}).adjusted(with_zeros)})
      .sample({numbers_of({}, {1})})
      .sample({numbers({0, 2})})
      .large({numbers({263, 401}).adjusted(with_zeros)})
      .timed(BY_ROWS(mask({n, 500})));
  add_slice_writes();
  add_element_writes();
  for (const Reduce reduce :
       {Reduce::Assign, Reduce::Add, Reduce::Mul, Reduce::Mean, Reduce::Amin, Reduce::Amax}) {
    for (const bool include_self : {true, false}) {
      for (const bool broadcast : {true, false}) {
        add_put_along_axis({reduce, include_self, broadcast});
      }
    }
  }
}

}  // namespace test
