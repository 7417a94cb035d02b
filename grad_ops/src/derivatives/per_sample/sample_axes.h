#pragma once

#include <optional>

#include "grad_ops/src/derivatives/per_sample/sample_step.h"
#include "tensor/src/indexing/offsets.h"

namespace tapegrad {

/// Where the samples lie in an input of a separate node, if this node keeps them apart.
std::optional<SampleAxis> sample_axis_of_input(Node& node, int64_t input, const SampleAxis& axis);

/// The offsets in its contiguous input that a view or a read takes; nothing for another node.
std::optional<Offsets> offsets_taken_by(Node& node);

}  // namespace tapegrad
