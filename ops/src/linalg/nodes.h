#pragma once

#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/tape/node.h"

namespace tapegrad {

/// For a b of matrices. Saves `a`, and the result if `a` is tracked.
struct SolveBackward final : NodeOf<2, 2> {
  void backward(BackwardStep& step) override;
};

/// For an operand that was made Hermitian by recorded ops. Saves the result.
struct CholeskyBackward final : NodeOf<1, 1> {
  void backward(BackwardStep& step) override;
};

/// Saves the operand.
struct LogAbsDetBackward final : NodeOf<1, 1> {
  void backward(BackwardStep& step) override;
};

/// The sign of a complex determinant. Saves the operand and the result.
struct DetSignBackward final : NodeOf<1, 2> {
  void backward(BackwardStep& step) override;
};

/// The conjugate transpose of each matrix.
inline Tensor adjoint(const Tensor& a) { return swapaxes(conj(a), -1, -2); }

}  // namespace tapegrad
