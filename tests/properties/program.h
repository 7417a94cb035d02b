#pragma once

#include <string>
#include <vector>

#include "tests/properties/draws.h"
#include "tests/properties/shadow.h"

namespace test {

/// A random program of views, ops and overlapping writes, which runs as it is made up: once on
/// Float64 tensors and once on their shadow.
class Program {
 public:
  /// Each write is made under PreserveSavedGuard with probability `preserve_rate`.
  Program(uint64_t seed, double preserve_rate);

  Random random;
  Formula formula;
  Shadow shadow;
  /// Their elements, in order, are the formula's inputs.
  std::vector<Tensor> leaves;
  std::vector<Variable> variables;
  /// One tracked number.
  Variable loss;
  /// The steps, for a failure's message.
  std::string listing;

 private:
  Variable add_input(const Shape& shape, bool tracked);
  Variable add_borrowed(const Shape& shape);
  void add_loss();

  Variable any_variable(bool writable = false);
  /// Random items that are valid for this shape.
  Subscript subscript_for(const Shape& shape, bool arrays);
  /// A variable of this shape, often one that overlaps `near`.
  Variable operand_like(const Shape& shape, const Variable& near);

  Variable view_of(const Variable& x, const Tensor& view, const Picks& picks);
  Variable copy_of(const Variable& x, const Tensor& copy, const Picks& picks);
  Variable random_view(const Variable& x);
  Variable random_result(const Variable& x);
  Variable combined(Formula::Op op, const Variable& a, const Variable& b);

  void assign(const Variable& x);
  void update(const Variable& x);
  void write_by_name(const Variable& x);
  void note_write(const Variable& x, const Picks& picks, const Variable& values, Combine combine);
  void note(const std::string& step, const Variable& x);

  bool preserving_ = false;
};

}  // namespace test
