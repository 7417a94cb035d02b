#include <tapegrad/io.h>

#include <algorithm>

#include "io/src/files/gzip_source.h"
#include "io/src/files/stored_array.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {
namespace {

/// Each is named by the third byte of the file.
constexpr StoredType kIdxTypes[] = {
    {"\x08", DType::UInt8}, {"\x09", DType::Int8},    {"\x0B", DType::Int16},
    {"\x0C", DType::Int32}, {"\x0D", DType::Float32}, {"\x0E", DType::Float64},
};

StoredArray read_idx_header(Source& source) {
  const std::string start = source.read_up_to(4);
  const bool plausible = start.size() == 4 && start[0] == 0 && start[1] == 0;
  const auto* type =
      std::ranges::find(kIdxTypes, plausible ? start.substr(2, 1) : "", &StoredType::name);
  if (type == std::end(kIdxTypes)) source.fail_format("an IDX file", start);
  StoredArray array{*type, std::vector<uint64_t>(static_cast<unsigned char>(start[3])), true};
  for (uint64_t& size : array.sizes) {
    std::string big_endian = source.read(4, "the header");
    std::ranges::reverse(big_endian);
    size = from_little_endian(big_endian);
  }
  return array;
}

}  // namespace

Tensor load_idx(const Path& path) {
  const OpScope scope("load_idx");
  GzipSource source(path);
  Tensor x = read_array(source, read_idx_header(source), "the array");
  source.expect_end();
  return x;
}

}  // namespace tapegrad
