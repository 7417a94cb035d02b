#include <tapegrad/arrays.h>

#include <algorithm>
#include <array>

#include "tests/ops/table/op_table.h"

namespace test {

template <>
inline constexpr auto kEnumNames<tg::PadMode> = std::array{"constant", "reflect", "edge", "wrap"};
template <>
inline constexpr auto kEnumNames<tg::GridIndexing> = std::array{"xy", "ij"};

namespace {

Array tabulate(const Shape& shape, DType dtype, const std::function<Value(Position)>& element) {
  Array out(shape, dtype);
  for (const Position& position : positions(shape)) out.at(position) = element(position);
  return out;
}

Array reshaped(Array x, const Shape& shape) {
  x.shape = shape;
  return x;
}

Array plain_concat(const Arrays& parts, int64_t axis) {
  Shape shape = parts[0].shape;
  for (size_t i = 1; i < parts.size(); ++i) shape[axis] += parts[i].shape[axis];
  return tabulate(shape, parts[0].dtype, [&](Position at) {
    const Array* part = parts.data();
    while (at[axis] >= part->shape[axis]) at[axis] -= part++->shape[axis];
    return part->at(at);
  });
}

Array plain_stack(Arrays parts, int64_t axis) {
  std::vector<int64_t> shape = parts[0].shape;
  shape.insert(shape.begin() + from_end(axis, parts[0].ndim() + 1), 1);
  for (Array& part : parts) part.shape = shape;
  return plain_concat(parts, axis);
}

Array plain_pad(const Array& x, const std::vector<tg::PadWidth>& widths, tg::PadMode mode) {
  const auto width = [&](int64_t axis) { return widths[widths.size() == 1 ? 0 : axis]; };
  Shape shape = x.shape;
  for (int64_t axis = 0; axis < x.ndim(); ++axis)
    shape[axis] += width(axis).before + width(axis).after;
  return tabulate(shape, x.dtype, [&](Position at) {
    for (int64_t axis = 0; axis < x.ndim(); ++axis) {
      const int64_t last = x.shape[axis] - 1;
      int64_t& i = at[axis] -= width(axis).before;
      while (i < 0 || i > last) {
        if (mode == tg::PadMode::Constant) return Value(7);
        if (mode == tg::PadMode::Wrap) {
          i += i < 0 ? last + 1 : -last - 1;
        } else if (mode == tg::PadMode::Edge || last == 0) {
          i = i < 0 ? 0 : last;
        } else {
          i = i < 0 ? -i : 2 * last - i;
        }
      }
    }
    return x.at(at);
  });
}

Array plain_tile(Array x, std::vector<int64_t> repeats) {
  std::vector<int64_t> sizes = x.shape;
  while (sizes.size() < repeats.size()) sizes.insert(sizes.begin(), 1);
  while (repeats.size() < sizes.size()) repeats.insert(repeats.begin(), 1);
  x.shape = sizes;
  for (size_t axis = 0; axis < sizes.size(); ++axis) repeats[axis] *= sizes[axis];
  return tabulate(repeats, x.dtype, [&](Position at) {
    for (int64_t axis = 0; axis < x.ndim(); ++axis) at[axis] %= sizes[axis];
    return x.at(at);
  });
}

Array plain_roll(const Array& x, int64_t shift, int64_t axis) {
  return tabulate(x.shape, x.dtype, [&](Position at) {
    at[axis] = from_end((at[axis] - shift) % x.shape[axis], x.shape[axis]);
    return x.at(at);
  });
}

Array plain_triangle(const Array& x, int64_t offset, bool lower) {
  const Shape shape = x.ndim() == 1 ? Shape{x.numel(), x.numel()} : x.shape;
  return tabulate(shape, x.dtype, [&](const Position& at) {
    const int64_t diagonal = at[-1] - at[-2];
    return (lower ? diagonal <= offset : diagonal >= offset) ? x.broadcast_at(at) : Value();
  });
}

Array plain_cumsum(Array x, int64_t axis) {
  x.dtype = as_summed(x.dtype);
  for (const Position& at : positions(x.shape)) {
    Position before = at;
    if (before[axis]-- > 0) x.at(at) += x.at(before);
  }
  return x;
}

Array plain_bincount(const Array& x, const Array* weights, int64_t length) {
  for (const Value bin : x.values) length = std::max(length, static_cast<int64_t>(bin.real()) + 1);
  Array out({length}, weights != nullptr ? as_summed(weights->dtype) : DType::Int64);
  for (int64_t i = 0; i < x.numel(); ++i) {
    out.at({x.integer({i})}) += weights != nullptr ? weights->values[i] : 1;
  }
  return out;
}

void add_joining_rows() {
  for (const int64_t axis : {0, -1}) {
    const auto sized = [=](int64_t along, int64_t across) {
      return numbers(axis == 0 ? Shape{along, across} : Shape{across, along});
    };
    op(OP(concat, in, axis), [=](const Arrays& in) { return plain_concat(in, axis); })
        .sample({sized(2, 3), sized(0, 3), sized(1, 3)})
        .sample({sized(2, 0), sized(1, 0)})
        .sample({numbers({3})})
        .sample({numbers({2, 3, 2}), numbers({2, 3, 2})})
        .large({sized(300, 200), sized(201, 200)})
        .large({sized(1, 5000), sized(3, 5000), sized(2, 5000)})
        .timed(BY_ROWS(numbers({n, 250}), numbers({n, 250})))
        .refuses<tg::ShapeError>({sized(2, 3), sized(2, 4)}, "tensor 1 has shape")
        .refuses<tg::ShapeError>({numbers({2, 2}), numbers({2})}, "tensor 1 has shape")
        .refuses<tg::ShapeError>({numbers({}), numbers({})}, "use stack")
        .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::concat(in, 1)), "axis 1")
        .refuses<tg::ValueError>({}, "no tensors");
    op(OP(stack, in, axis), [=](const Arrays& in) { return plain_stack(in, axis); })
        .sample({numbers({2, 3}), numbers({2, 3})})
        .sample({numbers({}), numbers({}), numbers({})})
        .sample({numbers({0, 2})})
        .large({numbers({250, 200}), numbers({250, 200})})
        .timed(BY_ROWS(numbers({n, 250}), numbers({n, 250})))
        .refuses<tg::ShapeError>({numbers({2}), numbers({3})}, "same shape")
        .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::stack(in, 2)), "axis 2");
  }
}

