#pragma once

#include <tapegrad/gradcheck.h>
#include <tapegrad/random.h>

#include <exception>
#include <optional>
#include <span>
#include <vector>

#include "grad_ops/src/gradcheck/allowances.h"
#include "tensor/src/loops/function_ref.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad {

using Reals = PoolVector<double>;

/// Zero if there are none. NaNs are left out.
double largest_size(std::span<const double> values);

/// The weight of one of the inputs' real numbers, or of one of the outputs'.
struct Weighted {
  size_t position;
  double weight = 1;
};
using Weights = PoolVector<Weighted>;
/// A move of the inputs, or a weighted sum of the outputs. What it leaves out has weight zero.
using Direction = std::span<const Weighted>;

/// For positions [0, count): sizes from 1/2 to 3/2, so that none is nearly left out, of either
/// sign.
Weights random_weights(size_t count, Generator& generator);

/// Where one floating or complex tensor of a list lies among the list's real numbers.
struct TensorRange {
  size_t tensor;
  Shape shape;
  DType dtype;
  size_t begin;
  size_t end;

  size_t size() const { return end - begin; }
  /// This tensor's part of weights for the whole list.
  Direction of(const Weights& all) const { return Direction(all).subspan(begin, size()); }
  bool operator==(const TensorRange&) const = default;
};

const TensorRange& range_at(const std::vector<TensorRange>& ranges, size_t position);

/// The element that holds the real number at `position`.
GradcheckElement element_at(const std::vector<TensorRange>& ranges, size_t position);

/// x's real numbers, in row-major order.
Reals reals_of(const Tensor& x);

/// A tensor of the range's shape and dtype: `scale` times the weights that lie in it.
Tensor tensor_of(const TensorRange& range, Direction weights, double scale = 1);

/// Calls the user's function, with ops recorded and under their own names.
std::vector<Tensor> call_recorded(const GradcheckFunction& function,
                                  const std::vector<Tensor>& inputs);

/// Runs users' code at inputs of the check's own choosing, which that code may well refuse. Returns
/// what it threw, if anything.
std::exception_ptr unless_it_throws(FunctionRef<void()> action);

/// A function seen as a map from real numbers to real numbers, near one point. A complex element
/// counts as two. Every call gets new leaves, so none can disturb another.
class Probe {
 public:
  /// One call, with its tape.
  struct Call {
    std::vector<Tensor> arguments;
    std::vector<Tensor> results;
  };

  Probe(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
        const GradcheckOptions& options);

  const GradcheckOptions& options() const { return options_; }
  const Allowances& allowed() const { return allowed_; }
  const std::vector<TensorRange>& inputs() const { return input_ranges_; }
  const std::vector<TensorRange>& outputs() const { return output_ranges_; }
  const Reals& point() const { return point_; }
  const Reals& values() const { return values_; }

  /// The nearest step that the input at `position` can take exactly, to either side.
  double exact_step(size_t position, double step) const;

  /// Calls the function with `factor * moves` added to the inputs.
  Call call_after(Direction moves, double factor) const;
  Reals values_after(Direction moves, double factor) const;

  /// By backward: the gradient of a weighted sum of the outputs, whose positions ascend. With
  /// `only`, the pass leads to that input alone.
  Reals gradient_of(Direction of) const;
  Reals gradient_of(Direction of, const Call& call, const TensorRange* only = nullptr) const;

  /// Whether the user had a hand in the gradient: by a custom op, a hook or an unrecorded value.
  bool has_user_rules() const { return has_user_rules_; }

 private:
  void check_outputs(const std::vector<Tensor>& results) const;

  const GradcheckFunction& function_;
  GradcheckOptions options_;
  Allowances allowed_{options_};
  std::vector<Tensor> originals_;
  std::vector<TensorRange> input_ranges_;
  Reals point_;
  /// The latest call at the point. The function may keep buffers of its own for backward, so an
  /// adaptive check makes a new one after any other call.
  mutable std::optional<Call> kept_;
  std::vector<TensorRange> output_ranges_;
  Reals values_;
  bool has_user_rules_ = false;
};

}  // namespace tapegrad
