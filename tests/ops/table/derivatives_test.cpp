// Each row's other derivatives, against the gradients that op_table_test.cpp has checked.

#include <tapegrad/tapegrad.h>

#include <cmath>
#include <optional>
#include <set>

#include "autograd/src/tape/history.h"
#include "grad_ops/src/derivatives/linear_map.h"
#include "tests/ops/table/operands.h"
#include "tests/ops/table/row_test.h"

namespace test {
namespace {

using tg::JacobianMode;

class DerivativesOfOp : public OpTable {
 protected:
  /// The row's call, as a function of the operands that get a gradient.
  tg::TensorListFunction function_of(const Tensors& operands,
                                     const std::vector<size_t>& places) const {
    return [this, operands, places](const Tensors& inputs) {
      Tensors all = operands;
      for (size_t k = 0; k < places.size(); ++k) all[places[k]] = inputs[k];
      return row.call.run(all).list;
    };
  }

  /// Calls `check` with each Float64 sample as a function of one list of all its numbers, which
  /// gives one list of all its results.
  void for_each_flat_call(
      const std::function<void(const tg::TensorFunction&, const Tensor&)>& check) const {
    for_each_draw(
        row.samples, only(DType::Float64), [&](const Sample& sample, const Tensors& drawn, DType) {
          const std::vector<size_t> places = differentiable_places(sample);
          Tensors parts;
          for (const size_t place : places) parts.push_back(tg::flatten(drawn[place]));
          if (parts.empty() || tg::concat(parts).numel() == 0) return;
          const auto flat = [&](const Tensor& x) {
            Tensors inputs;
            for (int64_t first = 0; const size_t place : places) {
              const Tensor& operand = drawn[place];
              inputs.push_back(
                  tg::reshape(x[tg::Slice(first, first + operand.numel())], operand.shape()));
              first += operand.numel();
            }
            Tensors results = {tg::zeros({0}, DType::Float64)};
            const tg::TensorList all = function_of(drawn, places)(inputs);
            for (const Tensor& result : all.tensors()) {
              if (is_fractional(result.dtype())) results.push_back(tg::flatten(tg::real(result)));
            }
            return tg::concat(results);
          };
          const Tensor x = tg::concat(parts);
          // Dense matrices of the few larger samples would take most of the time.
          if (x.numel() * std::max(x.numel(), flat(x).numel()) <= 100'000) check(flat, x);
        });
  }
};

Tensors picked(const Tensors& operands, const std::vector<size_t>& places) {
  Tensors inputs;
  for (const size_t place : places) inputs.push_back(operands[place]);
  return inputs;
}

Tensors directions_for(const Tensors& inputs, uint64_t seed) {
  Tensors directions;
  for (const Tensor& x : inputs) directions.push_back(weights_like(x, seed++));
  return directions;
}

double inner_product(const Tensor& a, const Tensor& b) {
  const Arrays both = to_arrays({a, b});
  double total = 0;
  for (int64_t i = 0; i < both[0].numel(); ++i) {
    total += (std::conj(both[0].values[i]) * both[1].values[i]).real();
  }
  return total;
}

/// ⟨u, Jv⟩ = ⟨Jᵀu, v⟩, for the u of `gradients`.
void expect_adjoint(const Tensors& tangents, const Tensors& transposed, const Tensors& directions) {
  double forward = 0;
  double reverse = 0;
  double squares = 0;
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i].defined() || !is_fractional(tangents[i].dtype())) continue;
    forward += inner_product(weights_like(tangents[i], i), tangents[i]);
  }
  for (size_t k = 0; k < directions.size(); ++k) {
    if (!directions[k].defined()) continue;
    reverse += inner_product(transposed[k], directions[k]);
    squares += inner_product(transposed[k], transposed[k]);
  }
  EXPECT_NEAR(forward, reverse, 1e-11 * (1 + std::sqrt(squares)));
}

/// For each of `count` directions, the tangents of the results, all from one sweep.
std::vector<Tensors> tangents_of_batch(const tg::TensorListFunction& f, Tensors inputs, int count,
                                       Layout layout) {
  tg::PoolVector<tg::Edge> sources, outputs;
  Tensors batches;
  for (Tensor& x : inputs) {
    Tensors rows;
    for (int k = 0; k < count; ++k) rows.push_back(weights_like(x, 100 * k + batches.size()));
    batches.push_back(laid_out(tg::stack(rows), layout));
    sources.push_back(tg::edge_of(x = laid_out(x, layout).detach().requires_grad_()));
  }
  const tg::TensorList results = f(inputs);
  for (const Tensor& result : results.tensors()) outputs.push_back(tg::edge_of(result));
  const tg::NoGradGuard no_grad;
  // The guard makes a sweep go the careful way.
  std::optional<tg::DetectAnomalyGuard> guard;
  if (layout == Layout::Reversed) guard.emplace();
  std::vector<Tensors> found(static_cast<size_t>(count));
  for (const Tensor& batch : tg::LinearMap(sources, outputs).push(batches)) {
    for (int k = 0; k < count; ++k) found[k].push_back(batch.defined() ? batch[k] : Tensor());
  }
  return found;
}

