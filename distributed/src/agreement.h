#pragma once

#include <tapegrad/nn/module.h>

#include <string>

#include "distributed/src/channel.h"

// Note [Agreement]
// MPI hangs, or mixes data up, when ranks make calls that do not match. So every call opens with
// the same small exchange, of a hash of what the rank is about to do, and so does leaving. Checks
// of the arguments come after it, when they are sure to fail on every rank or on none.
namespace tapegrad::detail {

/// Returns if every rank makes `call`, with these settings, on defined tensors of the same names,
/// shapes and dtypes. Otherwise every rank throws the same error.
void agree(Channel& channel, const std::string& call, const nn::NamedTensors& tensors = {},
           const std::string& settings = {});

/// Tells the other ranks that this one makes no more calls.
void leave(Channel& channel);

}  // namespace tapegrad::detail
