#pragma once

#include <string>

#include "gpt2/model.h"

// LoRA (Hu and others): each projection keeps its weight, and gains the product of two thin
// matrices, which alone are trained.
namespace gpt2 {

/// New adapters change nothing until they are trained.
void add_adapters(Model& model, int64_t rank);

void save_adapters(const Model& model, const std::string& path);

/// Adds the adapters of that file.
void load_adapters(Model& model, const std::string& path);

}  // namespace gpt2
