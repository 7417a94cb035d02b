#pragma once

#include <tapegrad/autograd.h>
#include <tapegrad/tensor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

// Derivatives of whole functions. Each calls f once, on copies of the inputs, whatever the guards.
// f may use views, in-place writes, branches and custom ops. No stored gradient changes, and an
// output that does not depend on an input gives zeros.
//
//     auto residuals = [&](const Tensor& p) { return p[0] * exp(-p[1] * t) - measured; };
//     Tensor slopes = jacobian(residuals, guess);  // [t.numel(), 2]
namespace tapegrad {

using TensorFunction = std::function<Tensor(const Tensor&)>;

struct DerivativeOptions {
  /// Records the work, so that the results can be differentiated.
  bool create_graph = false;
};

struct JvpResult {
  std::vector<Tensor> outputs;
  std::vector<Tensor> tangents;
};

/// f's outputs, and how fast they change as the inputs move along `tangents`. An undefined tangent
/// means zeros.
JvpResult jvp(const TensorListFunction& f, const TensorList& inputs, const TensorList& tangents,
              const DerivativeOptions& options = {});

/// Forward costs a sweep for each element of the input, and Reverse one for each of the output.
enum class JacobianMode { Auto, Forward, Reverse };

struct JacobianOptions {
  JacobianMode mode = JacobianMode::Auto;
  bool create_graph = false;
};

/// Has the axes of `f(x)` and then those of x. Both are real.
Tensor jacobian(const TensorFunction& f, const Tensor& x, const JacobianOptions& options = {});

/// Has the axes of x twice. f gives one real number.
Tensor hessian(const TensorFunction& f, const Tensor& x, const JacobianOptions& options = {});

/// The Hessian times v, without the Hessian. v and the result are shaped like x.
Tensor hvp(const TensorFunction& f, const Tensor& x, const Tensor& v,
           const DerivativeOptions& options = {});

/// The entries of a matrix that can be other than zero.
struct SparsityPattern {
  /// Int64 [entries]: row-major positions in f's output, and in its input.
  Tensor rows;
  Tensor columns;
};

/// Sorted by row, then column. It holds wherever f runs the same ops on the same indices.
SparsityPattern jacobian_pattern(const TensorFunction& f, const Tensor& x);

struct SparseOptions {
  /// In any order. It is found if not given, and checked along one random direction if it is.
  std::optional<SparsityPattern> pattern = std::nullopt;
  bool create_graph = false;
};

/// A matrix as its entries, sorted by row, then column.
struct SparseDerivative {
  Tensor rows;
  Tensor columns;
  Tensor values;
  /// How many products with the matrix it took: one for each colour.
  int64_t passes = 0;
};

/// `jacobian` and `hessian` of the flattened tensors. Columns that share no row share a pass.
SparseDerivative sparse_jacobian(const TensorFunction& f, const Tensor& x,
                                 const SparseOptions& options = {});
SparseDerivative sparse_hessian(const TensorFunction& f, const Tensor& x,
                                const SparseOptions& options = {});

/// For real `losses` [B], a tensor [B, …] for each parameter, whose row b is the gradient of
/// `losses[b]`. The tape is kept, and no stored gradient changes.
std::vector<Tensor> per_sample_grad(const Tensor& losses, const TensorList& parameters);

}  // namespace tapegrad
