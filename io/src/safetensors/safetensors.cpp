#include <tapegrad/io.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <tuple>

#include "io/src/files/atomic_file.h"
#include "io/src/files/tensor_archive.h"
#include "io/src/files/text.h"
#include "io/src/safetensors/safetensors_header.h"
#include "io/src/safetensors/shards.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {
namespace {

constexpr size_t kLengthBytes = 8;
// The safetensors package has the same limit.
constexpr uint64_t kLargestHeader = 100'000'000;

SafetensorsHeader read_header(Source& source) {
  const std::string start = source.read_up_to(kLengthBytes);
  const uint64_t length = from_little_endian(start);
  if (start.size() < kLengthBytes) source.fail_format("a safetensors file: too short", start);
  if (length > kLargestHeader) {
    source.fail_format(
        join("a safetensors file: it claims a header of ", std::to_string(length), " bytes"),
        start);
  }
  return parse_safetensors_header(source, source.read(length, "the header"));
}

/// Puts the entries in file order, and checks that they fit their shapes and leave no byte shared
/// or unused.
void check_ranges(const Source& source, std::vector<SafetensorsEntry>& entries) {
  std::ranges::sort(entries, {},
                    [](const auto& entry) { return std::tie(entry.begin, entry.end); });
  uint64_t position = 0;
  for (const SafetensorsEntry& entry : entries) {
    if (entry.begin != position) {
      source.fail("damaged: the data of ", in_quotes(entry.name), " starts at ",
                  std::to_string(entry.begin), ", not at ", std::to_string(position),
                  ": ranges must neither overlap nor leave a gap");
    }
    position = entry.end;
    if (!entry.array.refusal.empty()) continue;
    const uint64_t needed = stored_bytes(source, entry.array);
    if (entry.end - entry.begin != needed) {
      source.fail("damaged: the shape and dtype of ", in_quotes(entry.name), " need ", needed,
                  " bytes, but its range has ", std::to_string(entry.end - entry.begin));
    }
  }
  source.check_holds(position, "the data");
}

class SafetensorsArchive final : public detail::TensorArchive {
 public:
  explicit SafetensorsArchive(const Path& path) : TensorArchive(path, "SafetensorsReader") {
    FileSource source(file);
    header = read_header(source);
    check_ranges(source, header.entries);
    data_start_ = source.position();
    const uint64_t data_size = header.entries.empty() ? 0 : header.entries.back().end;
    if (file.size) FileSource(file, data_start_ + data_size).expect_end();
    for (const SafetensorsEntry& entry : header.entries) add(entry.name);
  }

  StoredArray describe(size_t place) const override { return header.entries[place].array; }

  Tensor read(size_t place) const override {
    const SafetensorsEntry& entry = header.entries[place];
    FileSource source(file, data_start_ + entry.begin);
    return read_array(source, entry.array, in_quotes(entry.name));
  }

  Tensor read_part(size_t place, int64_t first, const Shape& shape) const override {
    const SafetensorsEntry& entry = header.entries[place];
    const StoredArray part = {entry.array.type, {shape.begin(), shape.end()}};
    FileSource source(file, data_start_ + entry.begin + first * element_size(part.type.dtype));
    return read_array(source, part, in_quotes(entry.name));
  }

  Metadata metadata() const override { return header.metadata; }

  SafetensorsHeader header;

 private:
  uint64_t data_start_ = 0;
};

[[noreturn]] void refuse_pipe(const InputFile& file) {
  fail_file(file.label, "a pipe or a device can be read only whole; use load_safetensors");
}

std::shared_ptr<detail::TensorArchive> open_one_file(const Path& path) {
  auto archive = std::make_shared<SafetensorsArchive>(path);
  if (!archive->file.size) refuse_pipe(archive->file);
  return archive;
}

std::shared_ptr<detail::TensorArchive> open_safetensors(const Path& path) {
  const OpScope scope("SafetensorsReader");
  const InputFile file(path);
  if (!file.size) refuse_pipe(file);
  const bool is_index = starts_like_json(FileSource(file).read_up_to(kLengthBytes));
  return is_index ? open_shards(path, open_one_file) : open_one_file(path);
}

void check_metadata(const Metadata& metadata) {
  for (const auto& [key, value] : metadata) {
    if (is_utf8(key) && is_utf8(value)) continue;
    fail<ValueError>("the metadata under ", in_quotes(key), " is not UTF-8; encode it as text");
  }
}

std::vector<SafetensorsEntry> lay_out(const TensorMap& tensors) {
  std::vector<SafetensorsEntry> entries;
  for (const auto& [name, tensor] : tensors) {
    if (name == kMetadataKey) fail<ValueError>("the format reserves the name ", in_quotes(name));
    const StoredType* type = safetensors_type(tensor.dtype());
    if (type == nullptr) {
      fail<DTypeError>(in_quotes(name), " is ", tensor.dtype(), ", which the format lacks; ",
                       "convert it with to(DType::Complex64), or use save_npz");
    }
    entries.push_back({name, {*type, {tensor.shape().begin(), tensor.shape().end()}}});
  }
  // Widest elements first, so that each tensor is aligned for readers that map the file.
  std::ranges::stable_sort(entries, std::greater(),
                           [](const auto& entry) { return element_size(entry.array.type.dtype); });
  uint64_t position = 0;
  for (SafetensorsEntry& entry : entries) {
    entry.begin = position;
    position += tensors.at(entry.name).numel() * element_size(entry.array.type.dtype);
    entry.end = position;
  }
  return entries;
}

}  // namespace

SafetensorsReader::SafetensorsReader(const Path& path) : TensorReader(open_safetensors(path)) {}

Metadata SafetensorsReader::metadata() const { return archive().metadata(); }

SafetensorsFile load_safetensors_with_metadata(const Path& path) {
  const OpScope scope("load_safetensors");
  const SafetensorsArchive archive(path);
  SafetensorsFile file{archive.read_all(), archive.header.metadata};
  if (!archive.file.size) FileSource(archive.file).expect_end();
  return file;
}

TensorMap load_safetensors(const Path& path) {
  return load_safetensors_with_metadata(path).tensors;
}

void save_safetensors(const Path& path, const TensorMap& tensors,
                      const SafetensorsOptions& options) {
  const OpScope scope("save_safetensors");
  check_saveable(tensors);
  check_metadata(options.metadata);
  const SafetensorsHeader header{lay_out(tensors), options.metadata};
  std::string json = to_json(header);
  json.append((kLengthBytes - json.size() % kLengthBytes) % kLengthBytes, ' ');
  if (json.size() > kLargestHeader) {
    fail<ValueError>("the names and metadata take ", json.size(), " bytes, but the format allows ",
                     kLargestHeader, "; keep large data in tensors");
  }
  AtomicFile file(path);
  file.write(to_little_endian(json.size(), kLengthBytes));
  file.write(json);
  for (const SafetensorsEntry& entry : header.entries) {
    file.write(ContiguousBytes(tensors.at(entry.name)).bytes());
  }
  file.commit();
}

}  // namespace tapegrad
