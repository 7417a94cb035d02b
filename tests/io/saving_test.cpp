#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <tapegrad/creation.h>
#include <tapegrad/io.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>
#include <tuple>

#include "tests/io/bytes.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace test {
namespace {

using namespace std::string_literals;
using tg::DType;
namespace fs = std::filesystem;

struct Format {
  std::string name;
  DType lacks;
  void (*save)(const tg::Path&, const tg::TensorMap&);
  tg::TensorMap (*load)(const tg::Path&);
};

std::vector<Format> formats() {
  return {
      {"npz", DType::BFloat16, [](auto& path, auto& map) { tg::save_npz(path, map); },
       tg::load_npz},
      {"deflated_npz", DType::BFloat16,
       [](auto& path, auto& map) { tg::save_npz(path, map, {.compress = true}); }, tg::load_npz},
      {"safetensors", DType::Complex128,
       [](auto& path, auto& map) { tg::save_safetensors(path, map); }, tg::load_safetensors},
      {"npy", DType::BFloat16, [](auto& path, auto& map) { tg::save_npy(path, map.at("x")); },
       [](const tg::Path& path) {
         return tg::TensorMap{{"x", tg::load_npy(path)}};
       }},
  };
}

/// Makes writes past 100 bytes fail, as on a full disk.
class FileSizeLimit {
 public:
  FileSizeLimit() : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &previous_);
    const rlimit small{100, previous_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &previous_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit previous_{};
};

class Save : public testing::TestWithParam<Format> {
 protected:
  static void save(const tg::Path& path, const tg::Tensor& x) { GetParam().save(path, {{"x", x}}); }
  static tg::Tensor load(const tg::Path& path) { return GetParam().load(path).at("x"); }