void add_pad_rows() {
  using enum tg::PadMode;
  const std::vector<tg::PadWidth> widths{{1, 0}, {7, 2}};
  for (const tg::PadMode mode : {Constant, Reflect, Edge, Wrap}) {
    Row& row = op(OP(pad, in[0], widths, OPTION(mode, mode) + OPTION(value, 7)),
                  [=](const Arrays& in) { return plain_pad(in[0], widths, mode); })
                   .sample({numbers({2, 3})})
                   .sample({numbers({1, 2})})
                   .sample({numbers({2, 1})})
                   .timed(BY_ROWS(numbers({n, 500})))
                   .refuses<tg::ShapeError>({numbers({2})}, "2 widths");
    if (mode == Constant || mode == Reflect) row.large({numbers({300, 300})});
    if (mode == Constant) {
      row.sample({numbers({0, 2})});
    } else {
      row.refuses<tg::ShapeError>({numbers({0, 2})}, "no elements");
    }
  }
  op(OP(pad, in[0], std::vector{tg::PadWidth{0, 1}}, OPTION(mode, Edge)),
     [](const Arrays& in) {
       return plain_pad(in[0], {{0, 1}}, Edge);
     })
      .sample({numbers({2, 1, 2})})
      .sample({numbers({})})
      .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::pad(in[0], {{-1, 0}})), "crop")
      .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::pad(in[0], {{INT64_MAX, INT64_MAX}})),
                               "overflow");
}

