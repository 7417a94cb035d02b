#pragma once

#include <tapegrad/check_op.h>
#include <tapegrad/random.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tensor/src/loops/function_ref.h"

namespace tapegrad::op_checks {

using Tensors = std::vector<Tensor>;

/// Contiguous copies of what one forward and backward gave. Only tracked inputs have gradients.
struct Results {
  Tensors outputs;
  Tensors gradients;
};

/// The op that is checked. The default generator restarts for each call, and is restored at the
/// end.
class Subject {
 public:
  /// Runs the op once, forward and backward.
  Subject(const GradcheckFunction& function, const Tensors& inputs,
          const GradcheckOptions& options);

  /// Contiguous and untracked. They are never handed to the op, which might write to them.
  const Tensors& inputs() const { return inputs_; }
  /// What the op gave for those.
  const Results& plain() const { return plain_; }
  const GradcheckOptions& options() const { return options_; }

  Tensors forward(const Tensors& arguments) const;
  /// Random numbers, which depend only on the options' seed, `stream` and x's shape and dtype.
  Tensor weights_like(const Tensor& x, size_t stream) const;
  /// The gradients of the outputs, or of one, each weighted by `scale * weights_like(it, its
  /// number)`.
  Tensors backward(const Tensors& arguments, const Tensors& outputs, double scale = 1,
                   std::optional<size_t> only_output = std::nullopt) const;
  Results run(const Tensors& arguments, double scale = 1) const;

  /// The op as `gradcheck` takes it. It refers to this object.
  GradcheckFunction for_gradcheck() const;

  /// How `actual` differs by more than rounding from `expected`, the results for `inputs`. Empty if
  /// it does not. Gradients that `actual` lacks are not compared.
  std::string difference(const Results& actual, const Results& expected,
                         const Tensors& inputs) const;

  /// Factors a few rounding errors from one. Scaling the inputs and the weights by them keeps ties,
  /// and shows how much of a result is noise, as after cancellation.
  std::array<double, 6> nudges() const;

 private:
  struct RandomStart {
    GeneratorState state = default_generator().state();
    ~RandomStart() { default_generator().set_state(state); }
  };

  const GradcheckFunction& function_;
  GradcheckOptions options_;
  RandomStart random_start_;
  Tensors inputs_;
  Results plain_;
};

/// A difference counts if it is so many times the most that a nudge changes.
inline constexpr double kNoiseMargin = 16;

bool has_derivative(const Tensor& x);
/// The numbers of the tensors that are floating or complex.
std::vector<size_t> differentiable_among(const Tensors& tensors);

/// New contiguous tensors. Floating and complex ones are multiplied by `scale`.
Tensors copies_of(Tensors tensors, double scale = 1);
/// Makes those that can require grad do so.
Tensors tracked(Tensors tensors);

/// What rounding alone may change, relative to the largest number.
double rounding_of(DType dtype);

/// How two tensors' bits differ. Empty if they do not.
std::string bit_difference(const Tensor& actual, const Tensor& expected);

/// The first text that `differ(list, number)` gives for an output or a gradient, after its name.
std::string first_difference(const Results& actual, const Results& expected,
                             FunctionRef<std::string(Tensors Results::*, size_t)> differ);

}  // namespace tapegrad::op_checks
