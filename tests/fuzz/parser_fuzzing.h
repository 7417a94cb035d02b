#pragma once

#include <tapegrad/io.h>
#include <tapegrad/runtime.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "io/src/files/text.h"
#include "tests/fuzz/require.h"
#include "tests/support/files.h"

namespace fuzz {

namespace tg = tapegrad;

inline std::string_view bytes_of(const tg::Tensor& x) {
  require(x.is_contiguous(), "a contiguous tensor");
  return {static_cast<const char*>(x.data<const void>()),
          static_cast<size_t>(x.numel() * tg::element_size(x.dtype()))};
}

inline void require_identical(const tg::TensorMap& tensors, const tg::TensorMap& again) {
  require(tensors.size() == again.size(), "as many tensors after a round trip");
  for (const auto& [name, x] : tensors) {
    const tg::Tensor& y = again.at(name);
    require(x.shape() == y.shape() && x.dtype() == y.dtype() && bytes_of(x) == bytes_of(y),
            "the same tensor after a round trip");
    require(x.dtype() != tg::DType::Bool ||
                bytes_of(x).find_first_not_of(std::string_view("\0\1", 2)) == std::string::npos,
            "Bool bytes of 0 or 1");
  }
}

/// Loading the input must give tensors that survive a round trip, or a FileError that names the
/// file in valid text. Either way it may take no more memory than the input can expand to.
template <class Load>
int fuzz_parser(const uint8_t* data, size_t size, int64_t expansion, Load load) {
  static const test::TemporaryFolder folder;
  const std::string path = folder.write("input", {reinterpret_cast<const char*>(data), size});
  const int64_t live_before = tg::memory_stats().live_bytes;
  tg::reset_peak_memory();
  {
    tg::TensorMap tensors;
    try {
      tensors = load(path);
    } catch (const tg::FileError& error) {
      const std::string_view message = error.what();
      require(message.find(path) != std::string::npos && tg::is_utf8(message), "a useful message");
    }
    // The factor covers widening and transposing, and the bookkeeping of many empty tensors.
    const int64_t allowed = 16 * expansion * static_cast<int64_t>(size) + 4096;
    require(tg::memory_stats().peak_bytes - live_before <= allowed, "memory in proportion");

    for (const auto& [name, x] : tensors) {
      if (x.dtype() == tg::DType::BFloat16) continue;
      tg::save_npy(folder / "output", x);
      require_identical({{name, x}}, {{name, tg::load_npy(folder / "output")}});
    }
    const auto is_complex128 = [](auto& one) {
      return one.second.dtype() == tg::DType::Complex128;
    };
    std::erase_if(tensors, is_complex128);
    tensors.erase("__metadata__");
    if (!tensors.empty()) {
      tg::save_safetensors(folder / "output", tensors);
      require_identical(tensors, tg::load_safetensors(folder / "output"));
    }
  }
  require(tg::memory_stats().live_bytes == live_before, "all memory to be given back");
  return 0;
}

}  // namespace fuzz
