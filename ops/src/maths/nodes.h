// Internal interface, open to grad_ops/src/maths/.
#pragma once

#include <complex>

#include "autograd/src/tape/record.h"
#include "ops/src/common/node_bases.h"
#include "ops/src/maths/function_table.h"

namespace tapegrad {

struct AddNode final : Elementwise<NodeOf<2>> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
};

struct SubtractNode final : Elementwise<NodeOf<2>> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
};

/// The product of two tensors.
struct MultiplyNode final : Elementwise<BilinearNode<2>> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
};

/// A tensor multiplied or divided by a number.
struct ScaleNode final : Elementwise<NodeOf<1>> {
  explicit ScaleNode(const Scalar& by, bool dividing = false) : number(by), divides(dividing) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;

  Scalar number;
  bool divides;
};

/// A piecewise constant op, such as `floor`: its inputs get a zero gradient.
struct ZeroGradientNode final : Elementwise<NodeOf<2>> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override;
};

/// A copy, whose backward clips finite gradients to `most`.
struct SaturationNode final : Elementwise<NodeOf<1>> {
  explicit SaturationNode(double bound) : most(bound) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;

  double most;
};

struct ConjNode final : Elementwise<NodeOf<1>> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
};

struct WhereSaved {
  SavedTensor condition;
};

struct WhereNode final : Elementwise<NodeOf<2, WhereSaved>> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void find_dependencies(PatternStep& step) override;

  /// The condition is a mask that indexes, rather than a test of the values.
  bool is_indexing = false;
};

/// Masks of where the result came from.
struct ClipSaved {
  SavedTensor from_x;
  /// Only if a bound is tracked.
  SavedTensor from_high;
};

struct ClipNode final : Elementwise<NodeOf<3, ClipSaved>> {
  enum Input { kX, kLow, kHigh };

  void backward(BackwardStep& step) override;
};

struct UnarySaved {
  /// The input or the result, as the rule says.
  SavedTensor value;
};

struct UnaryNode final : Elementwise<NodeOf<1, UnarySaved>> {
  UnaryNode(const UnaryRule& derivative, double constant)
      : rule(&derivative), parameter(constant) {}
  void backward(BackwardStep& step) override;

  const UnaryRule* rule;
  double parameter;
};

/// Records `out` as a function of x, and returns it.
inline Tensor record_unary(Tensor out, const Tensor& x, const UnaryRule& rule,
                           double parameter = 0) {
  if (auto* node = record<UnaryNode>(out, {x}, rule, parameter)) {
    if (rule.saves == UnaryRule::Saves::Result) {
      node->saved.value.save_result(out);
    } else {
      node->saved.value.save(x);
    }
  }
  return out;
}

struct BinarySaved {
  SavedTensor a, b;
};

struct BinaryNode final : Elementwise<NodeOf<2, BinarySaved>> {
  explicit BinaryNode(const BinaryRule& derivatives) : rule(&derivatives) {}
  void backward(BackwardStep& step) override;
  void find_dependencies(PatternStep& step) override;

  void save_operand(SavedTensor& as, const Operand& operand) {
    if (operand.is_tensor()) {
      as.save(operand.tensor());
    } else {
      number = operand.number().to<std::complex<double>>();
    }
  }

  const BinaryRule* rule;
  /// The operand that is not a tensor, if there is one.
  std::complex<double> number;
};

/// Each is saved only if a gradient needs it, and a number as a 0-d tensor.
struct LerpSaved {
  SavedTensor start, end, weight;
};

struct LerpNode final : Elementwise<NodeOf<3, LerpSaved>> {
  explicit LerpNode(DType computed_in) : wide(computed_in) {}
  void backward(BackwardStep& step) override;

  DType wide;
};

struct MakeComplexNode final : Elementwise<NodeOf<2>> {
  void backward(BackwardStep& step) override;
};

}  // namespace tapegrad
