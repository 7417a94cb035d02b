#include "nn/src/checks.h"

#include <algorithm>
#include <cmath>

#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad {

double check_not_negative(const char* name, double value) {
  if (!std::isfinite(value) || value < 0) {
    fail<ValueError>(name, " is ", value, "; it needs a finite number of at least 0");
  }
  return value;
}

double check_probability(const char* name, double value) {
  if (std::isnan(value) || value < 0 || value > 1) {
    fail<ValueError>(name, " is ", value, "; it needs a number in [0, 1]");
  }
  return value;
}

int64_t check_size(const char* name, int64_t size, int64_t least) {
  if (size < least) fail<ShapeError>(name, " is ", size, "; it needs at least ", least);
  return size;
}

void check_distinct(const std::vector<Tensor>& parameters) {
  PoolVector<const detail::TensorHeader*> tensors;
  tensors.reserve(parameters.size());
  for (const Tensor& parameter : parameters) tensors.push_back(&header_of(parameter));
  std::sort(tensors.begin(), tensors.end(), std::less<>());
  const auto repeat = std::adjacent_find(tensors.begin(), tensors.end());
  if (repeat != tensors.end()) fail_listed_twice((*repeat)->layout.shape);
}

void fail_listed_twice(const Shape& shape) {
  fail<ValueError>("a parameter of shape ", shape, " is listed twice; list each once");
}

}  // namespace tapegrad
