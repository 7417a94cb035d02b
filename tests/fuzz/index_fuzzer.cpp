#include <tapegrad/creation.h>

#include <mutex>

#include "tests/fuzz/parser_fuzzing.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::fuzz_parser(data, size, 1, [](const std::string& path) {
    namespace tg = tapegrad;
    static std::once_flag shards_saved;
    std::call_once(shards_saved, [&] {
      tg::save_safetensors(path + "-1", {{"a", tg::zeros({2})}, {"b", tg::zeros({})}});
      tg::save_safetensors(path + "-2", {{"c", tg::zeros({0})}});
    });
    const tg::SafetensorsReader reader(path);
    tg::TensorMap tensors;
    for (const std::string& name : reader.names()) tensors[name] = reader.read(name);
    return tensors;
  });
}
