#pragma once

#include "ops/src/fuse/one_pass.h"
#include "tensor/src/threads/thread_state.h"

// A rule's formula is a chain of ops. Unless they are to be recorded, they run a block at a time,
// with the same bits and no temporary tensors.
namespace tapegrad {

/// For a gradient of few elements, the ops themselves cost less than setting up the blocks.
inline bool is_worth_one_pass(const Tensor& g) {
  return !thread_state.grad_enabled && g.numel() >= 1024;
}

/// The pass that belongs to a rule with static storage.
inline OnePass& pass_of(const void* rule) {
  struct Entry {
    const void* rule;
    OnePass* pass;
  };
  static constinit AppendOnly<Entry> entries;
  const Entry* found = entries.find([&](const Entry& entry) { return entry.rule == rule; });
  return *(found != nullptr ? *found : entries.add({rule, new OnePass})).pass;
}

}  // namespace tapegrad
