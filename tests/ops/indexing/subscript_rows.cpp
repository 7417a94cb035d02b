#include "tests/ops/table/op_table.h"
#include "tests/support/plain_indexing.h"

namespace test {
namespace {

using tg::Slice;
using Subscript = std::vector<tg::Index>;

/// Makes the subscript from the operands after x and the value.
using MakeSubscript = std::function<Subscript(const Tensors& in)>;

Picks picks_for(const MakeSubscript& items, const Arrays& in) {
  Tensors tensors;
  for (const Array& array : in) tensors.push_back(array.to_tensor());
  return pick_subscript(in[0].shape, items(tensors));
}

/// Rows that read and assign one subscript. In `sample`, the value comes last.
void add_subscript_rows(const MakeSubscript& items, const Sample& sample, const Sample& large = {},
                        const std::function<Sample(int64_t)>& timed = nullptr) {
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
  Row& get = op(OP(getitem, in[0], items(in)),
                [=](const Arrays& in) { return read(in[0], picks_for(items, in)); });
  Row& set = op(OP_AS(setitem, assign_to_copy, in[0], items(in), in.back()), assigned)
                 .in_place({"", assign, {}})
                 .sample(sample);
  get.sample({sample.begin(), sample.end() - 1});
  if (sample.size() == 2) get.view();
  if (large.empty()) return;
  set.large(large);
  get.large({large.begin(), large.end() - 1});
  if (!timed) return;
  set.timed(timed);
  get.timed([=](int64_t n) {
    Sample operands = timed(n);
    operands.pop_back();
    return operands;
  });
}

}  // namespace

OP_ROWS(indexing) {
  add_subscript_rows(CALL(Subscript{Slice({}, {}, -2), tg::NewAxis, tg::Ellipsis, -1}),
                     {numbers({3, 2, 4}), numbers({2})}, {numbers({500, 400, 2}), numbers({400})});
  add_subscript_rows(CALL(Subscript{in[1]}), {numbers({3, 2}), indices({0}, 0, 3), numbers({2})});
  add_subscript_rows(
      CALL(Subscript{Slice(1, {}), in[1]}),
      {numbers({3, 4}), indices({2, 3}, -4, 4), numbers({2, 1, 3})},
      {numbers({300, 300}), indices({350}, -300, 300), numbers({299, 350})},
      BY_ROWS(numbers({n, 500}), distinct_indices({250}, 500), numbers({n - 1, 250})));
  add_subscript_rows(
      CALL(Subscript{in[1], Slice(), in[2]}),
      {numbers({2, 2, 3}), indices({3, 1}, -2, 2), indices({2}, -3, 3), numbers({3, 2, 2})});
  add_subscript_rows(CALL(Subscript{in[1], 1}), {numbers({3, 3, 2}), mask({3, 3}), numbers({})},
                     {numbers({300, 300, 2}), mask({300, 300}), numbers({})},
                     BY_ROWS(numbers({n, 250, 2}), mask({n, 250}), numbers({})));
}

}  // namespace test
