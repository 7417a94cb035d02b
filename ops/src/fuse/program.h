#pragma once

#include <tapegrad/autograd.h>

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "ops/src/fuse/kernels/chain.h"
#include "ops/src/maths/kernels/steps.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

using TensorSpan = std::span<const Tensor>;

/// All that type promotion sees of a tensor.
struct InputKind {
  DType dtype;
  bool has_axes;

  static InputKind of(const Tensor& x) { return {x.dtype(), x.ndim() > 0}; }
  static bool match(std::span<const InputKind> kinds, TensorSpan tensors) {
    return std::ranges::equal(kinds, tensors, {}, {}, of);
  }
  bool operator==(const InputKind&) const = default;

  /// A new tensor of this kind that holds a single 1.
  Tensor stand_in() const { return kernels::filled(has_axes ? Shape{1} : Shape(), 1, dtype); }
};

/// Broadcasts `shape` with x's.
inline void widen_to_hold(Shape& shape, const Tensor& x) {
  if (x.ndim() > 0 && x.shape() != shape)
    shape = shape.empty() ? x.shape() : broadcast_shapes(shape, x.shape());
}

/// One bit for each input of a function. A program takes fewer inputs than it has bits.
using InputSet = uint64_t;

constexpr bool contains(InputSet set, size_t input) {
  return input < 64 && (set >> input & 1) != 0;
}

/// What a program computes from a function.
struct Goal {
  /// The gradients of these inputs, or if there are none the outputs. The outputs' gradients are
  /// then further inputs.
  InputSet gradients = 0;
  /// The inputs with axes whose gradients will be summed, and so must not be rounded to 16 bits.
  InputSet broadcast = 0;
  /// The one output is summed, so that its gradient is 0-d.
  bool is_summed = false;

  bool operator==(const Goal&) const = default;
};

/// A list of loops, and where their operands come from: see Note [Fusion].
struct Program {
  struct Result {
    enum class From : uint8_t { Output, Input, Total };

    From from;
    DType dtype;
    /// Among the outputs, inputs or totals.
    size_t position;
  };

  struct alignas(kernels::kWidestElement) Constant {
    std::byte bytes[kernels::kWidestElement];
  };

  /// Whether the steps fit the driver. If not, the program must not be run.
  bool fits() const { return capacity > 0; }

  /// Computes the results, unrecorded. One that is defined already is written to, and may have any
  /// strides. The inputs that it does not read may be undefined. Totals come as 0-d tensors,
  /// divided by `divisor`. Returns false if a check failed.
  bool run(const Shape& shape, TensorSpan inputs, std::span<Tensor> out, double divisor = 1) const;

  /// For a caller that runs it often, on memory of its own: the inputs and then the results. The
  /// program has no gradients as its goal, no 0-d inputs, no totals and no checks.
  void run_on_headers(const Shape& shape, std::span<const detail::TensorHeader> operands) const;

  kernels::StepList step_list() const {
    return {setup, body, temporaries, outputs, capacity, nanoseconds, body.size() > 1};
  }

  std::vector<kernels::Step> setup, body;
  std::vector<std::unique_ptr<kernels::Chain>> chains;
  std::vector<uint8_t> temporaries;
  int64_t capacity = 0;
  double nanoseconds = 0;

  /// The slots before the temporaries, in order.
  size_t outputs = 0;
  std::vector<size_t> array_inputs, single_inputs;
  std::vector<Constant> constants;

  std::vector<Result> results;
  size_t totals = 0;
  InputSet reads = 0;
  bool has_checks = false;
};

Program lower(FunctionRef<TensorList(TensorSpan)> function, std::span<const InputKind> kinds,
              const Goal& goal);

}  // namespace tapegrad
