// Internal interface, open to grad_ops/src/maths/.
#pragma once

#include <tapegrad/autograd.h>

#include <initializer_list>
#include <span>

#include "ops/src/fuse/append_only.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {

/// Runs an element-wise function of the library's in one pass over memory, and records nothing. It
/// is for gradient formulas, and for ops with a node of their own:
///
///     static constinit OnePass pass;
///     Tensor out[2];
///     pass.run([&](OnePass::In in) -> TensorList { return {in[0] * slope, in[0] * in[1]}; },
///              {g, x}, out, slope);
///
/// The function may call ops, `compute` and `Tensor::to`, and must not look at shapes or values. It
/// is lowered once for each list of dtypes and `parameter`, so all else about it must stay the
/// same. Each op rounds as it does alone: to round 16-bit floats once, begin and end with `to`.
class OnePass {
 public:
  using In = std::span<const Tensor>;

  /// The outputs have the shape that all the inputs broadcast to. One that is defined already is
  /// written to, whatever its strides. If there is only one, it may be an input.
  void run(FunctionRef<TensorList(In)> function, In inputs, std::span<Tensor> outputs,
           double parameter = 0);
  void run(FunctionRef<TensorList(In)> function, std::initializer_list<Tensor> inputs,
           std::span<Tensor> outputs, double parameter = 0) {
    run(function, In(inputs.begin(), inputs.size()), outputs, parameter);
  }

 private:
  struct Lowered;

  AppendOnly<Lowered> programs_;
};

}  // namespace tapegrad
