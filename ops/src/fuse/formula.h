// Internal interface, open to nn/.
#pragma once

#include <tapegrad/autograd.h>

#include <memory>
#include <vector>

#include "ops/src/fuse/append_only.h"

namespace tapegrad {

class Recipe;

/// `fuse` for the library's own element-wise formulas. It costs about as much as one op:
///
///     constinit Formula lerp_formula([](Formula::In in) -> TensorList {
///       return in[0] + in[2] * (in[1] - in[0]);
///     });
///     return lerp_formula({a, b, weight});
///
/// The function is traced once for each list of dtypes, and must not look at shapes. Pass a number
/// that varies as a 0-d tensor. Each op rounds as it does alone, so to round 16-bit floats once,
/// begin with `to(Float32)`: that too happens a block at a time.
class Formula {
 public:
  using In = const std::vector<Tensor>&;

  /// Must have static storage.
  constexpr explicit Formula(TensorList (*function)(In)) : function_(function) {}

  /// One node, which saves the inputs that its gradients use.
  Tensor operator()(In inputs);

  /// The same for the sum of a real floating output, divided by `divisor`.
  Tensor sum(In inputs, double divisor = 1);

 private:
  const std::shared_ptr<const Recipe>& recipe_for(In inputs);

  TensorList (*function_)(In);
  AppendOnly<std::shared_ptr<const Recipe>> recipes_;
};

}  // namespace tapegrad
