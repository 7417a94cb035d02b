#pragma once

// A save replaces the file in one step or not at all. A file that is missing, damaged or cannot be
// written gives a FileError with its path and the cause. Loaded tensors are contiguous.

#include <tapegrad/path.h>
#include <tapegrad/tensor.h>

#include <map>
#include <string>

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

/// Reads an IDX file, the format of MNIST, gzipped or not.
Tensor load_idx(const Path& path);

}  // namespace tapegrad
