#pragma once

#include <tapegrad/io.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/src/files/source.h"
#include "io/src/files/stored_array.h"

namespace tapegrad {

inline constexpr std::string_view kMetadataKey = "__metadata__";

struct SafetensorsEntry {
  std::string name;
  StoredArray array;
  /// The range of its bytes, counted from the end of the header.
  uint64_t begin = 0;
  uint64_t end = 0;
};

struct SafetensorsHeader {
  std::vector<SafetensorsEntry> entries;
  Metadata metadata;
};

/// Checks the form of the JSON, but not that sizes and ranges agree.
SafetensorsHeader parse_safetensors_header(const Source& source, std::string_view json);

/// All strings must be UTF-8.
std::string to_json(const SafetensorsHeader& header);

/// Null if the format lacks the dtype.
const StoredType* safetensors_type(DType dtype);

}  // namespace tapegrad
