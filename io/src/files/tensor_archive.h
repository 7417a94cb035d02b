#pragma once

#include <tapegrad/io.h>

#include <cstddef>
#include <map>
#include <string>

#include "io/src/files/file.h"
#include "io/src/files/stored_array.h"

namespace tapegrad::detail {

/// An open file of named arrays, which serves both a whole load and a reader. An array's place is
/// its number in the file's order.
class TensorArchive {
 public:
  virtual ~TensorArchive() = default;

  /// What the array's header says. The sizes are in the order of the tensor's axes.
  virtual StoredArray describe(size_t place) const = 0;
  virtual Tensor read(size_t place) const = 0;

  /// The elements from row-major position `first` on, in the given shape. Undefined if the format
  /// gives arrays only whole.
  virtual Tensor read_part(size_t /*place*/, int64_t /*first*/, const Shape& /*shape*/) const {
    return {};
  }

  virtual Metadata metadata() const { return {}; }

  /// Reads in the file's order, as a pipe requires.
  TensorMap read_all() const;

  const InputFile file;
  /// The name of this format's public reader.
  const char* const reader;
  std::map<std::string, size_t> places;

 protected:
  TensorArchive(const Path& path, const char* reader_name) : file(path), reader(reader_name) {}

  /// Gives `name` the next place.
  void add(const std::string& name);
};

}  // namespace tapegrad::detail
