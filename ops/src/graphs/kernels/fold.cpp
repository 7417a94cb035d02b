#include "ops/src/graphs/kernels/fold.h"

#include <cmath>
#include <limits>

#include "ops/src/maths/function_table.h"

namespace tapegrad::kernels {
namespace {

template <class T>
struct Summing {
  using Element = T;
  static constexpr bool kSums = true;
  static constexpr T kStart{};
  static T apply(T sum, T message) { return sum + message; }
};

/// NaN propagates.
template <class T, bool kLargest>
struct KeepingExtreme {
  using Element = T;
  using Limits = std::numeric_limits<T>;
  static constexpr bool kSums = false;
  static constexpr T kStart = Limits::has_infinity ? (kLargest ? -1 : 1) * Limits::infinity()
                              : kLargest           ? Limits::lowest()
                                                   : Limits::max();
  static T apply(T extreme, T message) {
    const T better = (kLargest ? message > extreme : message < extreme) ? message : extreme;
    if constexpr (std::is_floating_point_v<T>) return std::isnan(message) ? message : better;
    return better;
  }
};

/// In several partial sums, which is quicker and loses less.
template <class T>
T sum_of_line(const T* line, int64_t length) {
  constexpr int64_t kParts = 8;
  T parts[kParts] = {};
  int64_t i = 0;
  for (; i + kParts <= length; i += kParts) {
    for (int64_t part = 0; part < kParts; ++part) parts[part] += line[i + part];
  }
  T sum = ((parts[0] + parts[4]) + (parts[2] + parts[6])) +
          ((parts[1] + parts[5]) + (parts[3] + parts[7]));
  for (; i < length; ++i) sum += line[i];
  return sum;
}

template <class Rule, class T>
[[gnu::always_inline]] inline void fold_line(T* __restrict sums, const T* __restrict line,
                                             int64_t length) {
  // Unrolled first, a short loop would not be vectorised.
#pragma GCC unroll 1
  for (int64_t i = 0; i < length; ++i) sums[i] = Rule::apply(sums[i], line[i]);
}

template <class Rule>
void fold_messages(const Lines& lines, int64_t width, std::byte* sums, const int32_t* rows,
                   int64_t first_row, const std::byte* messages, int64_t count) {
  using T = typename Rule::Element;
  const auto* line = reinterpret_cast<const T*>(messages);
  const int64_t length = lines.length;
  for (int64_t k = 0; k < count; ++k) {
    T* row = reinterpret_cast<T*>(sums) + (rows != nullptr ? rows[k] - first_row : k) * width;
    for (const int64_t start : lines.starts) {
      if (Rule::kSums && lines.step == 0) {
        row[start] += sum_of_line(line, length);
      } else {
        fold_line<Rule>(row + start, line, length);
      }
      line += length;
    }
  }
}

/// For messages that are whole rows of kWidth elements, which always have `rows`.
template <class Rule, int64_t kWidth>
void fold_short_rows(const Lines& /*lines*/, int64_t /*width*/, std::byte* sums,
                     const int32_t* rows, int64_t first_row, const std::byte* messages,
                     int64_t count) {
  using T = typename Rule::Element;
  constexpr int64_t kHead = kWidth < 4 ? kWidth : kWidth & -4;
  for (int64_t k = 0; k < count; ++k) {
    T* row = reinterpret_cast<T*>(sums) + (rows[k] - first_row) * kWidth;
    const T* line = reinterpret_cast<const T*>(messages) + k * kWidth;
    fold_line<Rule>(row, line, kHead);
    fold_line<Rule>(row + kHead, line + kHead, kWidth - kHead);
  }
}

template <class Rule, int64_t kWidth = (std::is_floating_point_v<typename Rule::Element>
                                            ? 32 / sizeof(typename Rule::Element)
                                            : 1)>
auto fold_loop_for(const Lines& lines) {
  if (lines.is_contiguous() && lines.length == kWidth) return fold_short_rows<Rule, kWidth>;
  if constexpr (kWidth > 1) return fold_loop_for<Rule, kWidth - 1>(lines);
  return fold_messages<Rule>;
}

}  // namespace

Fold::Fold(const Shape& row, const Shape& message, DType dtype, Reduce reduce)
    : lines_(contiguous_layout(Shape{1} + row), message),
      width_(row.numel()),
      row_bytes_(width_ * element_size(dtype)) {
  const auto use = [&]<class Rule>(Rule /*rule*/, const ElementKernel& merging) {
    clear_ = [](std::byte* sums, int64_t count) {
      std::fill_n(reinterpret_cast<typename Rule::Element*>(sums), count, Rule::kStart);
    };
    fold_ = fold_loop_for<Rule>(lines_);
    merge_ = merging[dtype].run;
  };
  visit_dtype(dtype, [&]<class T>() {
    if constexpr (kIsComplex<T>) {
      use(Summing<T>(), maths().add);
    } else if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, int64_t>) {
      if (reduce == Reduce::Amax) return use(KeepingExtreme<T, true>(), maths().maximum);
      if (reduce == Reduce::Amin) return use(KeepingExtreme<T, false>(), maths().minimum);
      // Unsigned sums wrap to the same bits, without undefined behaviour.
      use(Summing<std::conditional_t<std::is_integral_v<T>, uint64_t, T>>(), maths().add);
    }
  });
}

void Fold::merge(std::byte* blocks, int64_t count, int64_t rows) const {
  for (int64_t half = count / 2; half > 0; count -= half, half = count / 2) {
    const void* halves[] = {blocks, blocks + (count - half) * rows * row_bytes_};
    merge_(blocks, halves, half * rows * width_);
  }
}

}  // namespace tapegrad::kernels
