#pragma once

#include "autograd/src/tape/node.h"

namespace tapegrad {

struct AddBackward final : NodeOf<2> {
  void backward(BackwardStep& step) override;
};

struct SubtractBackward final : NodeOf<2> {
  void backward(BackwardStep& step) override;
};

/// The product of two tensors.
struct MultiplyBackward final : NodeOf<2, 2> {
  void backward(BackwardStep& step) override;
};

/// A tensor multiplied or divided by a number.
struct ScaleBackward final : NodeOf<1> {
  explicit ScaleBackward(const Scalar& by, bool dividing = false) : number(by), divides(dividing) {}
  void backward(BackwardStep& step) override;

  Scalar number;
  bool divides;
};

/// An op that is flat wherever it has a slope.
struct FlatBackward final : NodeOf<2> {
  void backward(BackwardStep& step) override;
};

struct ConjBackward final : NodeOf<1> {
  void backward(BackwardStep& step) override;
};

/// Saves the condition.
struct WhereBackward final : NodeOf<2, 1> {
  void backward(BackwardStep& step) override;
};

/// Saves masks of where x won and, if a bound is tracked, of where the upper bound did.
struct ClipBackward final : NodeOf<3, 2> {
  void backward(BackwardStep& step) override;
};

/// The derivatives of a function of one or of two operands. Each is defined in grad_ops/.
struct UnaryRule;
struct BinaryRule;

extern const UnaryRule kAbsRule, kComplexSignRule, kSquareRule, kPowerRule, kReciprocalRule,
    kSqrtRule, kRsqrtRule, kExpRule, kExpm1Rule, kLogRule, kLog1pRule, kLog2Rule, kSinRule,
    kCosRule, kTanRule, kSinhRule, kCoshRule, kTanhRule, kAsinRule, kAcosRule, kAtanRule, kErfRule,
    kSigmoidRule, kLogSigmoidRule, kSoftplusRule, kReluRule, kLeakyReluRule, kEluRule, kSiluRule,
    kGeluRule, kGeluTanhRule;

extern const BinaryRule kDivideRule, kRemainderRule, kPowRule, kMaximumRule, kMinimumRule,
    kAtan2Rule;

/// Saves the operand or the result, whichever its rule is written in.
struct UnaryBackward final : NodeOf<1, 1> {
  UnaryBackward(const UnaryRule& derivative, double constant)
      : rule(&derivative), parameter(constant) {}
  void backward(BackwardStep& step) override;

  const UnaryRule* rule;
  double parameter;
};

/// Keeps operand i in slot i, or in `number`.
struct BinaryBackward final : NodeOf<2, 2> {
  explicit BinaryBackward(const BinaryRule& derivatives) : rule(&derivatives) {}
  void backward(BackwardStep& step) override;

  void keep(int slot, const Operand& operand) {
    if (operand.is_tensor()) {
      save(slot, operand.tensor());
      is_saved[slot] = true;
    } else {
      number = operand.number().to<std::complex<double>>();
    }
  }

  const BinaryRule* rule;
  std::complex<double> number;
  bool is_saved[2] = {};
};

}  // namespace tapegrad
