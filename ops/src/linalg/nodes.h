// Internal interface, open to grad_ops/src/linalg/.
#pragma once

#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/tape/node.h"

namespace tapegrad {

struct SolveSaved {
  SavedTensor a;
  /// Only if `a` is tracked.
  SavedTensor solution;
};

/// The right-hand side is a stack of matrices.
struct SolveNode final : NodeOf<2, SolveSaved> {
  void backward(BackwardStep& step) override;
};

struct CholeskyNode final : NodeOf<1, SavedResult> {
  void backward(BackwardStep& step) override;
};

struct LogAbsDetNode final : NodeOf<1, SavedInput> {
  void backward(BackwardStep& step) override;
};

/// The sign of a complex determinant.
struct DetSignNode final : NodeOf<1, SavedInputAndResult> {
  void backward(BackwardStep& step) override;
};

/// The conjugate transpose of each matrix.
inline Tensor adjoint(const Tensor& a) { return swapaxes(conj(a), -1, -2); }

struct MatmulNode final : BilinearNode<2> {
  void backward(BackwardStep& step) override;
};

/// The inputs are x, weight and bias.
struct LinearNode final : BilinearNode<3> {
  void backward(BackwardStep& step) override;
};

}  // namespace tapegrad