TEST_P(DerivativesOfOp, ForwardModeIsTheAdjointOfReverse) {
  for_each_draw(row.samples, kWidest, [&](const Sample& sample, const Tensors& drawn, DType) {
    const std::vector<size_t> places = differentiable_places(sample);
    const tg::TensorListFunction f = function_of(drawn, places);
    const Tensors inputs = picked(drawn, places);
    const Tensors transposed = gradients(row.call.run, drawn, {places});
    const Tensors directions = directions_for(inputs, 0);
    expect_adjoint(tg::jvp(f, inputs, directions).tangents, transposed, directions);

    for (size_t k = 0; k < places.size() && places.size() > 1; ++k) {
      SCOPED_TRACE("only " + std::to_string(places[k]));
      Tensors alone(places.size());
      alone[k] = directions[k];
      expect_adjoint(tg::jvp(function_of(drawn, {places[k]}), inputs[k], alone[k]).tangents,
                     transposed, alone);
    }
    for (const Layout layout : kLayouts) {
      SCOPED_TRACE("a batch, in layout " + std::to_string(static_cast<int>(layout)));
      for (uint64_t k = 0; const Tensors& tangents : tangents_of_batch(f, inputs, 3, layout)) {
        expect_adjoint(tangents, transposed, directions_for(inputs, 100 * k++));
      }
    }
  });
}

TEST_P(DerivativesOfOp, HasTheSameTangentsInEveryDType) {
  for_each_draw(row.samples, kDifferentiable & ~kWidest,
                [&](const Sample& sample, const Tensors& drawn, DType dtype) {
                  const std::vector<size_t> places = differentiable_places(sample);
                  const Tensors wide = with_dtype(
                      sample, drawn, tg::is_complex(dtype) ? DType::Complex128 : DType::Float64);
                  const Tensors directions = directions_for(picked(drawn, places), 0);
                  const Tensors expected =
                      tg::jvp(function_of(wide, places), picked(wide, places), directions).tangents;
                  const auto [outputs, tangents] =
                      tg::jvp(function_of(drawn, places), picked(drawn, places), directions);
                  EXPECT_TRUE(all_close(tangents, expected, kGradientRoundings));
                  const Tensors of_batch = tangents_of_batch(
                      function_of(drawn, places), picked(drawn, places), 2, Layout::Contiguous)[0];
                  for (size_t i = 0; i < outputs.size(); ++i) {
                    EXPECT_EQ(tangents[i].dtype(), outputs[i].dtype());
                    EXPECT_TRUE(!of_batch[i].defined() ||
                                all_close({of_batch[i]}, {expected[i]}, kGradientRoundings));
                  }
                });
}

TEST_P(DerivativesOfOp, TangentsCanBeDifferentiated) {
  for_each_draw(row.samples, kWidest, [&](const Sample& sample, const Tensors& drawn, DType) {
    const std::vector<size_t> places = differentiable_places(sample);
    Tensors all = picked(drawn, places);
    for (const Tensor& direction : directions_for(all, 0)) all.push_back(direction);
    const auto tangents = [&](const Tensors& in) {
      const auto middle = in.begin() + std::ssize(places);
      return tg::jvp(function_of(drawn, places), Tensors(in.begin(), middle),
                     Tensors(middle, in.end()), {.create_graph = true})
          .tangents;
    };
    if (places.empty()) return;
    const auto report = tg::gradcheck(tangents, all, {.fast = true});
    EXPECT_TRUE(static_cast<bool>(report)) << report;
  });
}

Tensor as_dense(const tg::SparseDerivative& sparse, const Shape& shape) {
  return tg::index_put(tg::zeros(shape, DType::Float64), {sparse.rows, sparse.columns},
                       sparse.values);
}

/// One ordinary pass for each row.
Tensor jacobian_by_rows(const tg::TensorFunction& f, const Tensor& at) {
  const Tensor x = at.detach().requires_grad_();
  const Tensor y = f(x);
  Tensor rows = tg::zeros({y.numel(), x.numel()}, DType::Float64);
  for (int64_t i = 0; i < y.numel() && y.requires_grad(); ++i) {
    const Tensor found = tg::grad(y[i], x, {.retain_graph = true, .allow_unused = true})[0];
    if (found.defined()) rows.at(i) = found;
  }
  return rows;
}

TEST_P(DerivativesOfOp, HasOneJacobianWhichItsPatternCovers) {
  // These have slopes that are zero at some points and not at others.
  static const std::set<std::string> chooses = {"where", "clip",      "maximum",       "minimum",
                                                "relu",  "remainder", "put_along_axis"};
  const bool is_exact =
      (row.is_element_wise || row.family == "indexing" || row.family == "views") &&
      !chooses.contains(row.call.name) &&
      // A pattern does not tell the parts of a complex element apart.
      row.call.name != "make_complex";
  for_each_flat_call([&](const tg::TensorFunction& f, const Tensor& x) {
    const Tensor expected = jacobian_by_rows(f, x);
    for (const JacobianMode mode : {JacobianMode::Forward, JacobianMode::Reverse}) {
      EXPECT_TRUE(is_close(tg::jacobian(f, x, {.mode = mode}), expected, 1e-11))
          << static_cast<int>(mode);
    }
    const tg::SparseDerivative sparse = tg::sparse_jacobian(f, x);
    EXPECT_TRUE(is_close(as_dense(sparse, expected.shape()), expected, 1e-11));
    EXPECT_TRUE(!is_exact || tg::all(sparse.values != 0).item<bool>()) << sparse.values;
  });
}

