#include <tapegrad/views.h>

#include <complex>

#include "tests/ops/table/op_table.h"
#include "tests/support/plain_indexing.h"

namespace test {
namespace {

using tg::Slice;
using Subscript = std::vector<tg::Index>;

/// A row for a view of [2, 3, 4] or [2, 0, 4] that shows the elements picked.
Row& view_row(OpCall call, const std::function<Picks(const Shape&)>& pick) {
  return op(std::move(call), [=](const Arrays& in) { return read(in[0], pick(in[0].shape)); })
      .sample({numbers({2, 3, 4})})
      .sample({numbers({2, 0, 4})})
      .view();
}

Row& subscript_row(OpCall call, const Subscript& items) {
  return view_row(std::move(call), [=](const Shape& x) { return pick_subscript(x, items); });
}

/// A row for an op that keeps the elements in order.
Row& reshaping_row(OpCall call, const Shape& from, const Shape& to) {
  const auto reshaped = [=](Arrays in) {
    in[0].shape = to;
    return in[0];
  };
  return op(std::move(call), reshaped).sample({numbers(from)}).view();
}

Row& pieces_row(OpCall call, const std::vector<tg::Index>& along_last_axis) {
  const auto cut = [=](const Arrays& in) {
    Arrays pieces;
    for (const tg::Index& item : along_last_axis) {
      pieces.push_back(read(in[0], pick_subscript(in[0].shape, {tg::Ellipsis, item})));
    }
    return pieces;
  };
  return op(std::move(call), cut).sample({numbers({2, 4})}).sample({numbers({0, 4})}).view();
}

void add_reshaping_rows() {
  const Sample x = {numbers({2, 1, 3})};
  reshaping_row(OP(reshape, in[0], Shape{4, -1}), {2, 3, 4}, {4, 6})
      .refuses<tg::ShapeError>(x, "[2, 1, 3]")
      .refuses<tg::ShapeError>(x, CALL(tg::reshape(in[0], {-1, -1})), "-1")
      .refuses<tg::ShapeError>(x, CALL(tg::reshape(in[0], {-2, -3})), "-2")
      .refuses<tg::ShapeError>({numbers({0, 3})}, CALL(tg::reshape(in[0], {0, -1})), "-1");
  reshaping_row(OP(reshape, in[0], Shape{3, 0}), {0, 2}, {3, 0});
  reshaping_row(OP(reshape, in[0], Shape{}), {1, 1}, {});
  reshaping_row(OP(flatten, in[0]), {2, 3, 2}, {12});
  reshaping_row(OP(flatten, in[0]), {}, {1});
  reshaping_row(OP(flatten, in[0], 1, -2), {2, 0, 3, 2}, {2, 0, 2})
      .refuses<tg::ShapeError>(x, CALL(tg::flatten(in[0], 2, 1)), "");
  reshaping_row(OP(squeeze, in[0]), {1, 2, 1, 3}, {2, 3});
  reshaping_row(OP(squeeze, in[0], -2), {1, 0, 1, 3}, {1, 0, 3})
      .refuses<tg::ShapeError>({numbers({2, 3})}, "[2, 3]");
  reshaping_row(OP(unsqueeze, in[0], Axes{0, -1}), {2, 3}, {1, 2, 3, 1});
  reshaping_row(OP(unsqueeze, in[0], 1), {0, 3}, {0, 1, 3})
      .refuses<tg::ShapeError>({numbers({})}, "1")
      .refuses<tg::ShapeError>(x, CALL(tg::unsqueeze(in[0], {1, 1})), "1");
}

void add_reordering_rows() {
  const Sample x = {numbers({2, 3})};
  const auto permuted = [](const Shape& order) {
    return [=](const Shape& shape) { return pick_permuted(shape, order); };
  };
  view_row(OP(transpose, in[0]), permuted({2, 1, 0}));
  view_row(OP(transpose, in[0], Shape{1, -1, 0}), permuted({1, 2, 0}))
      .refuses<tg::ShapeError>(x)
      .refuses<tg::ShapeError>(x, CALL(tg::transpose(in[0], {0, 0})), "0");
  view_row(OP(swapaxes, in[0], -1, 1), permuted({0, 2, 1}))
      .refuses<tg::ShapeError>({numbers({3})}, "1");
  view_row(OP(moveaxis, in[0], 0, -1), permuted({1, 2, 0}))
      .refuses<tg::ShapeError>(x, CALL(tg::moveaxis(in[0], 0, 2)), "2");
  view_row(OP(moveaxis, in[0], Axes{-1, 1}, Axes{1, 0}), permuted({1, 2, 0}))
      .refuses<tg::ShapeError>(x)
      .refuses<tg::ShapeError>(x, CALL(tg::moveaxis(in[0], {0, 1}, 0)), "as many");
  const Slice back({}, {}, -1);
  subscript_row(OP(flip, in[0]), {back, back, back});
  subscript_row(OP(flip, in[0], Axes{0, -1}), {back, Slice(), back})
      .refuses<tg::ShapeError>(x, CALL(tg::flip(in[0], 2)), "2");
  for (const int64_t offset : {0, 1, -2, 7}) {
    view_row(OP(diagonal, in[0], offset, -1, 1), [=](const Shape& shape) {
      return pick_diagonal(shape, offset, -1, 1);
    }).refuses<tg::ShapeError>(x);
  }
  op(OP(broadcast_to, in[0], Shape{2, 3, 2}),
     [](const Arrays& in) {
       return read(in[0], pick_broadcast(in[0].shape, {2, 3, 2}));
     })
      .sample({numbers({3, 1})})
      .sample({numbers({})})
      .sample({numbers({2, 3, 2})})
      .view()
      .refuses<tg::ShapeError>(x, "[2, 3]")
      .refuses<tg::ShapeError>({numbers({0})}, "[0]");
  pieces_row(OP(split, in[0], 2, 1), {Slice(0, 2), Slice(2, 4)})
      .timed(BY_ROWS(numbers({n, 500})))
      .refuses<tg::ShapeError>(x, "3");
  pieces_row(OP(split, in[0], std::vector<int64_t>{1, -1, 9}, -1),
             {Slice(0, 1), Slice(1, 3), Slice(3, 4), Slice(4, 4)});
  pieces_row(OP(unbind, in[0], 1), {0, 1, 2, 3})
      .timed(BY_ROWS(numbers({n, 4, 125})))
      .refuses<tg::ShapeError>({numbers({3})}, "1");
}

Row& unfold_row(int64_t axis, int64_t size, int64_t step) {
  const auto windows = [=](const Arrays& in) {
    const size_t along = axis < 0 ? axis + in[0].ndim() : axis;
    Shape shape = in[0].shape;
    shape[axis] = (shape[axis] - size) / step + 1;
    shape.push_back(size);
    Array out(shape, in[0].dtype);
    for (const Position& at : positions(shape)) {
      std::vector<int64_t> from = at;
      from[along] = from[along] * step + from.back();
      from.pop_back();
      out.at(at) = in[0].at(from);
    }
    return out;
  };
  return op(OP(unfold, in[0], axis, size, step), windows).view();
}

void add_cutting_rows() {
  const Sample x = {numbers({2, 3})};
  unfold_row(-1, 3, 1)
      .sample({numbers({2, 7})})
      .sample({numbers({3})})
      .sample({numbers({0, 4})})
      .large({numbers({30, 2000})})
      .timed(BY_ROWS(numbers({n, 500})))
      .refuses<tg::ShapeError>({numbers({3, 2})}, "size is 3")
      .refuses<tg::ShapeError>(x, CALL(tg::unfold(in[0], 0, -1, 1)), "size is -1")
      .refuses<tg::ShapeError>(x, CALL(tg::unfold(in[0], 2, 1, 1)), "2")
      .refuses<tg::ValueError>(x, CALL(tg::unfold(in[0], 0, 1, 0)), "step is 0");
  unfold_row(0, 5, 2).sample({numbers({12, 2})});
  unfold_row(1, 400, 160)
      .large({numbers({4, 16000})})
      .sample({numbers({0, 400})})
      .timed(BY_ROWS(numbers({n / 50, 25000})));
  unfold_row(1, 2, 2).sample({numbers({2, 4, 2})}).sample({numbers({2, 5})});
  unfold_row(0, 2, 3).sample({numbers({9})});
  unfold_row(0, 0, 2).sample({numbers({4})});
  unfold_row(0, 2, INT64_MAX).sample({numbers({3, 2})});
  reshaping_row(OP(unfold, in[0], -1, 1, 1), {}, {1});
  pieces_row(OP(chunk, in[0], 3, -1), {Slice(0, 2), Slice(2, 4)})
      .refuses<tg::ShapeError>(x, CALL(tg::chunk(in[0], 0)), "chunks is 0")
      .refuses<tg::ShapeError>({numbers({})}, "-1");
  pieces_row(OP(chunk, in[0], INT64_MAX / 2, 1),
             {Slice(0, 1), Slice(1, 2), Slice(2, 3), Slice(3, 4)});
  op(OP(chunk, in[0], 2),
     [](const Arrays& in) {
       const int64_t half = (in[0].shape[0] + 1) / 2;
       return Arrays{read(in[0], pick_subscript(in[0].shape, {Slice(0, half)})),
                     read(in[0], pick_subscript(in[0].shape, {Slice(half, {})}))};
     })
      .sample({numbers({5, 2})})
      .sample({numbers({0})})
      .timed(BY_ROWS(numbers({n, 500})))
      .view();
  pieces_row(OP(split_sizes, in[0], std::vector<int64_t>{1, 0, 3}, -1),
             {Slice(0, 1), Slice(1, 1), Slice(1, 4)})
      .timed(BY_ROWS(numbers({125 * n, 4})))
      .refuses<tg::ShapeError>(x, "sizes[2] is 3")
      .refuses<tg::ShapeError>({numbers({5})}, "add up to 4")
      .refuses<tg::ShapeError>(x, CALL(tg::split_sizes(in[0], {-1, 3})), "sizes[0] is -1");
}

void add_copying_rows() {
  unary(OP_AS(clone, CALL(in[0].clone()), in[0]), [](auto x) { return x; });
  unary(OP_AS(contiguous, CALL(in[0].contiguous()), in[0]), [](auto x) { return x; }).view();
  unary(
      OP_AS(to, CALL(in[0].to(DType::Complex128)), in[0], DType::Complex128),
      [](auto x) { return x; }, [](DType) { return DType::Complex128; })
      .view();
  unary(
      OP_AS(to, CALL(in[0].to(DType::Bool)), in[0], DType::Bool), [](auto x) { return x != 0.0; },
      as_bool)
      .view();
  unary(
      OP_AS(to, CALL(in[0].to(DType::Int16)), in[0], DType::Int16),
      [](auto x) { return std::real(x); }, [](DType) { return DType::Int16; })
      .view();
}

}  // namespace

OP_ROWS(views) {
  add_reshaping_rows();
  add_reordering_rows();
  add_cutting_rows();
  add_copying_rows();
}

}  // namespace test
