#include <fcntl.h>
#include <tapegrad/io.h>
#include <zip.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "io/src/files/source.h"
#include "io/src/files/tensor_archive.h"
#include "io/src/files/text.h"
#include "io/src/numpy/npy.h"
#include "io/src/numpy/npy_header.h"
#include "io/src/numpy/zip_handles.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {
namespace {

class MemberSource final : public Source {
 public:
  MemberSource(const std::string& archive_label, zip_t* archive, const zip_stat_t& member)
      : Source(join(archive_label, ": member ", in_quotes(member.name))), left_(member.size) {
    const bool stored = member.comp_method == ZIP_CM_STORE;
    if (!stored && member.comp_method != ZIP_CM_DEFLATE) {
      fail("it is packed by method ", member.comp_method, "; only stored and deflated can be read");
    }
    if (member.size / (stored ? 1 : kMostDeflateRatio) > member.comp_size) {
      fail("damaged: ", member.comp_size, " bytes cannot unpack to the stated ",
           std::to_string(member.size));
    }
    limit_size(member.size, stored);
    file_.reset(zip_fopen_index(archive, member.index, 0));
    if (!file_) fail("cannot unpack it: ", zip_strerror(archive));
  }

 private:
  size_t read_some(std::byte* to, size_t count) override {
    const zip_int64_t got = zip_fread(file_.get(), to, count);
    if (got < 0) fail("damaged: ", zip_file_strerror(file_.get()));
    if (static_cast<uint64_t>(got) > left_) fail("damaged: it expands past its stated size");
    left_ -= got;
    return got;
  }

  std::unique_ptr<zip_file_t, FreedBy<zip_fclose>> file_;
  uint64_t left_;
};

ZipArchive open_archive(const InputFile& file) {
  if (!file.size) fail_file(file.label, "a zip archive cannot be read from a pipe or a device");
  int code = 0;
  Descriptor copy(fcntl(file.descriptor.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy.is_open()) fail_system_call(file.label, "cannot open it");
  ZipArchive archive(*file.size == 0 ? nullptr : zip_fdopen(copy.get(), 0, &code));
  if (archive) {
    copy.release();
    return archive;
  }
  FileSource source(file);
  const std::string start = source.read_up_to(8);
  if (!start.starts_with("PK")) source.fail_format("a .npz archive", start);
  source.fail("cut off or damaged: ", ZipError(code).text());
}

/// No checksum covers a name, but each is stored twice. libzip compares the two only in a strict
/// mode that refuses sound archives too, so this follows the members while they lie in order.
void check_names(const InputFile& file, zip_t* archive, const std::vector<zip_stat_t>& members) {
  constexpr size_t kFixedBytes = 30;
  uint64_t offset = 0;
  for (const zip_stat_t& member : members) {
    FileSource source(file, offset);
    const std::string header = source.read_up_to(kFixedBytes);
    if (header.size() < kFixedBytes || !header.starts_with("PK\x03\x04")) return;
    const auto field = [&](size_t at, size_t bytes) {
      return from_little_endian(header.substr(at, bytes));
    };
    if (field(14, 4) != member.crc) return;
    const std::string name = source.read_up_to(field(26, 2));
    const char* listed = zip_get_name(archive, member.index, ZIP_FL_ENC_RAW);
    // Only ASCII reads the same in every encoding.
    const bool is_ascii = std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; });
    if (is_ascii && listed != nullptr && name != listed &&
        zip_name_locate(archive, name.c_str(), 0) < 0) {
      source.fail("damaged: the member ", in_quotes(name), " is listed as ", in_quotes(listed));
    }
    offset += source.position() + field(28, 2) + member.comp_size;
  }
}

class NpzArchive final : public detail::TensorArchive {
 public:
  explicit NpzArchive(const Path& path)
      : TensorArchive(path, "NpzReader"), zip_(open_archive(file)) {
    uint64_t unclaimed = file.size.value_or(0);
    for (zip_int64_t index = 0; index < zip_get_num_entries(zip_.get(), 0); ++index) {
      zip_stat_t member;
      if (zip_stat_index(zip_.get(), index, 0, &member) != 0 || member.name == nullptr) {
        fail_file(file.label, "damaged: ", zip_strerror(zip_.get()));
      }
      // Members that share their compressed bytes would let a small archive expand without bound.
      if (member.comp_size > unclaimed) {
        fail_file(file.label, "damaged: its members claim more than its ", *file.size, " bytes");
      }
      unclaimed -= member.comp_size;

      std::string name = member.name;
      if (name.ends_with('/') && member.size == 0) continue;
      if (name.ends_with(kMemberSuffix)) name.resize(name.size() - kMemberSuffix.size());
      add(name);
      members_.push_back(member);
    }
    check_names(file, zip_.get(), members_);
  }

  StoredArray describe(size_t place) const override {
    const std::lock_guard lock(mutex_);
    MemberSource source(file.label, zip_.get(), members_[place]);
    return read_npy_header(source).array;
  }

  Tensor read(size_t place) const override {
    const std::lock_guard lock(mutex_);
    MemberSource source(file.label, zip_.get(), members_[place]);
    Tensor x = read_npy(source);
    source.skip_rest();
    return x;
  }

 private:
  ZipArchive zip_;
  std::vector<zip_stat_t> members_;
  /// libzip has one place in the file for all members.
  mutable std::mutex mutex_;
};

std::shared_ptr<NpzArchive> open_npz(const Path& path) {
  const OpScope scope("NpzReader");
  return std::make_shared<NpzArchive>(path);
}

}  // namespace

NpzReader::NpzReader(const Path& path) : TensorReader(open_npz(path)) {}

TensorMap load_npz(const Path& path) {
  const OpScope scope("load_npz");
  return NpzArchive(path).read_all();
}

}  // namespace tapegrad
