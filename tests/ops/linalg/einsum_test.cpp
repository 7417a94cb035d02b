#include <gtest/gtest.h>
#include <tapegrad/arrays.h>
#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/errors.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/profiler.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "tests/support/expect.h"
#include "tests/support/plain_einsum.h"

namespace test {
namespace {

/// A call on small whole numbers, so that every order of summing gives the same.
struct RandomEinsum {
  RandomEinsum(Random& random, DType dtype) {
    // Few long labels reach the choices of layout, and many short ones those of order.
    const bool is_long = random.chance(0.3);
    const std::string letters = std::string("aZbYcX").substr(0, is_long ? 4 : 6);
    std::map<char, int64_t> sizes;
    for (const char c : letters) {
      sizes[c] = is_long && random.chance(0.5) ? 17
                 : random.chance(0.02)         ? 0
                                               : random.between(2, 3);
    }
    for (int64_t left = random.between(1, is_long ? 3 : 7); left > 0; --left) {
      Shape shape;
      const int64_t count = random.between(0, is_long ? 3 : 4);
      const int64_t ellipsis_at = is_long ? -1 : random.between(0, 8);
      const char short_one = random.chance(0.3) ? letters[random.between(0, 3)] : ' ';
      for (int64_t i = 0; i <= count; ++i) {
        if (i == ellipsis_at) {
          subscripts += "...";
          for (int64_t size = random.between(2, 4); size < 4; ++size) {
            shape.push_back(random.chance(0.2) ? 1 : size);
          }
        }
        if (i == count) break;
        subscripts += letters[random.between(0, std::ssize(letters) - 1)];
        shape.push_back(subscripts.back() == short_one ? 1 : sizes[subscripts.back()]);
      }
      subscripts += left > 1 ? ", " : "";
      for (Value& x : arrays.emplace_back(shape, dtype).values) {
        x = {static_cast<double>(
                 random.between(is_unsigned(dtype) ? 0 : -2, is_unsigned(dtype) ? 1 : 2)),
             static_cast<double>(tg::is_complex(dtype) ? random.between(-1, 1) : 0)};
      }
    }
    if (random.chance(0.2)) return;
    std::string output;
    for (const char c : letters) {
      if (subscripts.find(c) == std::string::npos || random.chance(0.5)) continue;
      output.insert(random.between(0, std::ssize(output)), 1, c);
    }
    subscripts += " -> " + output.insert(random.between(0, std::ssize(output)), "...");
  }

