#pragma once

#include <tapegrad/tensor.h>

#include <functional>
#include <vector>

#include "nn/src/optim/lbfgs/flat_parameters.h"

namespace tapegrad::detail {

/// What a closure gave at one point.
struct Evaluation {
  Tensor position;
  /// A copy, without history.
  Tensor loss;
  /// One for each parameter; undefined if it got none.
  std::vector<Tensor> gradients;
  /// Those as one vector.
  Tensor gradient;
};

/// A user's closure, as a function of the vector of parameters.
class Objective {
 public:
  Objective(const FlatParameters& parameters, const std::function<Tensor()>& closure, CallSite site)
      : parameters_(parameters), closure_(closure), site_(site) {}

  int64_t calls() const { return calls_; }

  /// Evaluates where the parameters are. Comes first.
  Evaluation at_start();

  /// Moves the parameters that have a gradient in `from`, and evaluates there.
  Evaluation at(Tensor position, const Evaluation& from);

  /// Leaves the parameters and their gradients as they were at `point`. It is the `from` of the
  /// latest calls, or the result of one of them.
  void return_to(const Evaluation& point, const Evaluation& from);

 private:
  Tensor call_closure();
  Evaluation evaluate();

  const FlatParameters& parameters_;
  const std::function<Tensor()>& closure_;
  CallSite site_;
  /// What the parameters hold.
  Tensor position_;
  int64_t calls_ = 0;
};

}  // namespace tapegrad::detail