  const TemporaryFolder folder;
  const std::string file = folder / "file";
};

std::string name_of(const testing::TestParamInfo<Format>& info) { return info.param.name; }
[[maybe_unused]] void PrintTo(const Format& format, std::ostream* out) { *out << format.name; }

INSTANTIATE_TEST_SUITE_P(Formats, Save, testing::ValuesIn(formats()), name_of);

TEST_P(Save, KeepsEveryDTypeAndShape) {
  for (int number = 0; number <= static_cast<int>(DType::Complex128); ++number) {
    const auto dtype = static_cast<DType>(number);
    for (const tg::Tensor& x : {tg::tensor({{0, 1, 2}, {100, 0, 5}}).to(dtype), tg::ones({}, dtype),
                                tg::ones({2, 0, 3}, dtype)}) {
      if (dtype == GetParam().lacks) {
        EXPECT_TRUE(throws<tg::DTypeError>([&] { save(file, x); }, {tg::dtype_name(dtype), "to("}));
      } else {
        save(file, x);
        EXPECT_TRUE(is_identical(load(file), x));
      }
    }
  }
  EXPECT_EQ(folder.names(), std::vector{"file"s});
}

TEST_P(Save, WritesViewsInRowMajorOrder) {
  const std::vector<int32_t> values = {0, 1, 2, 3, 4, 5};
  save(file, tg::from_blob(&values[5], {2, 2, 2}, {.strides = {-1, 0, -3}}));
  EXPECT_TRUE(has_values(load(file), {5, 2, 5, 2, 4, 1, 4, 1}));
}

TEST_P(Save, KeepsALargeTrackedTensorWithoutItsHistory) {
  const tg::Tensor x = tg::arange(600'000, DType::Float32).requires_grad_();
  save(fs::path(file), x);
  EXPECT_TRUE(is_identical(load(file), x));
  EXPECT_FALSE(load(file).requires_grad());
}

TEST_P(Save, LeavesTheOldFileWhenTheDiskIsFull) {
  save(file, tg::tensor(7));
  testing::AssertionResult refused = testing::AssertionFailure();
  {
    const FileSizeLimit limit;
    refused = throws<tg::FileError>([&] { save(file, tg::arange(999)); }, {file, "too large"});
  }
  EXPECT_TRUE(refused);
  EXPECT_TRUE(has_values(load(file), {7}));
  EXPECT_EQ(folder.names(), std::vector{"file"s});
}

TEST_P(Save, LeavesTheOldFileWhenKilledHalfWay) {
  save(file, tg::tensor(7));
  const tg::Tensor larger = tg::arange(999);
  const pid_t child = fork();
  if (child == 0) {
    const FileSizeLimit limit;
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    save(file, larger);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  EXPECT_TRUE(has_values(load(file), {7}));
}

TEST_P(Save, WritesThroughALinkAndKeepsPermissions) {
  fs::create_symlink("file", folder / "link");
  save(folder / "link", tg::tensor(1));
  const fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(file, owner_only);
  save(folder / "link", tg::tensor(2));
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(fs::status(file).permissions(), owner_only);
  EXPECT_TRUE(has_values(load(file), {2}));
}

TEST_P(Save, WritesIntoAnOpenFile) {
  if (!fs::exists("/proc/self/fd")) GTEST_SKIP() << "needs /proc";
  save(folder / "expected", tg::tensor(3));
  const std::string expected = read_file(folder / "expected");
  const std::string old(1000, 'a');
  const std::string once = old + expected;
  for (const int flags : {O_RDWR, O_RDWR | O_APPEND}) {
    for (const char* start : {"/dev/fd/", "/proc/self/fd/"}) {
      const int number = open(folder.write("file", old).c_str(), flags);
      const std::string path = start + std::to_string(number);
      fs::create_symlink(path, folder / "link");
      save(folder / "link", tg::tensor(3));
      EXPECT_EQ(read_file(path), flags == O_RDWR ? expected : once);
      fs::remove(file);
      save(path, tg::tensor(3));
      EXPECT_EQ(read_file(path), flags == O_RDWR ? expected : once + expected);
      close(number);
      fs::remove(folder / "link");
      EXPECT_EQ(folder.names(), std::vector{"expected"s});
    }
  }
}

TEST_P(Save, KeepsTheOwnerAndTheModeThroughout) {
  save(file, tg::tensor(7));
  if (chown(file.c_str(), 1234, 5678) != 0) GTEST_SKIP() << "needs root";
  chmod(file.c_str(), 0640);
  const pid_t child = fork();
  if (child == 0) {
    const FileSizeLimit limit;
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    save(file, tg::arange(999));
    _exit(0);
  }
  waitpid(child, nullptr, 0);
  save(file, tg::tensor(8));
  ASSERT_EQ(folder.names().size(), 2U) << "the file, and the child's temporary";
  for (const std::string& name : folder.names()) {
    struct stat status {};
    stat((folder / name).c_str(), &status);
    EXPECT_EQ(std::tuple(status.st_uid, status.st_gid, status.st_mode & 07777),
              std::tuple(1234U, 5678U, 0640U));
  }
}

TEST_P(Save, WritesIntoAPipeInsteadOfReplacingIt) {
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  std::thread writer([&] { save(file, tg::tensor(3)); });
  const std::string bytes = read_file(file);
  writer.join();
  EXPECT_TRUE(fs::is_fifo(file));
  EXPECT_TRUE(has_values(load(folder.write("copy", bytes)), {3}));
}

TEST_P(Save, RefusesBadArguments) {
  const tg::Tensor x = tg::tensor(1);
  EXPECT_TRUE(throws<tg::FileError>([&] { save(folder / "no/x", x); }, {"no/x", "No such file"}));
  EXPECT_TRUE(throws<tg::FileError>([&] { save(folder / "", x); }, {"save_", "directory"}));
  EXPECT_TRUE(throws<tg::ValueError>([&] { save(file, tg::Tensor()); }, {"undefined"}));
  EXPECT_TRUE(folder.names().empty());
}

TEST(SaveMany, NamesStayText) {
  const TemporaryFolder folder;
  tg::TensorMap tensors;
  for (const char* name : {"", "a\",\"b\":{", "back\\slash", "../up", "/root/", "a.npy", "权重"}) {
    tensors.emplace(name, tg::tensor(tensors.size()));
  }
  for (const Format& format : formats()) {
    if (format.name == "npy") continue;
    format.save(folder / "file", tensors);
    const tg::TensorMap loaded = format.load(folder / "file");
    ASSERT_EQ(loaded.size(), tensors.size());
    for (const auto& [name, x] : tensors) EXPECT_TRUE(is_identical(loaded.at(name), x)) << name;

    format.save(folder / "file", {});
    EXPECT_TRUE(format.load(folder / "file").empty());
    for (const char* bad : {"\xff", "\xc0\x80", "\xed\xa0\x80", "\xe6\x9d"}) {
      const tg::TensorMap misnamed = {{bad, tg::tensor(1)}};
      EXPECT_TRUE(throws<tg::ValueError>([&] { format.save(folder / "x", misnamed); }, {"UTF-8"}));
    }
  }
  const tg::Tensor x = tg::tensor(1);
  EXPECT_TRUE(throws<tg::ValueError>([&] { tg::save_npz(folder / "x", {{"a\0b"s, x}}); }));
  EXPECT_TRUE(throws<tg::ValueError>([&] {
    tg::save_safetensors(folder / "x", {{"__metadata__", x}});
  }));
}

TEST(SaveNpy, WritesTheBytesThatNumPyWould) {
  const TemporaryFolder folder;
  tg::save_npy(folder / "file", tg::tensor({1.5, -2}));
  std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }";
  header.resize(117, ' ');
  EXPECT_EQ(read_file(folder / "file"), npy_with_header(header + "\n", little<float>({1.5, -2})));
}

TEST(SaveNpz, CompressesOnlyWhenAsked) {
  const TemporaryFolder folder;
  tg::save_npz(folder / "stored", {{"x", tg::zeros({10'000})}});
  tg::save_npz(folder / "deflated", {{"x", tg::zeros({10'000})}}, {.compress = true});
  EXPECT_GT(fs::file_size(folder / "stored"), 40'000U);
  EXPECT_LT(fs::file_size(folder / "deflated"), 1'000U);
}

TEST(SaveSafetensors, AlignsEachTensor) {
  const TemporaryFolder folder;
  tg::save_safetensors(folder / "file", {{"a", tg::tensor(true)}, {"b", tg::tensor(5)}});
  std::string json = R"({"a":{"data_offsets":[8,9],"dtype":"BOOL","shape":[]},)"
                     R"("b":{"data_offsets":[0,8],"dtype":"I64","shape":[]}})";
  json.resize(112, ' ');
  EXPECT_EQ(read_file(folder / "file"), safetensors(json, little<int64_t>({5}) + "\x01"));
}

TEST(SaveSafetensors, KeepsMetadata) {
  const TemporaryFolder folder;
  const tg::Metadata metadata = {{"step", "12"}, {"dtype", "\"}\n\0é"s}, {"", ""}};
  tg::save_safetensors(folder / "file", {}, {.metadata = metadata});
  EXPECT_EQ(tg::load_safetensors_with_metadata(folder / "file").metadata, metadata);
  EXPECT_TRUE(throws<tg::ValueError>(
      [&] {
        tg::save_safetensors(folder / "file", {}, {.metadata = {{"raw", "\xff"}}});
      },
      {"'raw'", "UTF-8"}));
}

}  // namespace
}  // namespace test
