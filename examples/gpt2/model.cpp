#include "gpt2/model.h"

#include <cmath>

#include "support/text.h"

namespace gpt2 {
namespace {

// The projections are added by name, so that adapters can take their places.

class Attention : public nn::Module {
 public:
  Attention(const Config& config, int64_t layer, tg::DType dtype) : heads_(config.heads) {
    add_module("c_attn", Projection(config.width, 3 * config.width, dtype));
    add_module("c_proj", Projection(config.width, config.width, dtype));
    const int64_t depth = config.width / config.heads;
    if (config.scales_by_depth) scale_ /= std::sqrt(depth);
    if (config.scales_by_layer) scale_ /= static_cast<double>(layer + 1);
  }

  /// `cache` may be undefined. x's tokens go into it after the first `seen`.
  tg::Tensor forward(const tg::Tensor& x, const tg::Tensor& cache, int64_t seen) {
    const int64_t length = x.size(1);
    const tg::Tensor packed =
        tg::reshape(get_submodule("c_attn")(x), {x.size(0), length, 3, heads_, -1});
    const tg::Tensor parts = tg::transpose(packed, {2, 0, 3, 1, 4});
    tg::Tensor pairs = parts[tg::Slice(1, 3)];
    if (cache.defined()) {
      cache.at({tg::Ellipsis, tg::Slice(seen, seen + length), tg::Slice()}) = pairs;
      pairs = cache[{tg::Ellipsis, tg::Slice(0, seen + length), tg::Slice()}];
    }
    const tg::Tensor mixed = tg::scaled_dot_product_attention(
        parts[0], pairs[0], pairs[1],
        {.is_causal = true, .scale = scale_, .causal_align = tg::CausalAlign::End});
    return get_submodule("c_proj")(tg::reshape(tg::swapaxes(mixed, 1, 2), x.shape()));
  }

 private:
  int64_t heads_;
  double scale_ = 1;
};

class Mlp : public nn::Layer {
 public:
  Mlp(const Config& config, tg::DType dtype) : activation_(config.activation) {
    add_module("c_fc", Projection(config.width, config.hidden_width, dtype));
    add_module("c_proj", Projection(config.hidden_width, config.width, dtype));
  }

  tg::Tensor forward(const tg::Tensor& x) override {
    return get_submodule("c_proj")(activation_(get_submodule("c_fc")(x)));
  }

 private:
  decltype(Config::activation) activation_;
};

nn::LayerNorm norm_of(const Config& config) {
  return nn::LayerNorm(config.width, {.eps = config.eps});
}

struct Block : nn::Module {
  Block(const Config& config, int64_t layer, tg::DType dtype)
      : first_norm(register_module("ln_1", norm_of(config))),
        attention(register_module("attn", Attention(config, layer, dtype))),
        second_norm(register_module("ln_2", norm_of(config))),
        mlp(register_module("mlp", Mlp(config, dtype))) {}

  tg::Tensor forward(const tg::Tensor& x, const tg::Tensor& cache, int64_t seen) {
    const tg::Tensor mixed = x + attention.forward(first_norm(x), cache, seen);
    return mixed + mlp(second_norm(mixed));
  }

  nn::LayerNorm& first_norm;
  Attention& attention;
  nn::LayerNorm& second_norm;
  Mlp& mlp;
};

/// Older files hold the causal mask, and some a second head.
bool is_unneeded(const std::string& name) {
  return name.starts_with("multiple_choice_head.") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

}  // namespace

Projection::Projection(int64_t in, int64_t out, tg::DType dtype)
    : weight(register_parameter("weight", tg::empty({in, out}, dtype))),
      bias(register_parameter("bias", tg::empty({out}, dtype))) {}

tg::Tensor Projection::forward(const tg::Tensor& x) {
  return tg::linear(x, tg::transpose(weight), bias);
}

Model::Model(const Config& architecture, tg::DType dtype)
    : config(architecture),
      tokens_(add_table("wte", tg::empty({config.vocabulary, config.width}, dtype))),
      positions_(add_table("wpe", tg::empty({config.positions, config.width}, dtype))),
      blocks_(register_module("h", nn::ModuleList())),
      last_norm_(register_module("ln_f", norm_of(config))),
      output_(add_table("lm_head", config.ties_output ? tokens_ : tg::empty_like(tokens_))) {
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    blocks_.append(Block(config, layer, dtype));
  }
  to(dtype);
}

tg::Tensor& Model::add_table(const std::string& name, const tg::Tensor& table) {
  return register_module(name, nn::Module()).register_parameter("weight", table);
}

tg::Tensor Model::features(const tg::Tensor& ids, Cache* cache) {
  const int64_t seen = cache != nullptr ? cache->length : 0;
  tg::Tensor x = tg::embedding(ids, tokens_) + positions_[tg::Slice(seen, seen + ids.size(1))];
  for (int64_t layer = 0; layer < blocks_.size(); ++layer) {
    const tg::Tensor cached = cache != nullptr ? cache->layers[layer] : tg::Tensor();
    x = blocks_.at<Block>(layer).forward(x, cached, seen);
  }
  if (cache != nullptr) cache->length += ids.size(1);
  return last_norm_(x);
}

Cache Model::new_cache(int64_t capacity) const {
  const tg::Shape shape = {config.layers, 2,        1,
                           config.heads,  capacity, config.width / config.heads};
  return {tg::unbind(tg::empty(shape, tokens_.dtype()))};
}

Model load_model(const std::string& folder, tg::DType dtype) {
  const std::string config_path = folder + "/config.json";
  const Config config = read_config(config_path);
  std::string path = folder + "/model.safetensors";
  if (!example::file_exists(path) && example::file_exists(path + ".index.json")) {
    path += ".index.json";
  }
  if (!example::file_exists(path) && example::file_exists(folder + "/pytorch_model.bin")) {
    throw tg::FileError("'" + path + "' is missing, and pytorch_model.bin is a pickle; convert " +
                        "it with transformers' from_pretrained and save_pretrained");
  }
  const tg::SafetensorsReader reader(path);
  const auto misfit = [&](const std::string& fault) {
    return tg::FileError("'" + path + "' does not fit '" + config_path + "': " + fault);
  };
  try {
    Model model(config, dtype);
    auto [missing, unexpected] =
        model.load_state_dict(reader, {.strict = false, .prefix = "transformer."});
    std::erase_if(unexpected, is_unneeded);
    if (!missing.empty()) throw misfit("it lacks '" + missing[0] + "'");
    if (!unexpected.empty()) throw misfit("it also has '" + unexpected[0] + "'");
    model.requires_grad_(false);
    return model;
  } catch (const tg::ValueError& error) {
    throw misfit(error.what());
  } catch (const tg::OutOfMemoryError& error) {
    throw tg::FileError("the model of '" + config_path + "' is too large: " + error.what());
  }
}

}  // namespace gpt2
