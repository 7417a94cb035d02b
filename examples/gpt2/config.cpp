#include "gpt2/config.h"

#include <tapegrad/maths.h>

#include <cmath>
#include <stdexcept>

#include "gpt2/json_file.h"

namespace gpt2 {
namespace {

namespace tg = tapegrad;

int64_t size_field(const Json& config, const std::string& name, int64_t fallback,
                   int64_t most = 10'000'000) {
  const auto size = field(config, name, static_cast<double>(fallback));
  if (size < 1 || size > static_cast<double>(most) || size != std::floor(size)) {
    throw std::runtime_error("'" + name + "' needs a whole number from 1 to " +
                             std::to_string(most));
  }
  return static_cast<int64_t>(size);
}

decltype(Config::activation) activation_named(const std::string& name) {
  if (name == "gelu_new" || name == "gelu_fast" || name == "gelu_pytorch_tanh") {
    return [](const tg::Tensor& x) { return tg::gelu(x, {.approximate = true}); };
  }
  if (name == "gelu") return [](const tg::Tensor& x) { return tg::gelu(x); };
  if (name == "relu") return tg::relu;
  if (name == "silu" || name == "swish") return tg::silu;
  throw std::runtime_error("'activation_function' is '" + name +
                           "'; it needs gelu_new, gelu, relu or silu");
}

std::vector<int64_t> last_tokens(const Json& file) {
  const std::string name = "eos_token_id";
  if (field(file, name, Json()).is_array()) return field(file, name, std::vector<int64_t>());
  return {field<int64_t>(file, name, 50256)};
}

Config parse_config(const Json& file) {
  const auto type = field<std::string>(file, "model_type", "gpt2");
  if (type != "gpt2") throw std::runtime_error("'model_type' is '" + type + "'; it needs gpt2");
  const int64_t width = size_field(file, "n_embd", 768);
  Config config = {
      .vocabulary = size_field(file, "vocab_size", 50257),
      .positions = size_field(file, "n_positions", 1024),
      .width = width,
      .hidden_width = size_field(file, "n_inner", 4 * width),
      .heads = size_field(file, "n_head", 12),
      .layers = size_field(file, "n_layer", 12, 1000),
      .eps = field(file, "layer_norm_epsilon", 1e-5),
      .activation = activation_named(field<std::string>(file, "activation_function", "gelu_new")),
      .scales_by_depth = field(file, "scale_attn_weights", true),
      .scales_by_layer = field(file, "scale_attn_by_inverse_layer_idx", false),
      .ties_output = field(file, "tie_word_embeddings", true),
      .first_token = field<int64_t>(file, "bos_token_id", 50256),
      .last_tokens = last_tokens(file)};
  if (width % config.heads != 0) throw std::runtime_error("'n_head' does not divide 'n_embd'");
  if (config.eps < 0) throw std::runtime_error("'layer_norm_epsilon' is negative");
  return config;
}

}  // namespace

Config read_config(const std::string& path) { return with_json(path, parse_config); }

}  // namespace gpt2
