#include <tapegrad/views.h>

#include <complex>

#include "tests/ops/table/op_table.h"
#include "tests/support/plain_indexing.h"

namespace test {
namespace {

using tg::Slice;
using Subscript = std::vector<tg::Index>;

/// A row for a view of [2, 3, 4] or [2, 0, 4] that shows the elements picked.
Row& view_row(const char* name, Call call, const std::function<Picks(const Shape&)>& pick) {
  return op(name, std::move(call), [=](const Arrays& in) { return read(in[0], pick(in[0].shape)); })
      .sample({numbers({2, 3, 4})})
      .sample({numbers({2, 0, 4})})
      .view();
}

Row& subscript_row(const char* name, Call call, const Subscript& items) {
  return view_row(name, std::move(call), [=](const Shape& x) { return pick_subscript(x, items); });
}

/// A row for an op that keeps the elements in order.
Row& reshaping_row(const char* name, Call call, const Shape& from, const Shape& to) {
  const auto reshaped = [=](Arrays in) {
    in[0].shape = to;
    return in[0];
  };
  return op(name, std::move(call), reshaped).sample({numbers(from)}).view();
}

Row& pieces_row(const char* name, Call call, const std::vector<tg::Index>& along_last_axis) {
  const auto cut = [=](const Arrays& in) {
    Arrays pieces;
    for (const tg::Index& item : along_last_axis) {
      pieces.push_back(read(in[0], pick_subscript(in[0].shape, {tg::Ellipsis, item})));
    }
    return pieces;
  };
  return op(name, std::move(call), cut).sample({numbers({2, 4})}).sample({numbers({0, 4})}).view();
}

void add_reshaping_rows() {
  const Sample x = {numbers({2, 1, 3})};
  reshaping_row("reshape", CALL(tg::reshape(in[0], {4, -1})), {2, 3, 4}, {4, 6})
      .refuses<tg::ShapeError>(x, "[2, 1, 3]")
      .refuses<tg::ShapeError>(x, CALL(tg::reshape(in[0], {-1, -1})), "-1")
      .refuses<tg::ShapeError>(x, CALL(tg::reshape(in[0], {-2, -3})), "-2")
      .refuses<tg::ShapeError>({numbers({0, 3})}, CALL(tg::reshape(in[0], {0, -1})), "-1");
  reshaping_row("reshape", CALL(tg::reshape(in[0], {3, 0})), {0, 2}, {3, 0});
  reshaping_row("reshape", CALL(tg::reshape(in[0], {})), {1, 1}, {});
  reshaping_row("flatten", CALL(tg::flatten(in[0])), {2, 3, 2}, {12});
  reshaping_row("flatten", CALL(tg::flatten(in[0])), {}, {1});
  reshaping_row("flatten", CALL(tg::flatten(in[0], 1, -2)), {2, 0, 3, 2}, {2, 0, 2})
      .refuses<tg::ShapeError>(x, CALL(tg::flatten(in[0], 2, 1)), "");
  reshaping_row("squeeze", CALL(tg::squeeze(in[0])), {1, 2, 1, 3}, {2, 3});
  reshaping_row("squeeze", CALL(tg::squeeze(in[0], -2)), {1, 0, 1, 3}, {1, 0, 3})
      .refuses<tg::ShapeError>({numbers({2, 3})}, "[2, 3]");
  reshaping_row("unsqueeze", CALL(tg::unsqueeze(in[0], {0, -1})), {2, 3}, {1, 2, 3, 1});
  reshaping_row("unsqueeze", CALL(tg::unsqueeze(in[0], 1)), {0, 3}, {0, 1, 3})
      .refuses<tg::ShapeError>({numbers({})}, "1")
      .refuses<tg::ShapeError>(x, CALL(tg::unsqueeze(in[0], {1, 1})), "1");
}

void add_reordering_rows() {
  const Sample x = {numbers({2, 3})};
  const auto permuted = [](const Shape& order) {
    return [=](const Shape& shape) { return pick_permuted(shape, order); };
  };
  view_row("transpose", CALL(tg::transpose(in[0])), permuted({2, 1, 0}));
  view_row("transpose", CALL(tg::transpose(in[0], {1, -1, 0})), permuted({1, 2, 0}))
      .refuses<tg::ShapeError>(x)
      .refuses<tg::ShapeError>(x, CALL(tg::transpose(in[0], {0, 0})), "0");
  view_row("swapaxes", CALL(tg::swapaxes(in[0], -1, 1)), permuted({0, 2, 1}))
      .refuses<tg::ShapeError>({numbers({3})}, "1");
  const Slice back({}, {}, -1);
  subscript_row("flip", CALL(tg::flip(in[0])), {back, back, back});
  subscript_row("flip", CALL(tg::flip(in[0], {0, -1})), {back, Slice(), back})
      .refuses<tg::ShapeError>(x, CALL(tg::flip(in[0], 2)), "2");
  for (const int64_t offset : {0, 1, -2, 7}) {
    view_row("diagonal", CALL(tg::diagonal(in[0], offset, -1, 1)), [=](const Shape& shape) {
      return pick_diagonal(shape, offset, -1, 1);
    }).refuses<tg::ShapeError>(x);
  }
  op("broadcast_to", CALL(tg::broadcast_to(in[0], {2, 3, 2})),
     [](const Arrays& in) {
       return read(in[0], pick_broadcast(in[0].shape, {2, 3, 2}));
     })
      .sample({numbers({3, 1})})
      .sample({numbers({})})
      .sample({numbers({2, 3, 2})})
      .view()
      .refuses<tg::ShapeError>(x, "[2, 3]")
      .refuses<tg::ShapeError>({numbers({0})}, "[0]");
  pieces_row("split", CALL(tg::split(in[0], 2, 1)), {Slice(0, 2), Slice(2, 4)})
      .refuses<tg::ShapeError>(x, "3");
  pieces_row("split", CALL(tg::split(in[0], {1, -1, 9}, -1)),
             {Slice(0, 1), Slice(1, 3), Slice(3, 4), Slice(4, 4)});
  pieces_row("unbind", CALL(tg::unbind(in[0], 1)), {0, 1, 2, 3})
      .refuses<tg::ShapeError>({numbers({3})}, "1");
}

void add_copying_rows() {
  unary("clone", CALL(in[0].clone()), [](auto x) { return x; });
  unary("contiguous", CALL(in[0].contiguous()), [](auto x) { return x; }).view();
  unary(
      "to", CALL(in[0].to(DType::Complex128)), [](auto x) { return x; },
      [](DType) { return DType::Complex128; })
      .view();
  unary(
      "to", CALL(in[0].to(DType::Bool)), [](auto x) { return x != 0.0; }, as_bool)
      .view();
  unary(
      "to", CALL(in[0].to(DType::Int16)), [](auto x) { return std::real(x); },
      [](DType) { return DType::Int16; })
      .view();
}

/// Makes the subscript from the operands after x and the value.
using MakeSubscript = std::function<Subscript(const Tensors& in)>;

Picks picks_for(const MakeSubscript& items, const Arrays& in) {
  Tensors tensors;
  for (const Array& array : in) tensors.push_back(array.to_tensor());
  return pick_subscript(in[0].shape, items(tensors));
}

/// Rows that read and assign one subscript. In `sample`, the value comes last.
void add_subscript_rows(const MakeSubscript& items, const Sample& sample,
                        const Sample& large = {}) {
  const auto assign = [=](const Tensors& in) {
    tg::setitem(in[0], items(in), in.back());
    return in[0];
  };
  const auto assign_to_copy = [=](Tensors in) {
    in[0] = in[0].clone();
    return assign(in);
  };
  const auto assigned = [=](const Arrays& in) {
    const Picks picks = picks_for(items, in);
    return written(in[0], picks, read(in.back(), pick_broadcast(in.back().shape, picks.shape)));
  };
  Row& get = op("getitem", CALL(tg::getitem(in[0], items(in))),
                [=](const Arrays& in) { return read(in[0], picks_for(items, in)); });
  Row& set = op("setitem", assign_to_copy, assigned).in_place(assign).sample(sample);
  get.sample({sample.begin(), sample.end() - 1});
  if (sample.size() == 2) get.view();
  if (large.empty()) return;
  set.large(large);
  get.large({large.begin(), large.end() - 1});
}

}  // namespace

OP_ROWS(views) {
  add_reshaping_rows();
  add_reordering_rows();
  add_copying_rows();
  add_subscript_rows(CALL((void)in, Subscript{Slice({}, {}, -2), tg::NewAxis, tg::Ellipsis, -1}),
                     {numbers({3, 2, 4}), numbers({2})}, {numbers({500, 400, 2}), numbers({400})});
  add_subscript_rows(CALL(Subscript{in[1]}), {numbers({3, 2}), indices({0}, 0, 3), numbers({2})});
  add_subscript_rows(CALL(Subscript{Slice(1, {}), in[1]}),
                     {numbers({3, 4}), indices({2, 3}, -4, 4), numbers({2, 1, 3})},
                     {numbers({300, 300}), indices({350}, -300, 300), numbers({299, 350})});
  add_subscript_rows(
      CALL(Subscript{in[1], Slice(), in[2]}),
      {numbers({2, 2, 3}), indices({3, 1}, -2, 2), indices({2}, -3, 3), numbers({3, 2, 2})});
  add_subscript_rows(CALL(Subscript{in[1], 1}), {numbers({3, 3, 2}), mask({3, 3}), numbers({})},
                     {numbers({300, 300, 2}), mask({300, 300}), numbers({})});
}

}  // namespace test
