#pragma once

#include <tapegrad/io.h>
#include <tapegrad/tensor.h>

#include <deque>

#include "nn/src/modules/state_load.h"

namespace tapegrad::detail {

/// L-BFGS's estimate, held as the latest moves and the changes of the gradient along them. See
/// Nocedal and Wright, Numerical Optimization, section 7.2. Vectors are those of FlatParameters.
class InverseHessian {
 public:
  explicit InverseHessian(int64_t capacity) : capacity_(capacity) {}

  bool is_empty() const { return pairs_.empty(); }
  void clear() { pairs_.clear(); }

  /// Keeps the tensors themselves, in place of the oldest pair if there is no room. It passes over
  /// a pair whose inner product is not above `least`, so the estimate stays positive definite.
  void add(Tensor move, Tensor gradient_change, double least = 0);

  /// Minus the estimate, which must not be empty, times the gradient.
  Tensor direction(const Tensor& gradient) const;

  /// Follows parameters that have been converted since the last step.
  void convert(int64_t length, DType dtype);

  void save(TensorMap& state) const;
  /// Adds the pairs that `save` wrote.
  void take(StateMatch& match, int64_t length, DType dtype);

 private:
  struct Pair {
    Tensor move;
    Tensor gradient_change;
    /// The inner product of the two.
    double curvature;
    /// The multiple of the identity that fits this pair best.
    double scale;
  };

  int64_t capacity_;
  /// From the oldest to the newest.
  std::deque<Pair> pairs_;
};

}  // namespace tapegrad::detail
