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
  add_copying_rows();
}

}  // namespace test
