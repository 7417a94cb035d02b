#include "io/src/files/source.h"
#include "tests/fuzz/parser_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::fuzz_parser(data, size, tapegrad::kMostDeflateRatio, [](const std::string& path) {
    return tapegrad::TensorMap{{"x", tapegrad::load_idx(path)}};
  });
}