void add_rearranging_rows() {
  op(OP(tile, in[0], Shape{2, 3}),
     [](const Arrays& in) {
       return plain_tile(in[0], {2, 3});
     })
      .sample({numbers({2, 1, 2})})
      .sample({numbers({2})})
      .sample({numbers({})})
      .sample({numbers({0, 2})})
      .large({numbers({150, 120})})
      .timed(BY_ROWS(numbers({n, 80})))
      .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::tile(in[0], {-1})), "negative")
      .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::tile(in[0], {INT64_MAX})), "overflow");
  for (const Shape& repeats : {Shape{}, Shape{0, 1}}) {
    op(OP(tile, in[0], repeats), [=](const Arrays& in) {
      return plain_tile(in[0], repeats);
    }).sample({numbers({3})});
  }
  op(OP(roll, in[0], -8),
     [](const Arrays& in) {
       return reshaped(plain_roll(reshaped(in[0], {in[0].numel()}), -8, 0), in[0].shape);
     })
      .sample({numbers({2, 3})})
      .sample({numbers({})})
      .sample({numbers({0, 3})});
  op(OP(roll, in[0], Shape{1, -5, 7}, Axes{0, -1, 0}),
     [](const Arrays& in) { return plain_roll(plain_roll(in[0], 8, 0), -5, -1); })
      .sample({numbers({3, 2, 3})})
      .sample({numbers({3, 0})})
      .large({numbers({300, 301})})
      .timed(BY_ROWS(numbers({n, 500})))
      .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::roll(in[0], 1, 1)), "axis 1")
      .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::roll(in[0], {1, 2, 3}, {0, 0})), "2 axes");
  for (const int64_t offset : {int64_t{0}, int64_t{-1}, INT64_MAX, INT64_MIN}) {
    for (const bool lower : {true, false}) {
      Row& row =
          op(lower ? OP(tril, in[0], offset) : OP(triu, in[0], offset), [=](const Arrays& in) {
            return plain_triangle(in[0], offset, lower);
          }).sample({numbers({2, 3, 2})});
      if (offset != -1) continue;
      row.sample({numbers({3})})
          .sample({numbers({2, 0})})
          .large({numbers({8, 400, 30})})
          .large({numbers({1100, 5, 4})})
          .timed({numbers({224, 224})}, {numbers({8, 500, 500})})
          .refuses<tg::ShapeError>({numbers({})}, "0-d");
    }
  }
}

Array plain_repeat(const Array& x, const std::vector<Value>& counts, int64_t axis) {
  std::vector<int64_t> sources;
  for (int64_t i = 0; i < x.shape[axis]; ++i) {
    sources.insert(sources.end(), static_cast<size_t>(counts[counts.size() > 1 ? i : 0].real()), i);
  }
  Shape shape = x.shape;
  shape[axis] = std::ssize(sources);
  return tabulate(shape, x.dtype, [&](Position at) {
    at[axis] = sources[at[axis]];
    return x.at(at);
  });
}

Arrays plain_meshgrid(const Arrays& lines, bool swaps) {
  Shape axes, shape;
  for (int64_t i = 0; i < std::ssize(lines); ++i) axes.push_back(i);
  if (swaps && lines.size() > 1) std::swap(axes[0], axes[1]);
  for (const int64_t i : axes) shape.push_back(lines[i].numel());
  Arrays grids;
  for (int64_t i = 0; i < std::ssize(lines); ++i) {
    grids.push_back(tabulate(shape, lines[i].dtype,
                             [&](const Position& at) { return lines[i].values[at[axes[i]]]; }));
  }
  return grids;
}

Array plain_diag(const Array& x, int64_t offset) {
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  if (x.ndim() == 1) {
    Array out({x.numel() + row + column, x.numel() + row + column}, x.dtype);
    for (int64_t i = 0; i < x.numel(); ++i) out.at({i + row, i + column}) = x.values[i];
    return out;
  }
  const int64_t length = std::max<int64_t>(std::min(x.shape[0] - row, x.shape[1] - column), 0);
  return tabulate({length}, x.dtype, [&](const Position& at) {
    return x.at({at[0] + row, at[0] + column});
  });
}

