#pragma once

#include <tapegrad/tensor.h>

#include <vector>

// Checks of options. Each returns the value, or throws an error that names the option. NaN fails.
namespace tapegrad {

/// Finite and at least zero.
double check_not_negative(const char* name, double value);

/// In [0, 1].
double check_probability(const char* name, double value);

/// Throws ShapeError for a size below `least`.
int64_t check_size(const char* name, int64_t size, int64_t least = 0);

/// Throws ValueError if a tensor is in the list twice.
void check_distinct(const std::vector<Tensor>& parameters);
[[noreturn]] void fail_listed_twice(const Shape& shape);

}  // namespace tapegrad
