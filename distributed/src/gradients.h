#pragma once

#include <tapegrad/tensor.h>

#include <vector>

#include "distributed/src/channel.h"

namespace tapegrad::detail {

/// Averages the gradients of agreed parameters of one dtype. Call it under a NoGradGuard.
void average_gradients(Channel& channel, const std::vector<Tensor>& parameters);

}  // namespace tapegrad::detail
