#include <tapegrad/io.h>
#include <zlib.h>

#include <algorithm>
#include <memory>

#include "io/src/files/source.h"
#include "io/src/files/stored_array.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {
namespace {

/// Each is named by the third byte of the file.
constexpr StoredType kIdxTypes[] = {
    {"\x08", DType::UInt8}, {"\x09", DType::Int8},    {"\x0B", DType::Int16},
    {"\x0C", DType::Int32}, {"\x0D", DType::Float32}, {"\x0E", DType::Float64},
};

/// A file, unpacked on the way if it is gzipped.
class GzipSource final : public Source {
 public:
  explicit GzipSource(const Path& path) : Source(label_of(path)) {
    InputFile file(path);
    stream_.reset(gzdopen(file.descriptor.get(), "rb"));
    if (!stream_) fail_out_of_memory();
    file.descriptor.release();
    gzbuffer(stream_.get(), 1 << 16);
    const bool plain = gzdirect(stream_.get()) != 0;
    if (file.size) limit_size(*file.size * (plain ? 1 : kMostDeflateRatio), plain);
  }

 private:
  size_t read_some(std::byte* to, size_t count) override {
    int code = Z_OK;
    // If a large read has used up the file, zlib reports its end without looking for the trailer.
    // It looks once that end is cleared.
    for (int attempt = 0; attempt < 2 && code == Z_OK; ++attempt) {
      if (attempt > 0) gzclearerr(stream_.get());
      const int got = gzread(stream_.get(), to, static_cast<unsigned>(count));
      if (got > 0) return got;
      gzerror(stream_.get(), &code);
    }
    if (code == Z_OK) return 0;
    if (code == Z_ERRNO) fail_system_call(label(), "cannot read it");
    if (code == Z_MEM_ERROR) fail_out_of_memory();
    fail(code == Z_BUF_ERROR ? "cut off: its gzip stream ends early"
                             : "damaged: its gzip stream is corrupt or fails its checksum");
  }

  [[noreturn]] void fail_out_of_memory() const {
    tapegrad::fail<OutOfMemoryError>(label(), ": no memory is left to unpack it");
  }

  std::unique_ptr<gzFile_s, FreedBy<gzclose>> stream_;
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
