#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>
#include <string>
#include <vector>

namespace gpt2 {

/// What config.json says of the architecture.
struct Config {
  int64_t vocabulary;
  int64_t positions;
  int64_t width;
  int64_t hidden_width;
  int64_t heads;
  int64_t layers;
  double eps;
  tapegrad::Tensor (*activation)(const tapegrad::Tensor&);
  bool scales_by_depth;
  bool scales_by_layer;
  bool ties_output;
  int64_t first_token;
  std::vector<int64_t> last_tokens;
};

/// A field that the file lacks has the value of the smallest GPT-2.
Config read_config(const std::string& path);

}  // namespace gpt2
