#pragma once

#include <cstdint>

namespace tapegrad::kernels {

/// Term i is `scale * (start + i * step)`.
struct Progression {
  double start;
  double step;
  double scale = 1;
};

/// Writes `count` terms, from term `first` on.
void write_terms(double* to, const Progression& terms, int64_t first, int count);

}  // namespace tapegrad::kernels
