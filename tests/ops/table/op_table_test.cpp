#include "tests/ops/table/op_table.h"

#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/gradcheck.h>
#include <tapegrad/modes.h>
#include <tapegrad/views.h>

#include <cmath>
#include <tuple>

#include "tests/ops/table/operands.h"
#include "tests/ops/table/row_test.h"

namespace test {
namespace {

// The rows to which a test applies.
class DifferentiableOp : public OpTable {};
class InPlaceOp : public OpTable {};
class LargeOp : public OpTable {};

Tensors copies(const Tensors& tensors, Layout layout = Layout::Contiguous) {
  Tensors copied;
  for (const Tensor& tensor : tensors) copied.push_back(laid_out(tensor, layout));
  return copied;
}

int64_t element_count(const Tensors& tensors) {
  int64_t count = 0;
  for (const Tensor& tensor : tensors) count += tensor.numel();
  return count;
}

void expect_gradcheck(const Call& call, const Sample& sample, const Tensors& operands) {
  const std::vector<size_t> places = differentiable_places(sample);
  Tensors leaves;
  for (const size_t place : places) leaves.push_back(operands[place].detach().requires_grad_());
  if (element_count(leaves) == 0) return;
  const Tensors results = call(operands).list;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!is_fractional(results[i].dtype()) || results[i].numel() == 0) continue;
    const auto function = [&](const Tensors& inputs) {
      Tensors all = operands;
      for (size_t k = 0; k < places.size(); ++k) all[places[k]] = inputs[k];
      return call(all).list[i];
    };
    const tg::GradcheckOptions options{.fast = element_count(leaves) > 64};
    const auto first = tg::gradcheck(function, leaves, options);
    EXPECT_TRUE(static_cast<bool>(first)) << first;
    const auto second = tg::gradgradcheck(function, leaves, options);
    EXPECT_TRUE(static_cast<bool>(second)) << second;
  }
}

/// Compares Float64 gradients with a central difference along one random direction.
void expect_slope(const Call& call, const Tensors& operands, const std::vector<size_t>& places,
                  const Tensors& found) {
  constexpr double kStep = 1e-7;
  for (size_t k = 0; k < places.size(); ++k) {
    const Array direction(weights_like(found[k], 99));
    const auto results_at = [&](double step) {
      Array moved(operands[places[k]]);
      for (int64_t i = 0; i < moved.numel(); ++i) moved.values[i] += step * direction.values[i];
      Tensors all = operands;
      all[places[k]] = moved.to_tensor();
      return call(all).list;
    };
    const Tensors above = results_at(kStep);
    const Tensors below = results_at(-kStep);
    double numerical = 0;
    for (size_t r = 0; r < above.size(); ++r) {
      if (!is_fractional(above[r].dtype())) continue;
      const Arrays parts = to_arrays({weights_like(above[r], r), above[r], below[r]});
      for (int64_t i = 0; i < parts[0].numel(); ++i) {
        const Value change = parts[1].values[i] - parts[2].values[i];
        numerical += (std::conj(parts[0].values[i]) * change).real() / (2 * kStep);
      }
    }
    double analytic = 0;
    double squares = 0;
    const Array gradient(found[k]);
    for (int64_t i = 0; i < gradient.numel(); ++i) {
      analytic += gradient.values[i].real() * direction.values[i].real();
      squares += std::norm(gradient.values[i]);
    }
    EXPECT_NEAR(analytic, numerical, 1e-3 * (1 + std::sqrt(squares))) << "operand " << places[k];
  }
}

TEST_P(OpTable, MatchesItsReferenceInEveryDTypeAndLayout) {
  ASSERT_FALSE(row.samples.empty());
  for_each_draw(row.samples, kAllDTypes, [&](const Sample&, const Tensors& drawn, DType) {
    for (const Layout layout : kLayouts) {
      SCOPED_TRACE("layout " + std::to_string(static_cast<int>(layout)));
      const Tensors operands = copies(drawn, layout);
      const Tensors results = row.call.run(operands).list;
      expect_reference(drawn, results);
      for (const Tensor& result : results) {
        EXPECT_FALSE(result.requires_grad());
        // A result that shared memory with an operand would change it here.
        if (!row.is_view) result.at(tg::Ellipsis) = 1;
      }
      EXPECT_TRUE(all_identical(operands, drawn)) << "an operand changed";
    }
  });
}

