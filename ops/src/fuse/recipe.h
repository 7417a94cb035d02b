#pragma once

#include <tapegrad/fuse.h>

#include <span>
#include <vector>

#include "ops/src/fuse/append_only.h"
#include "ops/src/fuse/program.h"
#include "ops/src/fuse/trace.h"

namespace tapegrad {

/// Values are numbered: the inputs, and then each op's result.
struct TracedOp {
  struct Source {
    static constexpr size_t kNumber = SIZE_MAX;

    size_t value = kNumber;
    Scalar number = {};

    bool operator==(const Source& other) const;
  };

  ElementwiseOp op;
  std::array<Source, kernels::kMaxInputs> operands = {};
  /// False if the result has no gradient, by its dtype or because it was not recorded.
  bool is_differentiable = false;

  bool operator==(const TracedOp&) const = default;
};

/// The ops that a function was seen to call, for inputs of certain kinds and any shapes. It keeps
/// the default dtype of the time when it was made.
class Recipe {
 public:
  Recipe(std::vector<InputKind> inputs, std::vector<TracedOp> ops, size_t output);
  Recipe(const Recipe&) = delete;
  Recipe& operator=(const Recipe&) = delete;
  ~Recipe() { programs_.clear(); }

  bool operator==(const Recipe& other) const {
    return default_dtype_ == other.default_dtype_ && inputs_ == other.inputs_ &&
           ops_ == other.ops_ && output_ == other.output_;
  }

  DType default_dtype() const { return default_dtype_; }
  const std::vector<InputKind>& inputs() const { return inputs_; }
  /// Whether the output depends on this input, and whether it sends it a gradient.
  bool uses(size_t input) const { return is_used_[input] != 0; }
  bool differentiates(size_t input) const { return has_gradient_[input] != 0; }

  /// What the inputs that it uses broadcast to.
  Shape result_shape(TensorSpan inputs) const;

  /// Calls the ops one by one.
  Tensor replay(TensorSpan inputs) const;

  /// Lowers it at the first call for each goal.
  const Program& program(const Goal& goal) const;

 private:
  DType default_dtype_ = get_default_dtype();
  std::vector<InputKind> inputs_;
  std::vector<TracedOp> ops_;
  size_t output_;
  /// For each value.
  std::vector<uint8_t> is_used_, has_gradient_;
  mutable AppendOnly<std::pair<Goal, Program>> programs_;
};

/// Runs f on tensors that have the inputs' dtypes and shapes, but no values. Throws ValueError
/// unless f is element-wise. `collect_garbage` may be null.
std::shared_ptr<const Recipe> trace_recipe(const ElementwiseFunction& f, TensorSpan inputs,
                                           void (*collect_garbage)());

}  // namespace tapegrad