void add_spreading_rows() {
  for (const int64_t axis : {0, -1}) {
    op(OP(repeat, in[0], 3, axis), [=](const Arrays& in) { return plain_repeat(in[0], {3}, axis); })
        .sample({numbers({2, 3, 2})})
        .sample({numbers({0, 2})})
        .large({numbers({150, 200})})
        .timed(BY_ROWS(numbers({n / 2, 300})))
        .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::repeat(in[0], -1, axis)), "-1")
        .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::repeat(in[0], 2, 1)), "axis 1");
    op(OP(repeat, in[0], in[1], axis),
       [=](const Arrays& in) { return plain_repeat(in[0], in[1].values, axis); })
        .sample({numbers({3, 3}), indices_of({3}, {2, 0, 9})})
        .sample({numbers({2, 3}), indices_of({1}, {2})})
        .sample({numbers({0, 0}), indices({0}, 0, 3)})
        .large({numbers({200, 200}), indices({200}, 0, 4)})
        .timed(BY_ROWS(numbers({n, 500}), indices({axis == 0 ? n : 500}, 0, 4)))
        .refuses<tg::ShapeError>({numbers({3}), indices({2}, 0, 3)}, "each of 3")
        .refuses<tg::ShapeError>({numbers({2}), indices_of({2}, {1, -4})}, "-4")
        .refuses<tg::DTypeError>({numbers({2}), numbers({2})}, "integers");
  }
  op(OP(repeat, in[0], 2),
     [](const Arrays& in) { return plain_repeat(reshaped(in[0], {in[0].numel()}), {2}, 0); })
      .sample({numbers({2, 3})})
      .sample({numbers({})});
  for (const auto indexing : {tg::GridIndexing::Xy, tg::GridIndexing::Ij}) {
    op(OP(meshgrid, in, OPTION(indexing, indexing)),
       [=](const Arrays& in) { return plain_meshgrid(in, indexing == tg::GridIndexing::Xy); })
        .sample({numbers({2}), numbers({3}), numbers({2})})
        .sample({numbers({3})})
        .sample({numbers({2}), numbers({0})})
        .large({numbers({150}), numbers({300})})
        .timed(BY_ROWS(numbers({n / 2}), numbers({500})));
  }
  for (const int64_t offset : {0, 1, -2}) {
    Row& row =
        op(OP(diag, in[0], offset), [=](const Arrays& in) { return plain_diag(in[0], offset); })
            .sample({numbers({3})})
            .sample({numbers({2, 3})})
            .sample({numbers({0})})
            .refuses<tg::ShapeError>({numbers({})}, "one axis or two");
    if (offset == 0) row.large({numbers({300})}).timed({numbers({200})}, {numbers({1400})});
  }
}

Array plain_cumprod(Array x, int64_t axis) {
  x.dtype = as_summed(x.dtype);
  for (const Position& at : positions(x.shape)) {
    Position before = at;
    if (before[axis]-- == 0) continue;
    x.at(at) =
        tg::is_complex(x.dtype) ? x.at(at) * x.at(before) : x.at(at).real() * x.at(before).real();
  }
  return x;
}

Array plain_diff(Array x, int64_t n, int64_t axis) {
  for (; n > 0 && x.shape[axis] > 0; --n) {
    Shape shape = x.shape;
    --shape[axis];
    x = tabulate(shape, x.dtype, [&](Position at) {
      const Value before = x.at(at);
      ++at[axis];
      return x.at(at) - before;
    });
  }
  return x;
}

void add_running_rows() {
  // Too large for the test of extremes, to which a zero would hide what a product depends on.
  const Input with_zeros = numbers({6, 7, 5}, -1.9, 1.9).adjusted([](Array& x) {
    for (int64_t i = 0; i < x.numel(); i += 4) x.values[i] = 0;
  });
  for (const int64_t axis : {0, -1}) {
    op(OP(cumprod, in[0], axis), [=](const Arrays& in) { return plain_cumprod(in[0], axis); })
        .sample({numbers({3, 2, 2})})
        .sample({with_zeros})
        .sample({numbers({7}, -1.9, 1.9)})
        .sample({numbers({0, 2})})
        .large({numbers({100, 400}, 0.998, 1.002)})
        .timed(BY_ROWS(numbers({n, 500}, 0.998, 1.002)))
        .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::cumprod(in[0], 1)), "axis 1");
    const int64_t order = axis == 0 ? 2 : 1;
    op(OP(diff, in[0], order, axis),
       [=](const Arrays& in) { return plain_diff(in[0], order, axis); })
        .sample({numbers({4, 3})})
        .sample({numbers({1})})
        .sample({numbers({0, 2})})
        .large({numbers({150, 600})})
        .timed(BY_ROWS(numbers({n, 500})))
        .refuses<tg::ShapeError>({numbers({})}, "0-d")
        .refuses<tg::ValueError>({numbers({2})}, CALL(tg::diff(in[0], -1)), "n is -1");
  }
  op(OP(cumprod, in[0]),
     [](const Arrays& in) { return plain_cumprod(reshaped(in[0], {in[0].numel()}), 0); })
      .sample({numbers({2, 2})})
      .sample({numbers({})});
  op(OP(diff, in[0], 1, 0, OPTION(prepend, if_given(in, 1)) + OPTION(append, if_given(in, 2))),
     [](Arrays in) {
       if (in.size() > 1) std::swap(in[0], in[1]);
       return plain_diff(plain_concat(in, 0), 1, 0);
     })
      .sample({numbers({3})})
      .sample({numbers({3}), numbers({2})})
      .sample({numbers({2, 2}), numbers({1, 2}), numbers({2, 2})})
      .refuses<tg::ShapeError>({numbers({2, 2}), numbers({2, 2}), numbers({2})},
                               "append has shape");
}