TEST_P(OpTable, AResultMadeWithoutRecordingTakesATrackedWrite) {
  if (row.is_view) return;
  for_each_draw(row.samples, only(DType::Float32), [&](const Sample&, const Tensors& drawn, DType) {
    const Tensors results = [&] {
      const tg::NoGradGuard no_grad;
      return row.call.run(copies(drawn, kLayouts[0])).list;
    }();
    for (const Tensor& result : results) {
      if (result.dtype() != DType::Float32) continue;
      result += tg::ones({}).requires_grad_();
      EXPECT_TRUE(result.requires_grad());
    }
  });
}

TEST_P(OpTable, TakesBroadcastOperands) {
  const DTypes dtypes = only(DType::Int16) | only(DType::Float32);
  bool tried = false;
  for_each_draw(row.samples, dtypes, [&](const Sample& sample, const Tensors& drawn, DType) {
    for (size_t place = 0; place < drawn.size(); ++place) {
      const Tensor& x = drawn[place];
      // Repeating would undo whatever the row arranged its values for.
      const bool arranged = sample[place].adjust || !sample[place].listed.empty();
      if (x.ndim() == 0 || x.numel() == 0 || arranged) continue;
      Tensors operands = drawn;
      operands[place] = tg::broadcast_to(x[0], x.shape());
      EXPECT_TRUE(all_close(row.call.run(operands).list, row.call.run(copies(operands)).list));
      tried = true;
    }
  });
  if (!tried) GTEST_SKIP() << "no sample has an operand that can be repeated";
}

TEST_P(OpTable, PassesGradcheckAndGradgradcheck) {
  for_each_draw(row.samples, kWidest, [&](const Sample& sample, Tensors operands, DType) {
    if (row.differentiable) expect_gradcheck(row.call.run, sample, operands);
    const std::vector<size_t> places = differentiable_places(sample);
    for (const size_t place : places) operands[place].requires_grad_();
    for (const Tensor& result : row.call.run(operands).list) {
      const bool tracked = row.differentiable && !places.empty() && is_fractional(result.dtype());
      EXPECT_EQ(result.requires_grad(), tracked);
    }
  });
}

TEST_P(DifferentiableOp, HasTheSameGradientsHoweverTheyAreAskedFor) {
  for_each_draw(
      row.samples, kDifferentiable, [&](const Sample& sample, const Tensors& drawn, DType dtype) {
        const std::vector<size_t> places = differentiable_places(sample);
        const DType wide = tg::is_complex(dtype) ? DType::Complex128 : DType::Float64;
        const Tensors expected = gradients(row.call.run, with_dtype(sample, drawn, wide), {places});
        for (const Layout layout : kLayouts) {
          const Tensors found = gradients(row.call.run, copies(drawn, layout), {places, layout});
          EXPECT_TRUE(all_close(found, expected, kGradientRoundings)) << static_cast<int>(layout);
        }
        const Tensors recorded =
            gradients(row.call.run, drawn, {.places = places, .create_graph = true});
        EXPECT_TRUE(all_close(recorded, expected, kGradientRoundings)) << "with create_graph";
        for (size_t k = 0; k < places.size(); ++k) {
          const Tensors alone = gradients(row.call.run, drawn, {{places[k]}});
          EXPECT_EQ(alone[0].dtype(), dtype);
          EXPECT_TRUE(all_close(alone, {expected[k]}, kGradientRoundings)) << "only " << places[k];
        }
      });
}

TEST_P(InPlaceOp, GivesTheSameInPlace) {
  for_each_draw(
      row.samples, kAllDTypes, [&](const Sample& sample, const Tensors& drawn, DType dtype) {
        if (!fits_in_place(row, drawn)) {
          const Tensors operands = copies(drawn);
          EXPECT_TRUE(throws<tg::Error>([&] { row.twin.run(operands); }));
          EXPECT_TRUE(all_identical(operands, drawn));
          return;
        }
        const Tensor expected = row.call.run(drawn).list[0];
        for (const Layout layout : kLayouts) {
          const Tensors operands = copies(drawn, layout);
          const int64_t version = operands[0].version();
          const Tensor returned = row.twin.run(operands).list[0];
          EXPECT_EQ(returned.data<const void>(), operands[0].data<const void>());
          EXPECT_TRUE(all_close({operands[0]}, {expected}));
          EXPECT_TRUE(operands[0].version() > version || is_identical(expected, drawn[0]));
          if (!row.differentiable || (only(dtype) & kWidest) == 0) continue;
          const Pass pass{differentiable_places(sample), layout};
          EXPECT_TRUE(all_close(gradients(twin_on_copy(layout), drawn, pass),
                                gradients(row.call.run, drawn, pass), kGradientRoundings));
        }
        if (row.differentiable && dtype == DType::Float64) {
          expect_gradcheck(twin_on_copy(Layout::Reversed), sample, drawn);
        }
      });
}