TEST_P(DerivativesOfOp, HasOneHessianWhichItsPatternCovers) {
  for_each_flat_call([&](const tg::TensorFunction& f, const Tensor& x) {
    // The square makes the gradient that enters the op's rule depend on x too.
    const auto energy = [&](const Tensor& at) {
      const Tensor y = f(at);
      return tg::sum(weights_like(y, 1) * tg::square(tg::where(tg::isfinite(y), y, 0)));
    };
    const auto slopes = [&](const Tensor& at) {
      const Tensor total = energy(at);
      const Tensor found =
          total.requires_grad()
              ? tg::grad(total, at, {.create_graph = true, .allow_unused = true})[0]
              : Tensor();
      return found.defined() ? found : tg::zeros_like(at);
    };
    const Tensor expected = jacobian_by_rows(slopes, x);
    const double tolerance = 1e-11 * (1 + tg::max(tg::abs(expected)).item<double>());
    EXPECT_TRUE(is_close(tg::hessian(energy, x), expected, tolerance));
    EXPECT_TRUE(
        is_close(as_dense(tg::sparse_hessian(energy, x), expected.shape()), expected, tolerance));
  });
}

TEST_P(DerivativesOfOp, GivesTheGradientOfEachSample) {
  for_each_draw(row.samples, kWidest, [&](const Sample& sample, Tensors operands, DType) {
    Tensors leaves;
    for (const size_t place : differentiable_places(sample)) {
      leaves.push_back(operands[place].requires_grad_());
      // Behind another op, an operand need not be shared.
      operands[place] = operands[place] * 1;
    }
    for (const Tensor& result : row.call.run(operands).list) {
      for (int64_t axis = 0; result.requires_grad() && result.numel() > 0 && axis < result.ndim();
           ++axis) {
        SCOPED_TRACE("samples along axis " + std::to_string(axis));
        const Tensor terms = tg::swapaxes(tg::real(result * weights_like(result, 1)), 0, axis);
        const Tensor losses = tg::sum(tg::reshape(terms, {result.size(axis), -1}), 1);
        const Tensors found = tg::per_sample_grad(losses, leaves);
        for (int64_t b = 0; b < losses.numel(); b += 1 + losses.numel() / 4) {
          const Tensors expected =
              tg::grad(losses[b], leaves, {.retain_graph = true, .allow_unused = true});
          for (size_t k = 0; k < leaves.size(); ++k) {
            EXPECT_TRUE(is_close(found[k][b],
                                 expected[k].defined() ? expected[k] : tg::zeros_like(leaves[k]),
                                 1e-11));
          }
        }
      }
    }
  });
}

TEST_P(DerivativesOfOp, AStrongZeroHidesANanFromWhatDoesNotDependOnIt) {
  for_each_flat_call([&](const tg::TensorFunction& f, const Tensor& x) {
    const auto [rows, columns] = tg::jacobian_pattern(f, x);
    const Tensor clean = jacobian_by_rows(f, x);
    for (const int64_t spoilt : {int64_t{0}, x.numel() / 2, x.numel() - 1}) {
      SCOPED_TRACE("NaN at " + std::to_string(spoilt));
      const Tensor at = tg::index_fill(x, tg::tensor({spoilt}), 0, NAN).requires_grad_();
      Tensor y;
      try {
        y = f(at);
      } catch (const tg::ValueError&) {
        continue;  // A matrix with a NaN may be refused.
      }
      // An op that chooses may go another way even where its pattern has no entry.
      const Tensor is_reached = tg::isnan(y) | (y != f(x));
      const Tensor counts = tg::index_fill(~is_reached, rows[columns == spoilt], 0, false);
      const Tensor seed = tg::where(counts, weights_like(y, 1), 0);
      const Tensor expected = tg::matmul(seed, clean);
      for (const bool create_graph : {false, true}) {
        if (!y.requires_grad()) continue;
        const Tensor found = tg::grad(y, at,
                                      {.grad_outputs = {seed},
                                       .retain_graph = true,
                                       .create_graph = create_graph,
                                       .allow_unused = true,
                                       .strong_zero = true})[0];
        EXPECT_TRUE(!found.defined() || is_close(found, expected, 1e-11)) << create_graph;
      }
      for (const JacobianMode mode : {JacobianMode::Forward, JacobianMode::Reverse}) {
        EXPECT_TRUE(is_close(tg::jacobian(f, at, {.mode = mode})[counts], clean[counts], 1e-11))
            << static_cast<int>(mode);
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, DerivativesOfOp, rows_where(is_differentiable), row_label);

}  // namespace
}  // namespace test
