#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/src/files/source.h"

namespace tapegrad {

/// A format's name for a type of element.
struct StoredType {
  std::string_view name;
  /// A dtype of the same size.
  DType dtype;
  /// For Int16, Int32 and Int64: the bits are those of the unsigned type, which has no dtype.
  bool is_unsigned = false;
};

/// An array as a header describes it. Nothing in it is trusted yet.
struct StoredArray {
  StoredType type = {"", DType::Bool};
  std::vector<uint64_t> sizes;
  bool big_endian = false;
  /// Why no tensor can hold the elements, if so. `type` then means nothing.
  std::string refusal = {};
};

/// The shape and the dtype that `read_array` gives. They throw FileError if there is none; `label`
/// names the file.
Shape loaded_shape(const std::string& label, const StoredArray& array);
DType loaded_dtype(const std::string& label, const StoredArray& array);

/// The size of the elements in the file. Throws FileError if no tensor can have that shape.
uint64_t stored_bytes(const Source& source, const StoredArray& array);

/// Reads the elements and makes them valid values of a dtype. Memory stays in proportion to the
/// bytes that the source really gives. `part` names the array in errors.
Tensor read_array(Source& source, const StoredArray& array, std::string_view part);

/// x's elements in row-major order and little-endian, as every format here stores them.
class ContiguousBytes {
 public:
  explicit ContiguousBytes(const Tensor& x);

  std::string_view bytes() const;

 private:
  Tensor contiguous_;
};

}  // namespace tapegrad
