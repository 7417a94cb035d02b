#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

namespace test {

/// A computation on single numbers, each made once from earlier ones. It says what a program of
/// tensor ops computes, with no views, writes or tape, and can be evaluated at any inputs.
class Formula {
 public:
  using Term = int64_t;
  enum class Op { Constant, Input, Add, Multiply, Tanh, Sin };

  Term constant(double value) { return push({Op::Constant, 0, 0, value}); }
  Term input(double value) { return push({Op::Input, inputs_++, 0, value}); }
  Term apply(Op op, Term a, Term b = 0) { return push({op, a, b, 0}); }
  Term scaled(Term a, double factor) { return apply(Op::Multiply, a, constant(factor)); }

  int64_t input_count() const { return inputs_; }

  /// Every term's value, with each input moved by its `shift`.
  std::vector<long double> evaluate(const std::vector<long double>& shift) const {
    std::vector<long double> values;
    values.reserve(steps_.size());
    for (const Step& step : steps_) {
      switch (step.op) {
        case Op::Constant: values.push_back(step.value); break;
        case Op::Input: values.push_back(step.value + shift[step.a]); break;
        case Op::Add: values.push_back(values[step.a] + values[step.b]); break;
        case Op::Multiply: values.push_back(values[step.a] * values[step.b]); break;
        case Op::Tanh: values.push_back(std::tanh(values[step.a])); break;
        case Op::Sin: values.push_back(std::sin(values[step.a])); break;
      }
    }
    return values;
  }

 private:
  struct Step {
    Op op;
    Term a;
    Term b;
    double value;
  };

  Term push(const Step& step) {
    steps_.push_back(step);
    return static_cast<Term>(steps_.size()) - 1;
  }

  std::vector<Step> steps_;
  int64_t inputs_ = 0;
};

}  // namespace test
