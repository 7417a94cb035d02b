// Internal interface, open to grad_ops/src/maths/.
#pragma once

#include <tapegrad/tensor.h>

#include <array>
#include <initializer_list>
#include <span>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/loops/strided_loop.h"

// Note [Element-wise kernels]
// A kernel sees only contiguous arrays of the dtypes that it was written for. `map` alone deals
// with strides, broadcasting, numbers, other dtypes and threads: whatever is not already in that
// form passes through a buffer that stays in the first-level cache. So an op costs one short loop
// for each of a few dtypes, and every layout is vectorised. Two shortcuts give the same bits
// without the buffer: loops that keep a number in a register, and tables for 16-bit floats.
namespace tapegrad::kernels {

inline constexpr size_t kMaxInputs = 3;

/// A tensor or a number. It refers to its argument, so do not store one.
struct Input {
  const Tensor* tensor = nullptr;
  const Scalar* number = nullptr;

  Input(const Tensor& x) : tensor(&x) {}
  Input(const Scalar& value) : number(&value) {}
  Input(const Operand& operand)
      : tensor(operand.is_tensor() ? &operand.tensor() : nullptr), number(&operand.number()) {}
};

using Inputs = std::initializer_list<Input>;

/// `out` may be one of the inputs.
using ContiguousLoop = void (*)(void* out, const void* const* inputs, int64_t count);

/// For a tile of the result and two inputs. One input has a step of 0, and the others of 1.
using ConstantRowLoop = void (*)(const Tile& tile);

/// How an op is computed for one dtype.
struct ElementLoop {
  ContiguousLoop run = nullptr;
  /// The rough cost of an element.
  float nanoseconds = 0;
  DType writes = DType::Bool;
  std::array<DType, kMaxInputs> reads = {};
  /// Loops that give the same bits, but read or write 16-bit floats without a buffer. `map` runs
  /// the one that fits its operands, if any does. Clang 16 refuses a span of an incomplete type.
  const ElementLoop* half_loops = nullptr;
  size_t half_loop_count = 0;
  /// Null, or for each of two inputs a loop with the same bits that takes it as the constant one.
  const ConstantRowLoop* constant_row_loops = nullptr;
};

/// An op's loop for each dtype that it takes.
class ElementKernel {
 public:
  /// Throws DTypeError if the op does not take `dtype`.
  const ElementLoop& operator[](DType dtype) const {
    const ElementLoop& loop = loops_[static_cast<size_t>(dtype)];
    if (loop.run == nullptr) refuse(dtype);
    return loop;
  }

  /// `loop` also serves the narrower dtypes of its kind that have none yet: add those first.
  void add(DType dtype, const ElementLoop& loop);

  void add_constant_row_loops(DType dtype, const ConstantRowLoop* loops) {
    loops_[static_cast<size_t>(dtype)].constant_row_loops = loops;
  }

 private:
  [[noreturn]] void refuse(DType dtype) const;

  std::array<ElementLoop, kDTypeCount> loops_;
};

/// Fills `out` from `inputs`, which broadcast to it. Any of them may have any dtype and strides.
/// An input may alias `out` exactly, but must not overlap it otherwise.
void map(const ElementLoop& loop, const Tensor& out, Inputs inputs);

}  // namespace tapegrad::kernels