  std::string subscripts;
  std::vector<Array> arrays;
};

TEST(Einsum, MatchesAPlainLoopOnRandomSubscripts) {
  Random random(1);
  constexpr DType kDTypes[] = {DType::Float64, DType::Complex128, DType::Int8, DType::Bool,
                               DType::Float64};
  for (int round = 0; round < 1000; ++round) {
    const DType dtype = kDTypes[round % 5];
    RandomEinsum call(random, dtype);
    SCOPED_TRACE(testing::Message() << "round " << round << ": " << call.subscripts);
    std::vector<Tensor> operands;
    for (const Array& x : call.arrays) {
      operands.push_back(laid_out(x.to_tensor(), kLayouts[random.between(0, 4) % 3]));
    }
    const int64_t place = random.between(0, std::ssize(operands) - 1);
    if (dtype == DType::Float64) operands[place] = operands[place].detach().requires_grad_();
    const Tensor found = tg::einsum(call.subscripts, operands);
    const Tensor expected = plain_einsum(call.subscripts, call.arrays).value().to_tensor();
    ASSERT_TRUE(is_close(found.detach(), expected, 0));
    if (dtype != DType::Float64) continue;

    // It is linear in each operand, so a gradient says what another value of that would give.
    const Tensor weights = tg::reshape(tg::arange(found.numel()) % 5, found.shape()).to(dtype);
    const Tensor gradient = tg::grad({tg::sum(found * weights)}, {operands[place]})[0];
    for (Value& x : call.arrays[place].values) x = static_cast<double>(random.between(-3, 3));
    const Tensor other = plain_einsum(call.subscripts, call.arrays).value().to_tensor();
    ASSERT_EQ(tg::sum(gradient * call.arrays[place].to_tensor()).item<double>(),
              tg::sum(other * weights).item<double>());
  }
}

TEST(Einsum, PointsAtTheFault) {
  const Tensor x = tg::ones({2, 3});
  const auto call = [](const std::string& subscripts, const std::vector<Tensor>& operands) {
    return [=] { tg::einsum(subscripts, operands); };
  };
  const std::pair<const char*, const char*> malformed[] = {
      {"i1", "'1' at position 1"},        {"i..j", "'.' at position 1"},
      {"ij- >i", "'-' at position 2"},    {"...i...", "position 4"},
      {"ij->i,j", "',' at position 5"},   {"ij->i->i", "'->' at position 5"},
      {"ij->k", "'k' at position 4"},     {"ij->ii", "'i' at position 5"},
      {"i\xC3\xA9", "'?' at position 1"}, {"ij,", "2 operands, but got 1"}};
  for (const auto& [subscripts, part] : malformed) {
    EXPECT_TRUE(throws<tg::ValueError>(call(subscripts, {x}), {"einsum: ", part}));
  }
  EXPECT_TRUE(throws<tg::ValueError>(call("", {}), {"got 0"}));
  EXPECT_TRUE(throws<tg::ShapeError>(call("ij,i", {x, x}), {"operand 1", "[2, 3]", "'i'"}));
  EXPECT_TRUE(throws<tg::ShapeError>(call("i...jk", {x}), {"3 axes"}));
  EXPECT_TRUE(throws<tg::ShapeError>(call("ii", {tg::ones({1, 3})}), {"diagonal", "'i'"}));
  EXPECT_TRUE(throws<tg::ShapeError>(call("...j->j", {x}), {"the output lacks it"}));
  EXPECT_TRUE(throws<tg::ShapeError>(call("i,ij,ji", {tg::ones({1}), x, x}),
                                     {"'j' has size 3 in operand 1", "2 in operand 2"}));
  EXPECT_TRUE(throws<tg::ShapeError>(call("...,...", {x, tg::ones({2})}), {"axis -1 of '...'"}));
  const Tensor many = tg::ones(std::vector<int64_t>(26, 1));
  EXPECT_TRUE(throws<tg::ShapeError>(
      call("abcdefghijklmnopqrstuvwxyz,ABCDEFGHIJKLMNOPQRSTUVWXYZ,...->...", {many, many, many}),
      {"64 labels"}));
}

/// The bytes of all the tensors that a call makes.
int64_t bytes_made(const std::string& subscripts, const std::vector<Tensor>& operands) {
  const tg::ProfilerGuard profiler;
  tg::einsum(subscripts, operands);
  return profiler.ops().at(0).bytes;
}

TEST(Einsum, ContractsInAnOrderThatKeepsItsTermsSmall) {
  const Tensor square = tg::ones({200, 200}), vector = tg::ones({200});
  EXPECT_LT(bytes_made("ab,bc,cd,d", {square, square, square, vector}), 10'000);
  EXPECT_LT(bytes_made("a,c,ab,cd,bd", {vector, vector, square, square, square}), 10'000);
  EXPECT_LT(bytes_made("ab,cd->", {square, square}), 4000);
  // A chain of 50, in a scattered order, with a vector at one end.
  const std::string letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  std::string chain;
  for (size_t i = 0; i < 50; ++i) chain += letters.substr(i * 7 % 50, 2) + ",";
  std::vector<Tensor> links(50, tg::roll(tg::eye(200), 1, 1));
  links.push_back(tg::arange(200).to(DType::Float32));
  EXPECT_TRUE(is_identical(tg::einsum(chain + letters[50], links), tg::roll(links.back(), -50)));
  EXPECT_LT(bytes_made(chain + letters[50], links), 100'000);
}

TEST(Einsum, TakesAThousandOperands) {
  std::string subscripts = "j";
  for (int i = 0; i < 1000; ++i) subscripts += i % 2 == 0 ? ",ij" : ",ji";
  std::vector<Tensor> operands(1001, tg::tensor({{1, 2}, {0.5, -1}}));
  operands[0] = tg::tensor({3.0, 4.0});
  EXPECT_TRUE(has_values(tg::einsum(subscripts, operands), {14}));
}

TEST(Einsum, CopiesNoOperandThatAProductCanRead) {
  const Tensor heads = tg::ones({2, 40, 3, 50}), images = tg::ones({2, 30, 12, 12});
  EXPECT_LT(bytes_made("bqhd,bkhd->bhqk", {heads, heads}), 4 * 2 * 3 * 40 * 40 + 4000);
  EXPECT_LT(bytes_made("bchw,oc->bohw", {images, tg::ones({5, 30})}), 4 * 2 * 5 * 144 + 4000);
  EXPECT_TRUE(tg::einsum("bchw,oc->bohw", {images, tg::ones({5, 30})}).is_contiguous());
}

TEST(Einsum, IsAViewOnlyIfNoLabelIsSummed) {
  const Tensor x = tg::zeros({2, 2}), column = tg::zeros({2, 1});
  tg::einsum("ii->i", {x}).at(tg::Ellipsis) = 1;
  EXPECT_TRUE(has_values(x, {1, 0, 0, 1}));
  tg::einsum("ij->i", {column}).at(tg::Ellipsis) = 1;
  EXPECT_TRUE(has_values(column, {0, 0}));
}

TEST(Einsum, PromotesBeforeItSumsAndRoundsOnce) {
  const Tensor flags = tg::ones({300}, DType::Bool);
  EXPECT_TRUE(is_identical(tg::einsum("i,->", {flags, tg::ones({}, DType::Int16)}),
                           tg::full({}, 300, DType::Int16)));
  const Tensor large = tg::full({4}, 1024, DType::Float16);
  const Tensor small = tg::full({}, 0x1p-12, DType::Float16);
  EXPECT_TRUE(is_identical(tg::einsum("i,i,", {large, large, small}), large[0]));
  EXPECT_TRUE(has_values(tg::einsum("i,j->", {tg::full({2}, NAN), tg::ones({0})}), {0}));
}

}  // namespace
}  // namespace test
