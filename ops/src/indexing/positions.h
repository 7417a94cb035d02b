// Internal interface, open to grad_ops/src/derivatives/.
#pragma once

#include <tapegrad/tensor.h>

#include <span>
#include <string>

// Turns users' indices and masks into the private, checked positions of a Selection.
namespace tapegrad {

/// Throws DTypeError unless `index` is Int32 or Int64.
void check_index_dtype(const Tensor& index, const char* name = "index");

/// Starts the message about the first index outside [lowest, extent), of which there is one.
std::string describe_out_of_range(const char* name, const Tensor& index, int64_t lowest,
                                  int64_t extent);

/// Throws DTypeError unless `mask` is Bool.
void check_mask_dtype(const Tensor& mask);

/// One array of indices, and the axis that it indexes.
struct AxisIndex {
  static constexpr int64_t kFlattened = -1;

  /// Of any integer dtype and any strides.
  Tensor index;
  int64_t extent = 0;
  /// For messages: which axis of the source it is.
  int64_t axis = kFlattened;
  bool allows_negative = true;
};

/// Broadcasts the arrays to `shape` and merges them into row-major positions among their axes.
/// Throws IndexError for the first index out of range. `source` is for that message.
Tensor checked_positions(std::span<const AxisIndex> indices, const Shape& shape,
                         const Shape& source);

inline Tensor checked_positions(const AxisIndex& only, const Shape& source) {
  return checked_positions({&only, 1}, only.index.shape(), source);
}

/// The row-major positions at which a Bool tensor is true.
Tensor true_positions(const Tensor& mask);

}  // namespace tapegrad
