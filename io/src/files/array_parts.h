// Internal interface, open to nn/.
#pragma once

#include <tapegrad/io.h>

#include <cstddef>
#include <cstdint>
#include <string>

namespace tapegrad::detail {

/// Reads one of a reader's arrays a part at a time. Where the format gives arrays only whole, this
/// holds the array.
class ArrayParts {
 public:
  ArrayParts(const TensorReader& reader, const std::string& name);

  /// The elements from row-major position `first` on, in the given shape.
  Tensor read(int64_t first, const Shape& shape);

 private:
  const TensorArchive& archive_;
  size_t place_;
  Tensor whole_;
};

}  // namespace tapegrad::detail