void add_summing_rows() {
  for (const int64_t axis : {0, -1}) {
    op(OP(cumsum, in[0], axis), [=](const Arrays& in) { return plain_cumsum(in[0], axis); })
        .sample({numbers({3, 2, 2})})
        .sample({numbers({0, 2})})
        .large({numbers({150, 600})})
        .timed(BY_ROWS(numbers({n, 500})))
        .refuses<tg::ShapeError>({numbers({2})}, CALL(tg::cumsum(in[0], 1)), "axis 1");
  }
  op(OP(cumsum, in[0]),
     [](const Arrays& in) { return plain_cumsum(reshaped(in[0], {in[0].numel()}), 0); })
      .sample({numbers({2, 3})})
      .sample({numbers({})});
  op(OP(one_hot, in[0], 4),
     [](const Arrays& in) {
       Shape shape = in[0].shape;
       shape.push_back(4);
       return tabulate(shape, DType::Float32, [&](const Position& at) {
         return in[0].integer(Position(at.begin(), at.end() - 1)) == at[-1] ? 1 : 0;
       });
     })
      .no_gradient()
      .sample({indices({2, 3}, 0, 4)})
      .sample({indices({}, 0, 4)})
      .sample({indices({0}, 0, 4)})
      .large({indices({25'000}, 0, 4)})
      .timed(BY_ROWS(indices({125 * n}, 0, 4)))
      .refuses<tg::IndexError>({indices_of({2}, {0, 4})}, "is 4")
      .refuses<tg::IndexError>({indices_of({1}, {-1})}, "is -1")
      .refuses<tg::DTypeError>({numbers({2})}, "Int32 or Int64");
  op(OP(bincount, in[0]), [](const Arrays& in) { return plain_bincount(in[0], nullptr, 0); })
      .no_gradient()
      .sample({indices({9}, 0, 5)})
      .sample({indices({0}, 0, 5)})
      .large({indices({100'000}, 0, 500)})
      .timed(BY_ROWS(indices({500 * n}, 0, 1000)))
      .refuses<tg::IndexError>({indices_of({2}, {1, -1})}, "x[1] is -1")
      .refuses<tg::ShapeError>({indices({2, 2}, 0, 2)}, "one axis")
      .refuses<tg::DTypeError>({numbers({2})}, "integer");
  // An undefined `weights` means none, so the row hands over a clone, which refuses one.
  op(OP(bincount, in[0], OPTION(weights, in[1].clone()) + OPTION(minlength, 4)),
     [](const Arrays& in) { return plain_bincount(in[0], &in[1], 4); })
      .excused(kPartialSums)
      .sample({indices({7}, 0, 3), numbers({7})})
      .sample({indices({5}, 3, 7), numbers({5})})
      .sample({indices({0}, 0, 3), numbers({0})})
      .timed(BY_ROWS(indices({500 * n}, 0, 1000), numbers({500 * n})))
      .refuses<tg::ShapeError>({indices({2}, 0, 2), numbers({3})}, "weights has shape");
}

}  // namespace

OP_ROWS(arrays) {
  add_joining_rows();
  add_pad_rows();
  add_rearranging_rows();
  add_spreading_rows();
  add_running_rows();
  add_summing_rows();
}

}  // namespace test
