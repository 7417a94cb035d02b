// jvp, jacobian, hessian and hvp.

#include <tapegrad/derivatives.h>
#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>

#include "autograd/src/gradients/gradient.h"
#include "grad_ops/src/derivatives/sparse/patterns.h"
#include "grad_ops/src/derivatives/sparse/sparse.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// A direction in which x moves, as a batch of one.
Tensor checked_direction(const std::string& name, const Tensor& direction, const Tensor& x) {
  if (direction.shape() != x.shape()) {
    fail<ShapeError>(name, " has shape ", direction.shape(), "; it needs its input's, ", x.shape());
  }
  if (is_higher_kind(direction.dtype(), x.dtype())) {
    fail<DTypeError>(name, " is ", direction.dtype(), ", and its input ", x.dtype(),
                     "; convert one of them, or pass an undefined tensor for a constant");
  }
  return unsqueeze(direction.to(x.dtype()), 0);
}

/// A batch of one as a tensor with memory of its own.
Tensor only_of(const Tensor& batch, const Shape& shape) {
  if (thread_state.grad_enabled || !try_take_ownership(batch)) return reshape(batch, shape).clone();
  return alias(batch, contiguous_layout(shape));
}

void check_dense_fits(int64_t rows, int64_t columns, DType dtype, const char* remedy) {
  const double entries = static_cast<double>(rows) * static_cast<double>(columns);
  check_fits_in_memory(entries * static_cast<double>(element_size(dtype)),
                       join("a ", dtype, " matrix of ", rows, " by ", columns), remedy);
}

void check_mode(JacobianMode mode) {
  if (mode < JacobianMode::Auto || mode > JacobianMode::Reverse) {
    fail<ValueError>("mode is ", static_cast<int>(mode), "; use one of JacobianMode's names");
  }
}

/// Takes the products with the identity, a batch at a time.
Tensor whole_matrix(JacobianMap& map, JacobianMode mode, const Shape& shape) {
  const bool is_forward = mode == JacobianMode::Forward;
  const int64_t count = is_forward ? map.columns() : map.rows();
  Tensor result = allocate(shape, map.dtype());
  if (result.numel() == 0) return result;
  const Tensor matrix = reshape(result, {map.rows(), map.columns()});
  const Tensor products = is_forward ? transpose(matrix) : matrix;
  const int64_t batch = map.derivative().batch_size(count);
  for (int64_t first = 0; first < count; first += batch) {
    const int64_t length = std::min(batch, count - first);
    const Tensor seeds = identity_rows(first, length, count, map.seed_dtype(mode));
    copy_(products[Slice(first, first + length)], map.apply(mode, seeds));
  }
  return result;
}

/// Undefined unless the matrix is large, and has few entries in each row.
Tensor from_entries(JacobianMap& map, const Shape& shape) {
  // The search costs about as much as this many tangents, and so many more for each entry of a row.
  constexpr int64_t kSearch = 100;
  constexpr int64_t kEachEntry = 16;
  const int64_t most = (std::min(map.rows(), map.columns()) - kSearch) / kEachEntry;
  if (most < 1 || !map.derivative().section().hooked().empty()) return {};
  const std::optional<SparsityPattern> pattern = find_thin_pattern(map, most);
  if (!pattern) return {};
  const auto [rows, columns, values, passes] = entries_of(map, *pattern, false);
  Tensor result = kernels::filled(shape, 0, map.dtype());
  index_put_(reshape(result, {map.rows(), map.columns()}), {rows, columns}, values);
  return result;
}

Tensor dense_jacobian(JacobianMap& map, JacobianMode mode, const Shape& shape) {
  using enum JacobianMode;
  if (mode != Auto) return whole_matrix(map, mode, shape);
  if (Tensor thin = from_entries(map, shape); thin.defined()) return thin;
  if (map.derivative().prefers_forward(map.columns(), map.rows())) {
    try {
      return whole_matrix(map, Forward, shape);
    } catch (const AutogradError&) {
      if (!map.derivative().section().has_custom_op()) throw;
    }
  }
  return whole_matrix(map, Reverse, shape);
}

}  // namespace

JvpResult jvp(const TensorListFunction& f, const TensorList& inputs, const TensorList& tangents,
              const DerivativeOptions& options) {
  const DerivativeScope scope("jvp", options.create_graph);
  std::vector<Tensor> seeds = tangents.tensors();
  if (seeds.size() != inputs.tensors().size()) {
    fail<ValueError>("got ", seeds.size(), " tangents for ", inputs.tensors().size(),
                     " inputs; pass one for each, undefined for a constant");
  }
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (!seeds[i].defined()) continue;
    const Tensor& x = inputs.tensors()[i];
    if (!is_differentiable(x.dtype())) {
      if (!any(seeds[i]).item<bool>()) {
        seeds[i] = Tensor();
        continue;
      }
      fail<DTypeError>("input ", i, " is ", x.dtype(), ", which has no derivative; convert it to ",
                       "a floating dtype, or pass an undefined tensor as its tangent");
    }
    seeds[i] = checked_direction("tangent " + std::to_string(i), seeds[i], x);
  }

  RecordedCall call = record_call(f, inputs.tensors());
  JvpResult result{std::move(call.outputs), call.derivative.push(seeds)};
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    Tensor& output = result.outputs[i];
    Tensor& tangent = result.tangents[i];
    tangent = tangent.defined() ? only_of(tangent, output.shape())
                                : kernels::filled(output.shape(), 0, output.dtype());
    if (!options.create_graph) output = output.detach();
  }
  return result;
}

Tensor jacobian(const TensorFunction& f, const Tensor& x, const JacobianOptions& options) {
  const DerivativeScope scope("jacobian", options.create_graph);
  check_mode(options.mode);
  JacobianMap map(f, x);
  check_dense_fits(map.rows(), map.columns(), map.dtype(), "use sparse_jacobian, jvp or grad");
  return dense_jacobian(map, options.mode, map.output_shape() + x.shape());
}

Tensor hessian(const TensorFunction& f, const Tensor& x, const JacobianOptions& options) {
  const DerivativeScope scope("hessian", options.create_graph);
  check_mode(options.mode);
  check_dense_fits(x.numel(), x.numel(), x.dtype(), "use sparse_hessian or hvp");
  JacobianMap map(gradient_function(f), x);
  return dense_jacobian(map, options.mode, x.shape() + x.shape());
}

Tensor hvp(const TensorFunction& f, const Tensor& x, const Tensor& v,
           const DerivativeOptions& options) {
  const DerivativeScope scope("hvp", options.create_graph);
  const Tensor direction = checked_direction("v", v, x);
  JacobianMap map(gradient_function(f), x);
  // The matrix is symmetric, and this way needs no forward rule of a custom op.
  return only_of(map.apply(JacobianMode::Reverse, direction), x.shape());
}

}  // namespace tapegrad
