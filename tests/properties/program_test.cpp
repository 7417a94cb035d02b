#include "tests/properties/program.h"

#include <tapegrad/arrays.h>
#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <cmath>

#include "autograd/src/tape/history.h"
#include "grad_ops/src/derivatives/linear_map.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"
#include "tests/support/sanitizers.h"

namespace test {
namespace {

using Direction = std::vector<long double>;
using Tensors = std::vector<Tensor>;

Direction random_direction(Program& program) {
  Direction direction(program.formula.input_count());
  for (long double& entry : direction) entry = 2 * program.random.unit() - 1;
  return direction;
}

/// The formula's loss at the inputs plus `a * u + b * v`.
long double loss_at(const Program& program, long double a, const Direction& u, long double b,
                    const Direction& v) {
  Direction shift(u.size());
  for (size_t i = 0; i < shift.size(); ++i) shift[i] = a * u[i] + b * v[i];
  return program.formula.evaluate(shift)[program.shadow.terms_of(program.loss)[0]];
}

/// The sum of each gradient times its part of the direction. An undefined gradient is zero.
Tensor along(const Direction& direction, const Tensors& gradients, const Tensors& leaves) {
  Tensor total = tg::zeros({}, DType::Float64);
  auto next = direction.begin();
  for (size_t i = 0; i < leaves.size(); ++i) {
    const std::vector<double> part(next, next + leaves[i].numel());
    next += leaves[i].numel();
    if (!gradients[i].defined()) continue;
    total = total + tg::sum(gradients[i] * tg::from_vector(part, leaves[i].shape()));
  }
  return total;
}

void expect_values(const Program& program) {
  const auto values = program.formula.evaluate(Direction(program.formula.input_count()));
  for (const Variable& x : program.variables) {
    std::vector<double> expected;
    for (const Formula::Term term : program.shadow.terms_of(x)) {
      expected.push_back(static_cast<double>(values[term]));
    }
    EXPECT_TRUE(is_close(x.tensor, tg::from_vector(expected, x.shape()), 1e-12));
    EXPECT_EQ(x.tensor.requires_grad(), program.shadow.is_tracked(x)) << "buffer " << x.buffer;
  }
}

void expect_first_derivative(Program& program, const Tensors& gradients) {
  constexpr long double kStep = 1e-7L;
  const Direction u = random_direction(program);
  const auto slope = static_cast<double>(
      (loss_at(program, kStep, u, 0, u) - loss_at(program, -kStep, u, 0, u)) / (2 * kStep));
  EXPECT_NEAR(along(u, gradients, program.leaves).item<double>(), slope,
              1e-7 * (1 + std::abs(slope)));
}

void expect_second_derivative(Program& program, const Tensors& gradients) {
  constexpr long double kStep = 1e-5L;
  const Direction u = random_direction(program);
  const Direction v = random_direction(program);
  long double difference = 0;
  for (const long double a : {kStep, -kStep}) {
    difference += (loss_at(program, a, u, kStep, v) - loss_at(program, a, u, -kStep, v)) / a;
  }
  const auto curvature = static_cast<double>(difference / (4 * kStep));
  const Tensors second =
      tg::grad(along(u, gradients, program.leaves), program.leaves, {.allow_unused = true});
  EXPECT_NEAR(along(v, second, program.leaves).item<double>(), curvature,
              1e-5 * (1 + std::abs(curvature)));
}

/// The tangents of `outputs` along each direction, from one forward sweep over the program's tape.
Tensors tangents_along(const std::vector<Direction>& directions, const Program& program,
                       const Tensors& outputs) {
  tg::PoolVector<tg::Edge> sources, ends;
  Tensors batches;
  for (ptrdiff_t first = 0; const Tensor& leaf : program.leaves) {
    Tensors rows;
    for (const Direction& direction : directions) {
      const std::vector<double> part(direction.begin() + first,
                                     direction.begin() + first + leaf.numel());
      rows.push_back(tg::from_vector(part, leaf.shape()));
    }
    first += leaf.numel();
    sources.push_back(tg::edge_of(leaf));
    batches.push_back(tg::stack(rows));
  }
  for (const Tensor& x : outputs) ends.push_back(x.defined() ? tg::edge_of(x) : nullptr);
  const tg::NoGradGuard no_grad;
  return tg::LinearMap(sources, ends).push(batches);
}

/// Every element of every variable, against the formula's own differences.
void expect_tangents(Program& program, size_t count) {
  constexpr long double kStep = 1e-7L;
  std::vector<Direction> directions(count);
  for (Direction& direction : directions) direction = random_direction(program);
  std::vector<Variable> all = program.variables;
  all.push_back(program.loss);
  Tensors outputs;
  for (const Variable& x : all) outputs.push_back(x.tensor);
  const Tensors found = tangents_along(directions, program, outputs);
  for (size_t k = 0; k < count; ++k) {
    Direction shift = directions[k];
    for (long double& entry : shift) entry *= kStep;
    const auto above = program.formula.evaluate(shift);
    for (long double& entry : shift) entry = -entry;
    const auto below = program.formula.evaluate(shift);
    for (size_t i = 0; i < all.size(); ++i) {
      std::vector<double> slopes;
      for (const Formula::Term term : program.shadow.terms_of(all[i])) {
        slopes.push_back(static_cast<double>((above[term] - below[term]) / (2 * kStep)));
      }
      const Tensor expected = tg::from_vector(slopes, all[i].shape());
      EXPECT_TRUE(
          is_close(found[i].defined() ? found[i][k] : tg::zeros_like(expected), expected, 1e-7))
          << "variable " << i;
    }
  }
}

/// Forward over reverse, against two backward passes.
void expect_tangents_of_gradients(Program& program, const Tensors& gradients) {
  const Direction u = random_direction(program);
  const Tensor slope = along(u, gradients, program.leaves);
  if (!slope.requires_grad()) return;
  const Tensors expected =
      tg::grad(slope, program.leaves, {.retain_graph = true, .allow_unused = true});
  const Tensors found = tangents_along({u, u}, program, gradients);
  for (size_t i = 0; i < found.size(); ++i) {
    const Tensor zeros = tg::zeros_like(program.leaves[i]);
    EXPECT_TRUE(is_close(found[i].defined() ? found[i][1] : zeros,
                         expected[i].defined() ? expected[i] : zeros, 1e-10));
  }
}

/// Returns whether backward refused.
bool check_program(uint64_t seed, double preserve_rate) {
  Program program(seed, preserve_rate);
  SCOPED_TRACE(program.listing);
  expect_values(program);
  const Shadow::Outcome outcome = program.shadow.backward_from(program.loss);
  // Observers send views' gradients by another route.
  for (const Variable& x : program.variables) {
    if (seed % 3 == 0 && x.tensor.requires_grad()) x.tensor.register_hook([](const Tensor&) {});
  }
  if (preserve_rate == 1) expect_tangents(program, 1 + seed % 5 / 3);
  // With the handles gone, backward may reuse their memory.
  if (seed % 2 == 0) program.variables.clear();
  try {
    program.loss.tensor.backward({.retain_graph = true});
  } catch (const tg::AutogradError& error) {
    EXPECT_NE(outcome, Shadow::Outcome::Succeeds) << error.what();
    EXPECT_NE(std::string(error.what()).find("program.cpp:"), std::string::npos) << error.what();
    for (const Tensor& leaf : program.leaves) EXPECT_FALSE(leaf.has_grad());
    return true;
  }
  EXPECT_NE(outcome, Shadow::Outcome::Throws);
  expect_first_derivative(program, {program.leaves[0].grad(), program.leaves[1].grad()});
  const Tensors recorded =
      tg::grad(program.loss.tensor, program.leaves, {.create_graph = true, .allow_unused = true});
  expect_first_derivative(program, recorded);
  expect_tangents_of_gradients(program, recorded);
  expect_second_derivative(program, recorded);
  return false;
}

class RandomPrograms : public LeakChecked {
 protected:
  static constexpr int kCount = kSanitized ? 400 : 2000;

  static int count_refusals(int first_seed, double preserve_rate) {
    int refusals = 0;
    for (int seed = first_seed; seed < first_seed + kCount && !HasFailure(); ++seed) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      EXPECT_NO_THROW(refusals += check_program(seed, preserve_rate) ? 1 : 0);
    }
    return refusals;
  }
};

TEST_F(RandomPrograms, GiveTheTrueGradientUnderPreserveSavedGuard) {
  EXPECT_EQ(count_refusals(0, 1), 0);
}

TEST_F(RandomPrograms, RefuseOnlyWhenASavedElementWasOverwritten) {
  const int refusals = count_refusals(kCount, 0);
  EXPECT_GT(refusals, kCount / 20);
  EXPECT_LT(refusals, kCount / 2);
}

TEST_F(RandomPrograms, MayMixPreservedAndPlainWrites) {
  const int refusals = count_refusals(2 * kCount, 0.6);
  EXPECT_GT(refusals, 0);
  EXPECT_LT(refusals, kCount / 2);
}

}  // namespace
}  // namespace test
