#include "gpt2/adapters.h"

#include <memory>

namespace gpt2 {
namespace {

/// LoRA's alpha over its rank.
constexpr double kScale = 2;

struct Adapted : nn::Layer {
  Adapted(const std::shared_ptr<Projection>& projection, int64_t rank)
      : base(register_module("base_layer", projection)),
        down(register_module("lora_A", nn::Linear(base.weight.size(0), rank, {.bias = false}))),
        up(register_module("lora_B", nn::Linear(rank, base.weight.size(1), {.bias = false}))) {
    nn::init::zeros_(up.weight);
    to(base.weight.dtype());
  }

  tg::Tensor forward(const tg::Tensor& x) override { return base(x) + up(down(x) * kScale); }

  Projection& base;
  nn::Linear& down;
  nn::Linear& up;
};

bool is_of_adapter(const std::string& name) { return name.find(".lora_") != std::string::npos; }

}  // namespace

void add_adapters(Model& model, int64_t rank) {
  for (const auto& [path, module] : model.named_modules()) {
    if (const auto projection = std::dynamic_pointer_cast<Projection>(module)) {
      model.replace_module(path, Adapted(projection, rank));
    }
  }
}

void save_adapters(const Model& model, const std::string& path) {
  tg::TensorMap state = model.state_dict();
  std::erase_if(state, [](const auto& entry) { return !is_of_adapter(entry.first); });
  tg::save_safetensors(path, state);
}

void load_adapters(Model& model, const std::string& path) {
  const tg::SafetensorsReader reader(path);
  const auto misfit = [&](const std::string& fault) {
    return tg::FileError("'" + path + "' does not hold adapters for this model: " + fault);
  };
  const std::string first = "h.0.attn.c_attn.lora_A.weight";
  if (!reader.can_read(first) || reader.shape(first).ndim() != 2) {
    throw misfit("it lacks a matrix '" + first + "'");
  }
  try {
    add_adapters(model, reader.shape(first)[0]);
    const auto [missing, unexpected] = model.load_state_dict(reader, {.strict = false});
    for (const std::string& name : missing) {
      if (is_of_adapter(name)) throw misfit("it lacks '" + name + "'");
    }
    if (!unexpected.empty()) throw misfit("it also has '" + unexpected[0] + "'");
  } catch (const tg::ValueError& error) {
    throw misfit(error.what());
  }
}

}  // namespace gpt2
