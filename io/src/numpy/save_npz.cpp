#include <tapegrad/io.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <vector>

#include "io/src/files/atomic_file.h"
#include "io/src/files/text.h"
#include "io/src/numpy/npy_header.h"
#include "io/src/numpy/zip_handles.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {
namespace {

constexpr size_t kLongestName = UINT16_MAX - kMemberSuffix.size();
// 1 January 1980, the first date that zip knows, so that equal tensors give equal files.
constexpr zip_uint16_t kFixedDate = (1 << 5) | 1;
// zlib's default, which NumPy uses. libzip's own is the slowest level.
constexpr zip_uint32_t kDeflateLevel = 6;

struct Member {
  std::string name;
  std::string header;
  ContiguousBytes elements;
};

void check_member_name(const std::string& name) {
  const auto is_control = [](unsigned char byte) { return byte < 0x20; };
  if (name.size() <= kLongestName && std::ranges::none_of(name, is_control)) return;
  fail<ValueError>("a zip archive cannot hold the name ", in_quotes(name), "; use at most ",
                   kLongestName, " bytes and no control characters, or use save_safetensors");
}

zip_buffer_fragment_t fragment_of(std::string_view bytes) {
  return {reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())), bytes.size()};
}

/// libzip reads the member's bytes only when the archive is closed.
bool add(zip_t* archive, const Member& member, bool compress) {
  const std::array fragments = {fragment_of(member.header), fragment_of(member.elements.bytes())};
  const size_t count = fragments[1].length == 0 ? 1 : 2;
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments.data(), count, 0);
  if (source == nullptr) return false;
  const zip_int64_t index = zip_file_add(archive, member.name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) {
    zip_source_free(source);
    return false;
  }
  return zip_set_file_compression(archive, index, compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                                  compress ? kDeflateLevel : 0) == 0 &&
         zip_file_set_dostime(archive, index, 0, kFixedDate, 0) == 0;
}

/// The archive, in memory: libzip's own way of replacing a file does not sync it to the disk.
ZipSource pack(const std::vector<Member>& members, bool compress, const std::string& label) {
  ZipError error;
  ZipSource buffer(zip_source_buffer_create(nullptr, 0, 0, error.get()));
  ZipArchive archive(buffer ? zip_open_from_source(buffer.get(), ZIP_TRUNCATE, error.get())
                            : nullptr);
  if (!archive) fail_file(label, "cannot pack it: ", error.text());
  zip_source_keep(buffer.get());
  const auto add_member = [&](const Member& one) { return add(archive.get(), one, compress); };
  if (!std::ranges::all_of(members, add_member) || zip_close(archive.get()) != 0) {
    fail_file(label, "cannot pack it: ", zip_strerror(archive.get()));
  }
  [[maybe_unused]] const zip_t* freed_by_close = archive.release();
  return buffer;
}

void copy(zip_source_t* packed, AtomicFile& file) {
  std::string block(1 << 20, '\0');
  zip_int64_t got = zip_source_open(packed);
  while (got >= 0 && (got = zip_source_read(packed, block.data(), block.size())) > 0) {
    file.write(std::string_view(block).substr(0, got));
  }
  if (got < 0) {
    fail_file(file.label(), "cannot pack it: ", zip_error_strerror(zip_source_error(packed)));
  }
}

/// libzip writes no archive without members. An empty one is an end-of-central-directory record
/// whose counts are all zero.
std::string empty_archive() { return "PK\x05\x06" + std::string(18, '\0'); }

}  // namespace

void save_npz(const Path& path, const TensorMap& tensors, const NpzOptions& options) {
  const OpScope scope("save_npz");
  check_saveable(tensors);
  std::vector<Member> members;
  members.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    check_member_name(name);
    members.push_back({join(name, kMemberSuffix), npy_header_for(tensor, in_quotes(name)),
                       ContiguousBytes(tensor)});
  }
  AtomicFile file(path);
  if (members.empty()) {
    file.write(empty_archive());
  } else {
    copy(pack(members, options.compress, file.label()).get(), file);
  }
  file.commit();
}

}  // namespace tapegrad
