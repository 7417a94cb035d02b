#pragma once

#include <tapegrad/io.h>
#include <tapegrad/nn/module.h>

#include <set>
#include <string>

#include "nn/src/modules/ties.h"
#include "tensor/src/write_tracking/write_batch.h"

namespace tapegrad {
namespace detail {

/// Matches a state dict against what its owner needs, and gathers every mismatch.
class StateMatch {
 public:
  explicit StateMatch(const TensorMap& given) : given_(given) {}

  /// A copy of an entry as `dtype`; undefined if it is missing or does not fit.
  Tensor take(const std::string& name, const Shape& shape, DType dtype);

  /// How many entries were given.
  int64_t size() const { return std::ssize(given_); }

  void complain(const std::string& name, const std::string& fault);

  /// Throws ValueError if there was a mismatch, or an entry was never taken.
  void check(const char* owner);

 private:
  const TensorMap& given_;
  std::set<std::string> taken_;
  std::string faults_;
};

}  // namespace detail

using detail::StateMatch;

/// Checks `state` against the module. Committing the result loads it.
WriteBatch prepare_load(const nn::Module& module, const TensorMap& state, CallSite site);

}  // namespace tapegrad
