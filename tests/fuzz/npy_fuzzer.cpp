#include "tests/fuzz/parser_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::fuzz_parser(data, size, 1, [](const std::string& path) {
    return tapegrad::TensorMap{{"x", tapegrad::load_npy(path)}};
  });
}
