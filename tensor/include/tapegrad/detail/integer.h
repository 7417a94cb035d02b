#pragma once

#include <cstdint>
#include <type_traits>

namespace tapegrad::detail {

template <class T>
concept IntegerType = std::is_integral_v<T> && !std::is_same_v<T, bool>;

/// Any integer but a bool, so that `{rows.size(), 3}` needs no cast. Unsigned values past
/// INT64_MAX saturate: they must not turn into valid negative indices.
struct Integer {
  int64_t value;

  template <IntegerType T>
  constexpr Integer(T integer) : value(static_cast<int64_t>(integer)) {
    if (std::is_unsigned_v<T> && value < 0) value = INT64_MAX;
  }
};

}  // namespace tapegrad::detail
