#pragma once

#include <memory>

#include "io/src/files/tensor_archive.h"

namespace tapegrad {

using OpenArchive = std::shared_ptr<detail::TensorArchive> (*)(const Path&);

/// The tensors that a JSON index lists under "weight_map", each with the name of its file. Every
/// shard is opened and checked at once.
std::shared_ptr<detail::TensorArchive> open_shards(const Path& index, OpenArchive open_shard);

}  // namespace tapegrad
