#pragma once

#include <tapegrad/io.h>

#include <functional>
#include <optional>
#include <string>

#include "io/src/files/array_parts.h"

// Note [Loading in blocks]
// A file's tensor is read, converted and compared a block at a time, so that a load needs next to
// no memory beside the module.
namespace tapegrad {

/// One entry of a state: a tensor, or a name in a reader.
struct StateEntry {
  Tensor values = {};
  const detail::TensorReader* reader = nullptr;
  std::string stored_name = {};

  bool defined() const { return reader != nullptr || values.defined(); }
  Shape shape() const { return reader != nullptr ? reader->shape(stored_name) : values.shape(); }
  DType dtype() const { return reader != nullptr ? reader->dtype(stored_name) : values.dtype(); }
};

/// A module's tensor, and the entry for it, which is undefined if the state has none.
struct SlotLoad {
  std::string name;
  Tensor target;
  StateEntry entry;
};

/// Elements that follow one another in row-major order. The shape has the whole tensor's rank.
struct Block {
  int64_t first;
  Shape shape;
};

void for_each_block(const Shape& shape, const std::function<void(const Block&)>& visit);

/// A view for kernels.
Tensor block_of(const Tensor& x, const Block& block);

class BlockReader {
 public:
  explicit BlockReader(const StateEntry& entry) : values_(entry.values) {
    if (entry.reader != nullptr) parts_.emplace(*entry.reader, entry.stored_name);
  }

  Tensor read(const Block& block) {
    return parts_ ? parts_->read(block.first, block.shape) : block_of(values_, block);
  }

 private:
  Tensor values_;
  std::optional<detail::ArrayParts> parts_;
};

/// A raw copy, which converts the dtype.
void copy_in_blocks(const Tensor& to, const StateEntry& from);

}  // namespace tapegrad
