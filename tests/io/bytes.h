#pragma once

// Builds files byte by byte from the formats' specifications, without the library.

#include <zlib.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

namespace test {

template <class T>
std::string little(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

template <class T>
std::string big(std::initializer_list<T> values) {
  std::string bytes;
  for (const T value : values) {
    const std::string one = little({value});
    bytes.append(one.rbegin(), one.rend());
  }
  return bytes;
}

inline std::string npy_with_header(const std::string& header, const std::string& data = "",
                                   uint8_t version = 1) {
  const std::string length = little<uint64_t>({header.size()}).substr(0, version == 1 ? 2 : 4);
  return "\x93NUMPY" + little<uint8_t>({version, 0}) + length + header + data;
}

inline std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                       const std::string& fortran = "False") {
  return npy_with_header(
      "{'descr': '" + descr + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n",
      data);
}

inline std::string safetensors(const std::string& json, const std::string& data = "") {
  return little<uint64_t>({json.size()}) + json + data;
}

inline std::string idx(uint8_t type, std::initializer_list<uint32_t> sizes,
                       const std::string& data) {
  return little<uint8_t>({0, 0, type, static_cast<uint8_t>(sizes.size())}) + big(sizes) + data;
}

/// `window_bits` is zlib's: -15 for a bare deflate stream, 31 for gzip.
inline std::string deflated(std::string bytes, int window_bits) {
  z_stream stream{};
  deflateInit2(&stream, 6, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

inline std::string gzipped(const std::string& bytes) { return deflated(bytes, 31); }

struct ZipMember {
  std::string name;
  std::string bytes;
  uint16_t method = Z_DEFLATED;
  std::optional<uint32_t> stated_size = std::nullopt;
  /// Points at the first member's packed bytes instead of having its own.
  bool shares_first = false;
};

inline std::string zip(const std::vector<ZipMember>& members) {
  const auto u16 = [](size_t value) { return little({static_cast<uint16_t>(value)}); };
  const auto u32 = [](size_t value) { return little({static_cast<uint32_t>(value)}); };
  std::string body;
  std::string directory;
  for (const ZipMember& member : members) {
    const std::string packed = member.method == 0 ? member.bytes : deflated(member.bytes, -15);
    const auto* raw = reinterpret_cast<const Bytef*>(member.bytes.data());
    const std::string common = u16(20) + u16(0) + u16(member.method) + u16(0) + u16(33) +
                               u32(crc32(0, raw, member.bytes.size())) + u32(packed.size()) +
                               u32(member.stated_size.value_or(member.bytes.size())) +
                               u16(member.name.size()) + u16(0);
    directory += "PK\x01\x02" + u16(20) + common + std::string(10, '\0') +
                 u32(member.shares_first ? 0 : body.size()) + member.name;
    if (!member.shares_first) body.append("PK\x03\x04" + common + member.name).append(packed);
  }
  return body + directory + "PK\x05\x06" + u32(0) + u16(members.size()) + u16(members.size()) +
         u32(directory.size()) + u32(body.size()) + u16(0);
}

}  // namespace test
