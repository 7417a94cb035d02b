#pragma once

#include <tapegrad/nn/module.h>
#include <tapegrad/optim/optimizer.h>
#include <tapegrad/path.h>

#include <cstdint>
#include <map>
#include <string>

namespace tapegrad::nn {

/// The program's own numbers, such as the step to resume from.
using Counters = std::map<std::string, int64_t>;

/// Writes one safetensors file with the model's and the optimizer's state, that of the default
/// generator, and the counters. The old file stays whole until the new one is.
void save_checkpoint(const Path& path, const Module& model, const optim::Optimizer& optimizer,
                     const Counters& counters = {});

/// Restores all of that and returns the counters. A file that is damaged, of a newer format, from
/// another kind of optimizer or whose entries do not fit the model and the optimizer is a
/// FileError. Different values for tied tensors are a ValueError. Neither changes anything.
Counters load_checkpoint(const Path& path, Module& model, optim::Optimizer& optimizer,
                         CallSite site = CallSite::here());

/// Restores the model alone.
Counters load_checkpoint(const Path& path, Module& model, CallSite site = CallSite::here());

}  // namespace tapegrad::nn
