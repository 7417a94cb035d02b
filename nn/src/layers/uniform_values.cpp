#include "nn/src/layers/uniform_values.h"

#include <tapegrad/random.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/warn.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::nn {
namespace {

/// The lowest T that is above `bound`, or equal to it if `inclusive`.
template <class T>
double first_from(double bound, bool inclusive) {
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t,
                                  std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
  const T nearest = convert<T>(bound);
  const double value = nearest;
  if (value > bound || (value == bound && inclusive)) return value;
  const auto bits = std::bit_cast<Bits>(nearest);
  return std::bit_cast<T>(static_cast<Bits>(value == 0 ? 1 : (value > 0 ? bits + 1 : bits - 1)));
}

/// `Stored` is the type of the elements, or of their parts. Each step is computed in `Wide` and
/// rounded to `Drawn`, as the element-wise ops would.
template <class Stored, class Drawn, class Wide = Drawn>
Tensor draw_uniform_as(const Shape& shape, DType dtype, double low, double high) {
  const double largest = -first_from<Stored>(-HUGE_VAL, false);
  double lowest = first_from<Stored>(low, true);
  double highest = -first_from<Stored>(-high, false);
  if (lowest > highest) {
    if (low != high)
      warn(dtype,
           " has no number in [low, high), so the nearest is used; use a wider dtype or range");
    lowest = highest = convert<Stored>(low);
  } else if (std::max(-low, high) > largest) {
    warn("the range is cut to what ", dtype, " holds; use a wider dtype or a narrower range");
  }
  low = std::clamp(low, -largest, largest);
  high = std::clamp(high, -largest, largest);
  // A width that would overflow is computed at half scale.
  const Drawn scale = std::isinf(static_cast<Drawn>(high - low)) ? 2 : 1;
  const auto start = static_cast<Wide>(low / scale);
  const auto width = static_cast<Wide>(high / scale - low / scale);
  Tensor values = rand(shape, compute_dtype(dtype));

  // Rounding can reach the upper bound, or pass the lower.
  Drawn* const parts = elements<Drawn>(values);
  const auto least = static_cast<Drawn>(lowest);
  const auto most = static_cast<Drawn>(highest);
  split_work(values.numel() * (is_complex(dtype) ? 2 : 1), 0.2, [=](int64_t begin, int64_t end) {
    std::transform(parts + begin, parts + end, parts + begin, [=](Drawn part) {
      const Drawn scaled = static_cast<Drawn>(static_cast<Drawn>(part * width) + start) * scale;
      const Drawn raised = scaled > least ? scaled : least;
      return raised < most ? raised : most;
    });
  });
  return values;
}

}  // namespace

Tensor uniform_values(const Shape& shape, DType dtype, double low, double high) {
  switch (dtype) {
    case DType::Float16: return draw_uniform_as<Float16, float>(shape, dtype, low, high);
    case DType::BFloat16: return draw_uniform_as<BFloat16, float>(shape, dtype, low, high);
    case DType::Float32: return draw_uniform_as<float, float>(shape, dtype, low, high);
    case DType::Complex64: return draw_uniform_as<float, float, double>(shape, dtype, low, high);
    default: return draw_uniform_as<double, double>(shape, dtype, low, high);
  }
}

}  // namespace tapegrad::nn
