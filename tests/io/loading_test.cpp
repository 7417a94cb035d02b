#include <tapegrad/creation.h>
#include <tapegrad/io.h>
#include <tapegrad/runtime.h>

#include <future>
#include <system_error>
#include <thread>

#include "tests/io/bytes.h"
#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace test {
namespace {

using namespace std::string_literals;
using tg::DType;

const auto load_npy = [](const std::string& path) { return tg::load_npy(path); };
const auto load_npz = [](const std::string& path) { return tg::load_npz(path); };
const auto load_safetensors = [](const std::string& path) { return tg::load_safetensors(path); };
const auto load_idx = [](const std::string& path) { return tg::load_idx(path); };
using Loader = std::function<void(const std::string&)>;

template <class Load>
auto loaded(Load load, const std::string& bytes) {
  return load(TemporaryFolder().write("file", bytes));
}

/// A FileError names the path and the cause, and little memory was asked for.
testing::AssertionResult refuses(const Loader& load, const std::string& bytes,
                                 const std::string& cause) {
  const TemporaryFolder folder;
  const std::string path = folder.write("file", bytes);
  const int64_t before = tg::memory_stats().total_bytes;
  testing::AssertionResult result = throws<tg::FileError>([&] { load(path); }, {path, cause});
  const int64_t taken = tg::memory_stats().total_bytes - before;
  return taken > (2 << 20) ? testing::AssertionFailure() << "took " << taken << " bytes" : result;
}

std::string entry(const std::string& dtype, const std::string& shape, const std::string& range) {
  return R"({"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + range + "}";
}

std::string three_shorts() { return npy("<i2", "(3,)", little<int16_t>({1, -2, 300})); }

TEST(LoadNpy, ReadsEachVersionAndSpelling) {
  const std::string data = little<float>({1.5, -2});
  for (const uint8_t version : {1, 2, 3}) {
    for (const char* header : {"{'descr': '<f4', 'fortran_order': False, 'shape': (1, 2), }  \n",
                               R"({"shape":(1L,2L,),"descr":"=f4","fortran_order":False})"}) {
      EXPECT_TRUE(is_identical(loaded(load_npy, npy_with_header(header, data, version)),
                               tg::tensor({{1.5, -2}})));
    }
  }
}

TEST(LoadNpy, SwapsBigEndianElements) {
  EXPECT_TRUE(has_values(loaded(load_npy, npy(">i4", "(2,)", big<int32_t>({258, -7}))), {258, -7}));
  EXPECT_TRUE(has_values(loaded(load_npy, npy(">u2", "()", big<uint16_t>({65000}))), {65000}));
  EXPECT_TRUE(is_identical(loaded(load_npy, npy(">c8", "()", big<float>({1, 2}))),
                           tg::tensor(std::complex<float>(1, 2))));
}

TEST(LoadNpy, PutsFortranOrderInRows) {
  const std::string data = little<int8_t>({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  const tg::Tensor x = loaded(load_npy, npy("|i1", "(2, 3, 2)", data, "True"));
  EXPECT_TRUE(is_identical(
      x, tg::tensor({{{0, 6}, {2, 8}, {4, 10}}, {{1, 7}, {3, 9}, {5, 11}}}, DType::Int8)));
  EXPECT_TRUE(x.is_contiguous());
  EXPECT_EQ(loaded(load_npy, npy("<f4", "(0, 3)", "", "True")).shape(), tg::Shape({0, 3}));
}

TEST(LoadNpy, WidensUnsignedIntegers) {
  EXPECT_TRUE(is_identical(loaded(load_npy, npy("<u2", "()", little<uint16_t>({65535}))),
                           tg::tensor(65535, DType::Int32)));
  EXPECT_TRUE(is_identical(loaded(load_npy, npy("<u4", "()", little({UINT32_MAX}))),
                           tg::tensor(UINT32_MAX)));
  EXPECT_TRUE(
      is_identical(loaded(load_npy, npy("<u8", "()", little({INT64_MAX}))), tg::tensor(INT64_MAX)));
  EXPECT_TRUE(refuses(load_npy, npy("<u8", "()", little({1ULL << 63})), "9223372036854775808"));
}

TEST(LoadNpy, MakesEveryBoolZeroOrOne) {
  EXPECT_TRUE(is_identical(loaded(load_npy, npy("|b1", "(3,)", "\0\x02\xff"s)),
                           tg::tensor({false, true, true})));
}

TEST(LoadNpy, TakesTheFirstOfAppendedArrays) {
  EXPECT_TRUE(has_values(loaded(load_npy, three_shorts() + npy("|u1", "()", "a")), {1, -2, 300}));
}

TEST(LoadNpy, IgnoresTrailingBytes) {
  EXPECT_TRUE(has_values(loaded(load_npy, three_shorts() + "a"), {1, -2, 300}));
  const std::string archive = zip({{"a.npy", three_shorts() + "tail", 0}});
  EXPECT_TRUE(has_values(loaded(load_npz, archive).at("a"), {1, -2, 300}));
  std::string flipped = archive;
  flipped[flipped.find("\x2c\x01")] ^= 1;
  EXPECT_TRUE(refuses(load_npz, flipped, "CRC"));
}

TEST(LoadNpy, RefusesBadHeaders) {
  std::string many_axes = "(";
  for (int axis = 0; axis <= tg::kMaxRank; ++axis) many_axes += "1,";
  const std::pair<std::string, std::string> cases[] = {
      {"", "empty"},
      {"\x80\x04\x95 pickled", "pickle"},
      {zip({{"a.npy", three_shorts()}}), "load_npz"},
      {npy("|O", "(1,)", "\x80\x04"), "pickle"},
      {npy("<U3", "()", ""), "'<U3'"},
      {npy("\xff\n", "()", ""), "'\\xff\\x0a'"},
      {npy_with_header("{'descr': [('a', '<f4')]}"), "structured"},
      {npy_with_header("{'descr': '<f4', 'shape': ()}"), "no key 'fortran_order'"},
      {npy_with_header("{'shape': (), 'shape': ()}"), "repeated key 'shape'"},
      {npy_with_header("{}", "", 4), "version 4.0"},
      {"\x93NUMPY\x02\0\xff\xff\xff\xff"s, "header of 4294967295 bytes"},
      {npy("<f4", "(-1,)", ""), "needs a size"},
      {npy("<f4", "(99999999999999999999,)", ""), "needs a size"},
      {npy("<f4", "(9223372036854775808,)", ""), "too large"},
      {npy("<f4", "(4294967296, 4294967296, 0)", ""), "too large"},
      {npy("|u1", many_axes + ")", "a"), "32 axes"},
      {npy("<f4", "(1000000000,)", "abcd"), "needs 4000000000 bytes, but only 4"},
  };
  for (const auto& [bytes, cause] : cases) EXPECT_TRUE(refuses(load_npy, bytes, cause)) << cause;
}

TEST(LoadNpz, ReadsStoredAndDeflatedMembers) {
  const tg::TensorMap tensors = loaded(
      load_npz, zip({{"a.npy", three_shorts(), 0}, {"in/", "", 0}, {"in/b.npy", three_shorts()}}));
  ASSERT_EQ(tensors.size(), 2U);
  EXPECT_TRUE(has_values(tensors.at("a"), {1, -2, 300}));
  EXPECT_TRUE(has_values(tensors.at("in/b"), {1, -2, 300}));
}

TEST(LoadNpz, RefusesBombsAndDamage) {
  const std::string small = three_shorts();
  const std::string zeros(8 << 20, '\0');
  const std::string large = npy("|u1", "(8388608,)", zeros);
  std::string noise;
  for (uint32_t state = 1; noise.size() < 100'000; state = state * 1664525 + 1013904223) {
    noise += static_cast<char>(state >> 24);
  }
  const std::string noisy = npy("|u1", "(" + std::to_string(noise.size()) + ",)", noise);
  std::string flipped = zip({{"a.npy", small, 0}});
  flipped[flipped.find("\x2c\x01")] ^= 1;

  const std::pair<std::string, std::string> cases[] = {
      {"", "empty"},
      {small, "load_npy"},
      {zip({{"a.npy", small + zeros, 8, small.size()}}), "expands past its stated size"},
      {zip({{"a.npy", large, 8, 1000}}), "needs 8388608 bytes"},
      {zip({{"a.npy", small, 8, 4'000'000'000}}), "cannot unpack to the stated 4000000000"},
      {zip({{"a.npy", npy("|u1", "(90000000,)", noise), 8, 91'000'000}}), "member 'a.npy'"},
      {zip({{"a.npy", noisy}, {"b.npy", noisy, 8, std::nullopt, true}}), "claim more than"},
      {zip({{"a.npy", small}, {"a", small}}), "same name"},
      {zip({{"a.npy", small, 12}}), "method 12"},
      {zip({{"model/data.pkl", "\x80\x02}q"}}), "pickle"},
      {flipped, "CRC"},
  };
  for (const auto& [bytes, cause] : cases) EXPECT_TRUE(refuses(load_npz, bytes, cause)) << cause;
}

TEST(LoadNpz, NoFlippedBitChangesTheResult) {
  const std::string whole = zip({{"a.npy", three_shorts(), 0}, {"b.npy", three_shorts()}});
  for (size_t place = 0; place < whole.size(); ++place) {
    std::string flipped = whole;
    flipped[place] ^= 4;
    if (refuses(load_npz, flipped, "")) continue;
    const tg::TensorMap tensors = loaded(load_npz, flipped);
    for (const char* name : {"a", "b"}) {
      EXPECT_TRUE(tensors.contains(name) && has_values(tensors.at(name), {1, -2, 300})) << place;
    }
  }
}

TEST(LoadSafetensors, ReadsEntriesInAnyOrder) {
  const std::string json = R"({"b":)" + entry("BF16", "[1,1]", "[4,6]") + R"(,"none":)" +
                           entry("F64", "[0,2]", "[4,4]") + R"(,"\u00e9":)" +
                           entry("U32", "[]", "[0,4]") + R"(,"__metadata__":{"shape":"x"}}  )";
  const TemporaryFolder folder;
  const auto file = tg::load_safetensors_with_metadata(
      folder.write("file", safetensors(json, little({UINT32_MAX}) + "\xc0\x3f")));
  EXPECT_TRUE(is_identical(file.tensors.at("é"), tg::tensor(UINT32_MAX)));
  EXPECT_TRUE(is_identical(file.tensors.at("b"), tg::full({1, 1}, 1.5, DType::BFloat16)));
  EXPECT_TRUE(is_identical(file.tensors.at("none"), tg::zeros({0, 2}, DType::Float64)));
  EXPECT_EQ(file.metadata, (tg::Metadata{{"shape", "x"}}));
}

TEST(LoadSafetensors, PassesOverUnknownFieldsAndNullMetadata) {
  const std::string json = R"({"__metadata__":null,"a":{"note":[1,"x"],"dtype":"BOOL",)"
                           R"("scale":0.5,"shape":[],"data_offsets":[0,1]}})";
  EXPECT_TRUE(
      is_identical(loaded(load_safetensors, safetensors(json, "\x07")).at("a"), tg::tensor(true)));
}

TEST(LoadSafetensors, RefusesBadHeaders) {
  const auto one = [](const std::string& value) { return R"({"a":)" + value + "}"; };
  const std::string byte = entry("U8", "[1]", "[0,1]");
  const std::pair<std::string, std::string> cases[] = {
      {"[]", "a list in place of an object"},
      {"{", "malformed JSON"},
      {"{\"\xff\":1}", "malformed JSON"},
      {one(R"({"x":)" + std::string(1'000'000, '[')), "nested too deeply"},
      {one(R"({"x":{}})"), "nested too deeply"},
      {one("3"), "a number in place of the object for 'a'"},
      {one(R"({"dtype":"U8","shape":[]})"), "no 'data_offsets'"},
      {one(byte + R"(,"a":)" + byte), "'a' twice"},
      {one(byte + R"(,"b":)" + byte), "overlap"},
      {one(entry("U8", "[1]", "[1,2]")), "gap"},
      {one(entry("U8", "[1]", "[1,0]")), "not a start and an end"},
      {one(entry("U8", "[-1]", "[0,1]")), "negative number in 'shape' of 'a'"},
      {one(entry("U8", "[1.5]", "[0,1]")), "'1.5'"},
      {one(entry("U8", "1", "[0,1]")), "a number in 'shape'"},
      {one(entry("F32", "[1]", "[0,1]")), "need 4 bytes"},
      {one(entry("F8_E4M3", "[1]", "[0,1]")), "'F8_E4M3'"},
      {one(entry("U8", "[4294967296,4294967296]", "[0,0]")), "too large"},
      {one(entry("U8", "[9000000000]", "[0,9000000000]")), "needs 9000000000 bytes"},
      {R"({"__metadata__":{"step":3}})", "a number in 'step'"},
      {"{}", "more data than its header"},
  };
  for (const auto& [json, cause] : cases) {
    EXPECT_TRUE(refuses(load_safetensors, safetensors(json, "a"), cause)) << cause;
  }
  EXPECT_TRUE(refuses(load_safetensors, little({UINT64_MAX}), "18446744073709551615 bytes"));
  EXPECT_TRUE(refuses(load_safetensors, little<uint64_t>({90'000'000}), "needs 90000000 bytes"));
  EXPECT_TRUE(refuses(load_safetensors, "\x80\x02 a pickled model", "pickle"));
}

TEST(LoadIdx, ReadsEveryTypeGzippedOrNot) {
  const std::pair<std::string, tg::Tensor> cases[] = {
      {idx(0x08, {2, 1}, "\x01\xff"), tg::from_vector<uint8_t>({1, 255}, {2, 1})},
      {idx(0x09, {1}, "\xff"), tg::from_vector<int8_t>({-1})},
      {idx(0x0B, {2}, big<int16_t>({300, -2})), tg::from_vector<int16_t>({300, -2})},
      {idx(0x0C, {}, big<int32_t>({70000})), tg::tensor(70000, DType::Int32)},
      {idx(0x0D, {1}, big<float>({0.25})), tg::from_vector<float>({0.25})},
      {idx(0x0E, {1}, big<double>({0.1})), tg::from_vector<double>({0.1})},
      {idx(0x08, {0, 28}, ""), tg::zeros({0, 28}, DType::UInt8)},
  };
  for (const auto& [bytes, expected] : cases) {
    EXPECT_TRUE(is_identical(loaded(load_idx, bytes), expected));
    EXPECT_TRUE(is_identical(loaded(load_idx, gzipped(bytes)), expected));
  }
}

TEST(LoadIdx, KeepsWhatItReadWhileItsRoomGrows) {
  std::vector<uint8_t> values(5'000'000);
  for (size_t i = 0; i < values.size(); i += 1009) values[i] = i % 251;
  const std::string bytes = idx(0x08, {5000, 1000}, {values.begin(), values.end()});
  EXPECT_TRUE(is_identical(loaded(load_idx, gzipped(bytes)), tg::from_vector(values, {5000, -1})));
}

TEST(LoadIdx, JoinsGzipMembersAndPassesOverPadding) {
  const std::string bytes = idx(0x08, {3}, "abc");
  for (size_t cut = 0; cut <= bytes.size(); ++cut) {
    const std::string joined = gzipped(bytes.substr(0, cut)) + gzipped(bytes.substr(cut));
    EXPECT_TRUE(has_values(loaded(load_idx, joined + std::string(cut, 0)), {97, 98, 99})) << cut;
  }
}

TEST(LoadIdx, RefusesDamage) {
  std::string flipped = gzipped(idx(0x08, {3}, "abc"));
  flipped[flipped.size() - 5] ^= 1;
  EXPECT_TRUE(refuses(load_idx, flipped, "checksum"));
  EXPECT_TRUE(refuses(load_idx, "<html>", "not an IDX file"));
  EXPECT_TRUE(refuses(load_idx, idx(0x07, {1}, "a"), "not an IDX file"));
  EXPECT_TRUE(refuses(load_idx, idx(0x08, {1}, "ab"), "more data than its header"));
  EXPECT_TRUE(refuses(load_idx, idx(0x08, {60000, 28, 28}, "a"), "needs 47040000 bytes"));
  EXPECT_TRUE(refuses(load_idx, gzipped(idx(0x08, {60000, 28, 28}, "a")), "needs 47040000 bytes"));
}

TEST(LoadIdx, ChecksTheTrailerAtAnySize) {
  for (const uint32_t size : {1U << 16, (1U << 17) - 8, 1U << 17, 300'000U, 1U << 20}) {
    const std::string whole = gzipped(idx(0x08, {size}, std::string(size, 'a')));
    EXPECT_EQ(loaded(load_idx, whole).numel(), size);
    for (size_t lost = 1; lost <= 12; ++lost) {
      EXPECT_TRUE(refuses(load_idx, whole.substr(0, whole.size() - lost), "cut off")) << lost;
    }
    for (size_t from_end = 1; from_end <= 8; ++from_end) {
      std::string flipped = whole;
      flipped[whole.size() - from_end] ^= 1;
      EXPECT_TRUE(refuses(load_idx, flipped, "checksum")) << from_end;
    }
  }
}

TEST(Readers, ReadWhatAWholeLoadRefuses) {
  const TemporaryFolder folder;
  const std::string npz =
      folder.write("npz", zip({{"words.npy", npy("<U1", "(2, 1)", "a\0\0\0b\0\0\0"s)},
                               {"notes.txt", "hello"},
                               {"a.npy", npy("<u2", "(2,)", little<uint16_t>({7, 65535}))}}));
  const std::string file =
      folder.write("safetensors", safetensors(R"({"words":)" + entry("F8_E4M3", "[2,1]", "[0,2]") +
                                                  R"(,"notes.txt":)" + entry("F4", "[2]", "[2,3]") +
                                                  R"(,"a":)" + entry("U16", "[2]", "[3,7]") + "}",
                                              "abc" + little<uint16_t>({7, 65535})));
  EXPECT_TRUE(throws<tg::FileError>([&] { load_npz(npz); }, {"'words.npy'", "NpzReader"}));
  EXPECT_TRUE(
      throws<tg::FileError>([&] { load_safetensors(file); }, {"'words'", "SafetensorsReader"}));
  const auto check = [](const auto& reader) {
    EXPECT_EQ(reader.names(), (std::vector{"a"s, "notes.txt"s, "words"s}));
    EXPECT_TRUE(reader.can_read("a"));
    for (const char* name : {"words", "notes.txt", "b"}) EXPECT_FALSE(reader.can_read(name));
    EXPECT_EQ(reader.shape("words"), tg::Shape({2, 1}));
    EXPECT_EQ(reader.dtype("a"), DType::Int32);
    EXPECT_TRUE(throws<tg::FileError>([&] { reader.dtype("words"); }, {"words", "no dtype"}));
    EXPECT_TRUE(throws<tg::FileError>([&] { reader.read("words"); }, {"words", "no dtype"}));
    EXPECT_TRUE(throws<tg::ValueError>([&] { reader.read("b"); }, {"Reader", "'b'", "names()"}));
    const auto read_often = [&] {
      for (int i = 0; i < 200; ++i) {
        EXPECT_TRUE(is_identical(reader.read("a"), tg::tensor({7, 65535}, DType::Int32)));
      }
    };
    const auto other = std::async(std::launch::async, read_often);
    read_often();
  };
  check(tg::NpzReader(npz));
  check(tg::SafetensorsReader(file));
}

TEST(Readers, KeepTheFileThatTheyOpened) {
  const TemporaryFolder folder;
  tg::save_safetensors(folder / "x", {{"a", tg::tensor(1)}});
  const tg::SafetensorsReader reader(folder / "x");
  tg::save_npz(folder / "x", {{"a", tg::tensor(2)}});
  EXPECT_TRUE(has_values(reader.read("a"), {1}));
}

TEST(Load, GivesTheSystemsErrorCode) {
  const TemporaryFolder folder;
  const auto code_of = [](const std::string& path) {
    try {
      load_npz(path);
    } catch (const tg::FileError& error) {
      return error.code();
    }
    return std::make_error_code(std::errc::invalid_argument);
  };
  EXPECT_EQ(code_of(folder / "x"), std::errc::no_such_file_or_directory);
  EXPECT_EQ(code_of(folder / ""), std::errc::is_a_directory);
  EXPECT_FALSE(code_of(folder.write("x", "text")));
}

TEST(Load, RefusesAFileCutOffAnywhere) {
  const std::pair<Loader, std::string> files[] = {
      {load_npy, three_shorts()},
      {load_npz, zip({{"a.npy", three_shorts()}})},
      {load_safetensors, safetensors(R"({"a":)" + entry("U8", "[2]", "[0,2]") + "}", "ab")},
      {load_idx, idx(0x08, {3}, "abc")},
      {load_idx, gzipped(idx(0x08, {3}, "abc"))},
  };
  for (const auto& [load, bytes] : files) {
    loaded(load, bytes);
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_TRUE(refuses(load, bytes.substr(0, size), size < 8 ? "" : "cut off")) << size;
    }
  }
}

TEST(Load, NamesAPathThatIsNoFile) {
  const TemporaryFolder folder;
  const std::string with_nul = folder.write("file", three_shorts()) + "\0.bak"s;
  for (const Loader& load : std::vector<Loader>{load_npy, load_npz, load_safetensors, load_idx}) {
    EXPECT_TRUE(throws<tg::FileError>([&] { load(folder / "x"); }, {folder / "x", "No such file"}));
    EXPECT_TRUE(throws<tg::FileError>([&] { load(folder / ""); }, {"load_", "directory"}));
    EXPECT_TRUE(throws<tg::FileError>([&] { load(with_nul); }, {"NUL"}));
    EXPECT_TRUE(throws<tg::FileError>([&] { load(""); }, {"empty"}));
  }
}

}  // namespace
}  // namespace test
