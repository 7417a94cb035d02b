#pragma once

#include <type_traits>

// Calls that compile but mislead get a compiler warning, and keep their meaning.

/// Marks an overload that only a wrong kind of argument selects. Constrain it to that exact type,
/// so that no other call changes. A function's first overload stops programs from passing it by
/// name, so only likely mistakes get one.
#define TAPEGRAD_MISLEADS(advice) [[deprecated(advice)]]

/// Marks a function whose name suggests that it changes its argument.
#define TAPEGRAD_NOT_IN_PLACE \
  [[nodiscard("not in place: write x = op(x, ...), or op_(x, ...) if there is one")]]

/// Marks the constructor of a guard.
#define TAPEGRAD_NAMED_GUARD [[nodiscard("name the guard, or it ends at once: write Guard guard;")]]

namespace tapegrad::detail {

template <class T>
concept Flag = std::is_same_v<T, bool>;

template <class T>
concept FlagOrFloat = Flag<T> || std::is_floating_point_v<T>;

}  // namespace tapegrad::detail
