#pragma once

#include <tapegrad/optim/lbfgs.h>

#include "nn/src/optim/lbfgs/inverse_hessian.h"
#include "nn/src/optim/lbfgs/objective.h"

namespace tapegrad::detail {

/// The iterations of one step of L-BFGS. All that outlives them is in the parameters and the
/// estimate, so steps may be cut anywhere.
class Descent {
 public:
  /// Evaluates the start, and throws ValueError unless all is finite there.
  Descent(const FlatParameters& parameters, Objective& objective, InverseHessian& estimate,
          const optim::LBFGSOptions& options);

  const Tensor& loss() const { return current_.loss; }

  void run();

 private:
  /// A point on the line, and the move that leads there once it is rounded.
  struct Trial {
    Evaluation point;
    Tensor move;
    double largest_move = 0;
  };

  /// Returns whether another iteration is worthwhile.
  bool iterate(int64_t most_calls);
  Tensor choose_direction() const;
  /// The best point found along the direction, where it leaves the parameters.
  Trial search(const Tensor& direction, double slope, int64_t most_calls);
  /// Its point has no loss if it is out of range.
  Trial try_step(const Tensor& direction, double step);

  const FlatParameters& parameters_;
  Objective& objective_;
  InverseHessian& estimate_;
  const optim::LBFGSOptions& options_;
  Evaluation current_;
};

}  // namespace tapegrad::detail
