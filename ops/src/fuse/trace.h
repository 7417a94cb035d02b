#pragma once

#include <array>
#include <bit>
#include <cstring>

#include "ops/src/maths/kernels/element_loop.h"
#include "tensor/src/diagnostics/op_interceptor.h"

// Note [Fusion]
// A fused function goes through three forms.
//   * Tracing runs it once on tensors without values. Each element-wise op begins with
//     `if (is_tracing()) return trace_op(…)`, and any other op is refused as it opens its OpScope.
//     The result is a Recipe: a list of ops, which can be replayed on any tensors.
//   * Lowering replays the recipe on tensors of one element, and notes the loops and casts that the
//     ops would run. For the gradients it also runs a backward pass over those tensors, so they
//     come from the ops' own rules. The result is a Program.
//   * `run_steps` runs the program, a block at a time. Consecutive arithmetic is one step, a Chain.
// An op or rule that looks at values must do so through `is_all_true`. Lowering assumes that the
// answer is yes, and the program checks it. If that fails the recipe is replayed on the real
// tensors instead, as it is for a backward pass that is itself recorded.
namespace tapegrad {

/// An op with all its arguments but the operands. Two are equal if they compute the same.
struct ElementwiseOp {
  using Captures = std::array<std::byte, 32>;

  /// `op` takes three operands, and captures numbers and pointers to static objects.
  template <class Lambda>
  explicit ElementwiseOp(const Lambda& op)
      : call([](const Captures& bytes, const Operand& a, const Operand& b, const Operand& c) {
          std::array<std::byte, sizeof(Lambda)> own;
          std::memcpy(own.data(), bytes.data(), own.size());
          return std::bit_cast<Lambda>(own)(a, b, c);
        }) {
    static_assert(sizeof(Lambda) <= sizeof(Captures) && !std::is_empty_v<Lambda>);
    std::memcpy(captures.data(), &op, sizeof op);
  }

  bool operator==(const ElementwiseOp&) const = default;

  Tensor (*call)(const Captures& bytes, const Operand& a, const Operand& b, const Operand& c);
  Captures captures = {};
};

/// Each adds an op to the running trace, and returns a tensor that stands for its result.
Tensor trace_op(const ElementwiseOp& op, kernels::Inputs operands);
Tensor trace_op(Tensor (*op)(const Tensor&), const Tensor& x);
Tensor trace_op(Tensor (*op)(const Operand&, const Operand&), const Operand& a, const Operand& b);
Tensor trace_op(Tensor (*op)(const Tensor&, const Operand&, const Operand&), const Tensor& x,
                const Operand& a, const Operand& b);

/// For a function of x with further arguments, which `op` captures.
template <class Lambda>
[[gnu::cold, gnu::noinline]] Tensor trace_with(const Lambda& op, const Tensor& x) {
  return trace_op(ElementwiseOp([op](const Operand& a, const Operand&, const Operand&) {
                    return op(a.tensor());
                  }),
                  {x});
}

}  // namespace tapegrad
