#pragma once

#include "ops/src/graphs/kernels/lines.h"
#include "ops/src/maths/kernels/element_loop.h"

namespace tapegrad::kernels {

/// Reduces messages into contiguous rows of their own dtype. Mean counts as Add.
class Fold {
 public:
  /// `row` broadcasts to `message`.
  Fold(const Shape& row, const Shape& message, DType dtype, Reduce reduce);

  int64_t row_bytes() const { return row_bytes_; }

  /// Sets rows to what any message replaces or adds to.
  void clear(std::byte* sums, int64_t rows) const { clear_(sums, rows * width_); }

  /// Message k goes to row `rows[k] - first_row`, or to row k if `rows` is null.
  void operator()(std::byte* sums, const int32_t* rows, int64_t first_row,
                  const std::byte* messages, int64_t count) const {
    fold_(lines_, width_, sums, rows, first_row, messages, count);
  }

  /// Reduces `count` blocks of so many rows into the first, in pairs.
  void merge(std::byte* blocks, int64_t count, int64_t rows) const;

 private:
  Lines lines_;
  int64_t width_;
  int64_t row_bytes_;
  void (*clear_)(std::byte* sums, int64_t count) = nullptr;
  void (*fold_)(const Lines& lines, int64_t width, std::byte* sums, const int32_t* rows,
                int64_t first_row, const std::byte* messages, int64_t count) = nullptr;
  ContiguousLoop merge_ = nullptr;
};

}  // namespace tapegrad::kernels
