// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/tensor.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "tensor/src/core/raw.h"
#include "tensor/src/loops/function_ref.h"

namespace tapegrad {

inline constexpr int kMaxOperands = 4;

/// A block of rows for a kernel to process. Two axes at once keep short rows cheap.
struct Tile {
  std::byte* data[kMaxOperands];
  /// The stride within a row, in elements of the operand.
  int64_t step[kMaxOperands];
  /// The stride between rows, in elements of the operand.
  int64_t row_step[kMaxOperands];
  int64_t columns;
  int64_t rows;

  template <class T>
  T* row(int operand, int64_t index) const {
    return reinterpret_cast<T*>(data[operand]) + index * row_step[operand];
  }
};

using TileKernel = FunctionRef<void(const Tile&)>;

/// An array that broadcasts to the loop's shape.
struct LoopOperand {
  std::byte* data;
  const Shape* shape;
  const Strides* strides;
  int64_t element_bytes;

  LoopOperand(const Tensor& x) : LoopOperand(bytes_of(x), x.shape(), x.strides(), x.dtype()) {}
  LoopOperand(std::byte* first, const Shape& sizes, const Strides& steps, DType dtype)
      : data(first), shape(&sizes), strides(&steps), element_bytes(element_size(dtype)) {}
};

/// Walks several arrays in step, with axes merged wherever all strides allow. Never allocates.
class StridedLoop {
 public:
  StridedLoop(const Shape& shape, std::initializer_list<LoopOperand> operands);

  /// Visits the elements in row-major order on this thread.
  void run(TileKernel kernel) const { run_range(0, numel_, kernel); }

  /// Visits the elements in any order on any threads; the first operand is the one written.
  void run_parallel(double nanoseconds_each, TileKernel kernel);

  /// The same for a kernel that does its own blocking. If the second operand is contiguous along
  /// another axis than the first, a tile has both axes.
  void run_in_whole_tiles(double nanoseconds_each, TileKernel kernel);

  /// Visits the elements with row-major positions [begin, end) on this thread.
  void run_range(int64_t begin, int64_t end, TileKernel kernel) const;

  /// The merged axes, innermost first. There are at least two.
  int rank() const { return rank_; }
  int64_t numel() const { return numel_; }
  int64_t size(int axis) const { return axes_[axis].size; }
  int64_t stride(int operand, int axis) const { return axes_[axis].stride[operand]; }

  /// The same loop over [begin, end) of one merged axis.
  StridedLoop narrowed(int axis, int64_t begin, int64_t end) const;

  /// Makes the loop walk a merged axis backwards.
  void reverse(int axis);

 private:
  struct Axis {
    int64_t size;
    int64_t stride[kMaxOperands];
  };

  void merge_axes();
  void sort_axes();
  bool pair_with_contiguous_axis(int operand);
  bool reorder_for_cache();
  void move_start(int axis, int64_t steps);

  int operands_;
  int rank_ = 0;
  int64_t numel_ = 1;
  std::byte* data_[kMaxOperands] = {};
  int64_t element_bytes_[kMaxOperands] = {};
  Axis axes_[kMaxRank];
};

/// Runs an element-wise kernel. The first operand is written; the others broadcast to its shape.
void for_each_tile(std::initializer_list<LoopOperand> operands, double nanoseconds_each,
                   TileKernel kernel);

}  // namespace tapegrad