TEST_P(LargeOp, GivesTheSameBitsAtAnyThreadCount) {
  // Long Float32 sums of either sign lose digits against a result near zero.
  constexpr double kLongSums = 100;
  const DTypes dtypes = only((row.accepted & kFloats) != 0 ? DType::Float32 : DType::Int64);
  for_each_draw(
      row.large_samples, dtypes, [&](const Sample& sample, const Tensors& operands, DType dtype) {
        const bool has_gradients = row.differentiable && dtype == DType::Float32;
        const Pass pass{differentiable_places(sample)};
        Tensors results;
        Tensors found;
        for (const int threads : {1, 2, 5}) {
          const ThreadCount count(threads);
          const Tensors new_results = row.call.run(operands).list;
          const Tensors new_found =
              has_gradients ? gradients(row.call.run, operands, pass) : Tensors();
          if (threads == 1) std::tie(results, found) = std::tie(new_results, new_found);
          EXPECT_TRUE(all_identical(new_results, results)) << threads << " threads";
          EXPECT_TRUE(all_identical(new_found, found)) << "gradients at " << threads << " threads";
        }
        expect_reference(operands, results, kLongSums);
        if (row.twin.run && fits_in_place(row, operands)) {
          EXPECT_TRUE(all_identical(twin_on_copy(Layout::Contiguous)(operands).list, results));
        }
        if (!has_gradients) return;
        const Tensors wide = with_dtype(sample, operands, DType::Float64);
        const Tensors expected = gradients(row.call.run, wide, pass);
        EXPECT_TRUE(all_close(found, expected, kLongSums));
        expect_slope(row.call.run, wide, pass.places, expected);
      });
}

void expect_refusal(const Call& call, const Tensors& operands, const Refusal& refusal,
                    const std::string& prefix) {
  const Tensors before = copies(operands);
  const int64_t version = operands.empty() ? 0 : operands[0].version();
  try {
    call(operands);
    ADD_FAILURE() << "did not throw; expected '" << refusal.message_part << "'";
  } catch (const std::exception& error) {
    const std::string message = error.what();
    EXPECT_TRUE(refusal.has_type(error)) << "wrong type: " << message;
    EXPECT_TRUE(message.starts_with(prefix)) << message;
    EXPECT_NE(message.find(refusal.message_part), std::string::npos) << message;
  }
  EXPECT_TRUE(all_identical(operands, before));
  EXPECT_TRUE(operands.empty() || operands[0].version() == version);
}

TEST_P(OpTable, RefusesBadOperands) {
  for (const Refusal& refusal : row.refusals) {
    const Tensors operands =
        draw(refusal.sample, (row.accepted & kFloats) != 0 ? DType::Float32 : DType::Int64);
    expect_refusal(refusal.call ? refusal.call : row.call.run, operands, refusal, row.call.name);
    if (row.twin.run && !refusal.call) expect_refusal(row.twin.run, operands, refusal, "");
  }
  for (const Sample& sample : row.samples) {
    for (const DType dtype : each_of(kAllDTypes & ~row.accepted)) {
      EXPECT_TRUE(
          throws<tg::DTypeError>([&] { row.call.run(draw(sample, dtype)); }, {row.call.name}))
          << dtype;
    }
  }
  for (size_t place = 0; place < row.samples.at(0).size(); ++place) {
    Tensors operands = draw(row.samples[0], each_of(row.accepted).back());
    operands[place] = Tensor();
    const bool in_subscript =
        row.call.name.ends_with("item") && row.samples[0][place].role != Input::Role::Numbers;
    const auto refused = in_subscript ? throws<tg::IndexError> : throws<tg::ValueError>;
    EXPECT_TRUE(refused([&] { row.call.run(operands); }, {})) << "undefined " << place;
    EXPECT_TRUE(!row.twin.run || refused([&] { row.twin.run(operands); }, {})) << place;
  }
}

bool has_twin(const Row& row) { return row.twin.run != nullptr; }
bool has_large_sample(const Row& row) { return !row.large_samples.empty(); }

INSTANTIATE_TEST_SUITE_P(, OpTable, testing::Range(size_t{0}, op_table().rows.size()), row_label);
INSTANTIATE_TEST_SUITE_P(, DifferentiableOp, rows_where(is_differentiable), row_label);
INSTANTIATE_TEST_SUITE_P(, InPlaceOp, rows_where(has_twin), row_label);
INSTANTIATE_TEST_SUITE_P(, LargeOp, rows_where(has_large_sample), row_label);

}  // namespace
}  // namespace test
