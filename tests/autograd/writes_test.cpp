// Views, versions and in-place writes: each rule of docs/autograd.md.

#include <tapegrad/linalg.h>
#include <tapegrad/softmax.h>

#include <cmath>

#include "tests/autograd/common.h"

namespace test {
namespace {

using Writes = LeakChecked;

std::string line_of_this_file(int line) { return "writes_test.cpp:" + std::to_string(line); }

TEST_F(Writes, ABaseItsViewsAndItsDetachesShareOneVersion) {
  const Tensor x = tg::zeros({2, 3});
  const Tensors sharing = {
      x, x[0], x.detach(), tg::reshape(x, {6}), x.contiguous(), x.to(x.dtype())};
  const Tensors apart = {x.clone(), tg::flatten(tg::transpose(x)), x[tg::tensor({0})]};
  for (const Tensor& alias : sharing) alias += 1;
  for (const Tensor& alias : sharing) EXPECT_EQ(alias.version(), 6);
  for (const Tensor& copy : apart) EXPECT_TRUE(has_values(tg::sum(copy), {0}));
}

TEST_F(Writes, ThroughADeepViewRewritesTheHistoryOfEveryView) {
  const Tensor x = leaf({1, 2, 3, 4}, {2, 2});
  const Tensor v = leaf({10}, {});
  const Tensor base = x.clone();
  const Tensor earlier = base[1];
  tg::flip(tg::transpose(base))[0][Slice(0, 1)].at(0) = v * 2;
  (earlier * base[{Slice(), 1}]).backward(doubles({1, 1}));
  EXPECT_TRUE(has_values(earlier, {3, 20}));
  EXPECT_TRUE(has_values(x.grad(), {0, 3, 2, 0}));
  EXPECT_TRUE(has_values(v.grad(), {80}));
}

TEST_F(Writes, OfATrackedValueMakeAPlainTensorAndItsViewsTracked) {
  const Tensor v = leaf({5}, {});
  const Tensor plain = doubles({1, 2, 3});
  const Tensor tail = plain[Slice(1, {})];
  plain.at(2) = v;
  EXPECT_TRUE(plain.requires_grad() && tail.requires_grad() && !plain.is_leaf());
  tail.backward(doubles({1, 7}));
  EXPECT_TRUE(has_values(v.grad(), {7}));
}

TEST_F(Writes, MayGoToAnOutputOfSplitOrUnbind) {
  const Tensor x = leaf({1, 2, 3, 4});
  const Tensor y = x.clone();
  const Tensors halves = tg::split(y, 2);
  const Tensors elements = tg::unbind(y);
  halves[1] *= 3;
  elements[0] += elements[3];
  tg::sum(halves[0]).backward();
  EXPECT_TRUE(has_values(y, {13, 2, 9, 12}));
  EXPECT_TRUE(has_values(x.grad(), {1, 1, 0, 3}));
}

TEST_F(Writes, ToALeafNeedNoGradGuard) {
  const Tensor x = leaf({1, 2});
  const Tensor view = x[0];
  EXPECT_TRUE(throws<AutogradError>([&] { x += 1; }, {"leaf", "NoGradGuard"}));
  EXPECT_TRUE(throws<AutogradError>([&] { view *= 2; }, {"view of a leaf"}));
  EXPECT_TRUE(
      throws<AutogradError>([&] { tg::index_fill_(x, tg::tensor({0}), 0, 0); }, {"index_fill_"}));
  EXPECT_EQ(x.version(), 0);
  {
    const tg::NoGradGuard no_grad;
    x += 1;
  }
  (view * x[1]).backward();
  EXPECT_TRUE(has_values(x.grad(), {3, 2}));
}

TEST_F(Writes, ThatAreTrackedRefuseAViewMadeUnderNoGradGuard) {
  const Tensor v = leaf({5}, {});
  for (const Tensor& base : {doubles({1, 2}), leaf({1, 2}).clone()}) {
    const Tensor view = [&] {
      const tg::NoGradGuard no_grad;
      return base[Slice()];
    }();
    EXPECT_TRUE(throws<AutogradError>([&] { view.at(0) = v; }, {"NoGradGuard"}));
    EXPECT_TRUE(has_values(base, {1, 2}));
  }
}

TEST_F(Writes, ThatAreTrackedRefuseABaseThatOverlapsItself) {
  std::vector<double> memory = {1, 2, 3};
  const Tensor windows = tg::from_blob(memory.data(), {2, 2}, {.strides = {1, 1}});
  EXPECT_TRUE(
      throws<AutogradError>([&] { windows[0].at(0) = leaf({5}, {}); }, {"overlaps itself"}));
  windows.requires_grad_();
  tg::sum(windows[1] * windows[{Slice(), 0}]).backward();
  EXPECT_TRUE(has_values(windows.grad(), {2, 0, 4, 2}));
}

TEST_F(Writes, ThatHistoryDoesNotRecordSpoilLaterTrackedUses) {
  const auto unguarded = [](const Tensor& y) {
    const tg::NoGradGuard no_grad;
    return tg::add_(y, 1), __LINE__;
  };
  const auto detached = [](const Tensor& y) { return y.detach().at(0) = 5, __LINE__; };
  const auto declared = [](const Tensor& y) { return tg::declare_write(y), __LINE__; };
  for (int (*write)(const Tensor&) : {+unguarded, +detached, +declared}) {
    const Tensor x = leaf({1, 2});
    const Tensor y = x + 1;
    const Tensor view = y[1];
    const Tensor before = tg::sum(y);
    const std::string site = line_of_this_file(write(y));
    EXPECT_TRUE(throws<AutogradError>([&] { tg::sum(y); }, {site, "add"}));
    EXPECT_TRUE(throws<AutogradError>([&] { view.backward(); }, {site}));
    EXPECT_TRUE(throws<AutogradError>([&] { y += 1; }, {site}));
    EXPECT_NO_THROW(tg::sum(y.detach()));
    before.backward();
    EXPECT_TRUE(has_values(x.grad(), {1, 1}));
  }
}

TEST_F(Writes, RequiresGradMakesAViewItsOwnBaseAndABasesViewsTracked) {
  const Tensor base = doubles({1, 2, 3});
  const Tensor head = base[Slice(0, 2)];
  const Tensor own = base[Slice(1, 3)].requires_grad_();
  EXPECT_TRUE(own.is_leaf() && !base.requires_grad() && !head.requires_grad());
  base.requires_grad_();
  tg::sum(head * own).backward();
  EXPECT_TRUE(has_values(base.grad(), {2, 3, 0}));
  EXPECT_TRUE(has_values(own.grad(), {1, 2}));
}

TEST_F(Writes, KeepTheOldValuesThatTheirOwnGradientNeeds) {
  const Tensor x = leaf({2, 3});
  const Tensor y = x.clone();
  y *= y;
  y *= x;
  y /= x;
  tg::put_along_axis_(y, tg::tensor({0}), y[Slice(1, 2)], 0, {tg::Reduce::Mul});
  tg::put_along_axis_(y, tg::tensor({1}), doubles({4}), 0, {tg::Reduce::Amax});
  tg::sum(y).backward();
  EXPECT_TRUE(has_values(y, {36, 9}));
  EXPECT_TRUE(is_close(x.grad(), doubles({36, 30}), 1e-14));
}

TEST_F(Writes, BesideSavedElementsLeaveARecurrenceOnOneBufferLegal) {
  const Tensor w = leaf({0.5, -1, 2, 0.25}, {2, 2});
  Tensor state = doubles({1, -1});
  const Tensor rows = tg::zeros({6, 2}, DType::Float64);
  const Tensor columns = tg::zeros({2, 6}, DType::Float64);
  rows.at(0) = state;
  columns.at({Slice(), 0}) = state;
  for (int t = 0; t < 5; ++t) {
    state = tg::tanh(tg::matmul(state, w));
    rows.at(t + 1) = tg::tanh(tg::matmul(rows[t], w));
    columns.at({Slice(), t + 1}) = tg::tanh(tg::matmul(columns[{Slice(), t}], w));
  }
  const Tensor expected = tg::grad(tg::sum(state), w)[0];
  EXPECT_TRUE(is_close(tg::grad(tg::sum(rows[5]), w)[0], expected, 1e-14));
  EXPECT_TRUE(is_close(tg::grad(tg::sum(columns[{Slice(), 5}]), w)[0], expected, 1e-14));
}

TEST_F(Writes, ToASavedElementAreNamedWithTheOpThatSaved) {
  const Tensor first = tg::tensor({0});
  const Tensor one = doubles({1});
  using Write = std::function<int(const Tensor&)>;
  const std::vector<std::pair<std::string, Write>> writes = {
      {"setitem", [](auto& y) { return y.at(1) = 0, __LINE__; }},
      {"setitem", [&](auto& y) { return tg::setitem(y, {first}, 0), __LINE__; }},
      {"add_", [](auto& y) { return y += 1, __LINE__; }},
      {"", [&](auto& y) { return y.at(first) *= 2, __LINE__; }},
      {"fill_", [](auto& y) { return tg::fill_(y[0], 1), __LINE__; }},
      {"scatter_", [&](auto& y) { return tg::scatter_(y, first, one), __LINE__; }},
      {"index_add_", [&](auto& y) { return tg::index_add_(y, first, 0, one), __LINE__; }},
      {"masked_fill_", [&](auto& y) { return tg::masked_fill_(y, y > 0, 1), __LINE__; }},
      {"put_along_axis_", [&](auto& y) { return tg::put_along_axis_(y, first, 1, 0), __LINE__; }},
  };
  for (const auto& [name, write] : writes) {
    const Tensor x = leaf({1, 2});
    const Tensor y = tg::exp(x);
    const Tensor loss = tg::sum(y) * 0;
    const std::string site = line_of_this_file(write(y));
    EXPECT_TRUE(throws<AutogradError>([&] { loss.backward(); },
                                      {"exp", name, site, "clone()", "PreserveSavedGuard"}));
    EXPECT_FALSE(x.has_grad());
  }
}

TEST_F(Writes, ToWhatWasNotSavedOrIsNotRunDoNoHarm) {
  const auto softmax = [](const Tensor& x) { return tg::softmax(x, 0); };
  const auto log_softmax = [](const Tensor& x) { return tg::log_softmax(x, 0); };
  const auto scaled = [](const Tensor& x) { return x * doubles({3, 4}); };
  const auto picked = [](const Tensor& x) { return tg::index_select(x, tg::tensor({1})); };
  for (Tensor (*op)(const Tensor&) : {&tg::exp, &tg::tanh, &tg::sigmoid, &tg::sqrt, &tg::relu,
                                      +softmax, +log_softmax, +scaled, +picked}) {
    const Tensor x = leaf({1, 2});
    const Tensor input = x.clone();
    const Tensor unused = tg::sin(input);
    const Tensor y = op(input)[0];
    input.at(Slice()) = 7;
    EXPECT_TRUE(is_identical(tg::grad(y, x)[0], tg::grad(op(x)[0], x)[0]));
  }
}

TEST_F(Writes, ToAnIndexOrMaskNeverChangeAGradient) {
  using Op = Tensor (*)(const Tensor&, const Tensor&);
  const std::vector<std::pair<DType, Op>> ops = {
      {DType::Int64, [](auto& x, auto& i) { return tg::index_select(x, i); }},
      {DType::Int32, [](auto& x, auto& i) { return x[i]; }},
      {DType::Int64, [](auto& x, auto& i) { return tg::index_copy(x, i, 0, x * 2); }},
      {DType::Int64,
       [](auto& x, auto& i) { return tg::put_along_axis(x, i, x, 0, {tg::Reduce::Mul}); }},
      {DType::Bool, [](auto& x, auto& m) { return tg::masked_fill(x, m, 0); }},
      {DType::Bool, [](auto& x, auto& m) { return tg::where(m, x, 0); }},
  };
  for (const auto& [dtype, op] : ops) {
    const Tensor x = leaf({2, 3, 5});
    const Tensor index = tg::tensor({1, 0, 1}).to(dtype);
    const Tensor expected = tg::grad(tg::sum(op(x, index)), x)[0];
    const Tensor loss = tg::sum(op(x, index));
    index.at(Slice()) = 0;
    try {
      loss.backward();
      EXPECT_TRUE(is_identical(x.grad(), expected));
    } catch (const AutogradError& error) {
      EXPECT_NE(std::string(error.what()).find("overwrote"), std::string::npos);
    }
  }
}

TEST_F(Writes, UnderPreserveSavedGuardKeepWhatBackwardNeeds) {
  const Tensor x = leaf({1, 2});
  const Tensor y = x.clone();
  const Tensor first = y * y;
  {
    const tg::PreserveSavedGuard preserve;
    y.at(0) = 5;
    const Tensor second = y * y;
    y += 1;
    y.at(0) = 9;
    EXPECT_TRUE(has_values(tg::grad(tg::sum(second), x)[0], {0, 4}));
  }
  tg::sum(first).backward();
  EXPECT_TRUE(has_values(x.grad(), {2, 4}));
}

TEST_F(Writes, ClearTheOverwrittenGradientEvenIfItIsNaN) {
  const Tensor x = leaf({1, 2});
  const Tensor y = x.clone();
  y.at(0) = 3;
  y.backward(doubles({NAN, 1}));
  EXPECT_TRUE(has_values(x.grad(), {0, 1}));
}

TEST_F(Writes, ThroughAPointerAreSeenOnceDeclared) {
  for (const int64_t written : {0, 1}) {
    const Tensor x = leaf({3});
    const Tensor factors = doubles({4, 5});
    const Tensor y = x * factors[0];
    tg::declare_write(factors[written]);
    factors.data<double>()[written] = 0;
    EXPECT_EQ(static_cast<bool>(throws<AutogradError>([&] { y.backward(); }, {"declare_write"})),
              written == 0);
  }
}

TEST_F(Writes, AreRefusedByReadOnlyMemory) {
  const std::vector<double> memory = {1, 2};
  const Tensor x = tg::from_blob(memory.data(), {2});
  EXPECT_TRUE(throws<tg::ValueError>([&] { x.at(0) = 5; }, {"read-only"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::add_(x[1].detach(), 5); }, {"read-only"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { x.data<double>(); }, {"read-only"}));
  EXPECT_TRUE(has_values(x, {1, 2}));
}

}  // namespace
}  // namespace test
