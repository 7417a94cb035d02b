#pragma once

// A save replaces the file in one step or not at all. A file that is missing, damaged or cannot be
// written gives a FileError with its path and the cause. Loaded tensors are contiguous.

#include <tapegrad/path.h>
#include <tapegrad/tensor.h>

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace tapegrad {

/// Tensors by name. Names are UTF-8.
using TensorMap = std::map<std::string, Tensor>;

/// The free text that a safetensors file holds beside its tensors.
using Metadata = std::map<std::string, std::string>;

/// Writes NumPy's .npy format, which has every dtype but BFloat16.
void save_npy(const Path& path, const Tensor& x);

/// Reads a .npy file. uint16 becomes Int32; uint32 and uint64 become Int64.
Tensor load_npy(const Path& path);

struct NpzOptions {
  /// Deflates each array, like `numpy.savez_compressed`.
  bool compress = false;
};

/// Writes a zip archive with one .npy file for each tensor.
void save_npz(const Path& path, const TensorMap& tensors, const NpzOptions& options = {});

/// Reads a .npz archive, stored or deflated.
TensorMap load_npz(const Path& path);

struct SafetensorsOptions {
  /// Kept in the file's header.
  Metadata metadata = {};
};

/// Writes the safetensors format, which has every dtype but Complex128.
void save_safetensors(const Path& path, const TensorMap& tensors,
                      const SafetensorsOptions& options = {});

/// Reads a safetensors file. Unsigned integers are widened as by `load_npy`.
TensorMap load_safetensors(const Path& path);

struct SafetensorsFile {
  TensorMap tensors = {};
  Metadata metadata = {};
};

/// Reads the tensors and the metadata of a safetensors file together.
SafetensorsFile load_safetensors_with_metadata(const Path& path);

namespace detail {

class ArrayParts;
class TensorArchive;

/// Keeps a file open and reads its tensors one at a time. A name that the file lacks is a
/// ValueError. Copies share the file, and threads may share a reader.
class TensorReader {
 public:
  /// Every name in the file, sorted.
  std::vector<std::string> names() const;
  /// Whether the file has this name, with elements of a type that a tensor can hold.
  bool can_read(const std::string& name) const;
  Shape shape(const std::string& name) const;
  /// The dtype that `read` gives.
  DType dtype(const std::string& name) const;
  Tensor read(const std::string& name) const;

 protected:
  explicit TensorReader(std::shared_ptr<TensorArchive> archive) : archive_(std::move(archive)) {}

  const TensorArchive& archive() const;

 private:
  friend class ArrayParts;

  std::shared_ptr<TensorArchive> archive_;
};

}  // namespace detail

/// Reads a .npz archive by name.
class NpzReader : public detail::TensorReader {
 public:
  explicit NpzReader(const Path& path);
};

/// Reads a safetensors file by name, or all the shards that an index such as
/// model.safetensors.index.json lists.
class SafetensorsReader : public detail::TensorReader {
 public:
  explicit SafetensorsReader(const Path& path);

  Metadata metadata() const;
};

/// Reads an IDX file, the format of MNIST, gzipped or not.
Tensor load_idx(const Path& path);

}  // namespace tapegrad
