// Loops over one contiguous row. Compiled once for each instruction set: include it after
// <hwy/highway.h>.
#if defined(TAPEGRAD_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_ROWS_INL_H
#undef TAPEGRAD_ROWS_INL_H
#else
#define TAPEGRAD_ROWS_INL_H
#endif

#include <cstdint>
#include <limits>

#ifndef TAPEGRAD_UNROLL
/// Before a loop over an array of vectors, which stays in registers only if the loop is unrolled.
#define TAPEGRAD_UNROLL _Pragma("GCC unroll 8")

/// Defines `Table<T>::best()` for float and double. `list`, a dispatched function, fills in the
/// tables that it is given.
// NOLINTBEGIN(bugprone-macro-parentheses): `Table` names a template.
#define TAPEGRAD_DEFINE_BEST(Table, list)                                \
  template <class T>                                                     \
  auto Table<T>::best()->Table {                                         \
    Table table{};                                                       \
    if constexpr (sizeof(T) == sizeof(float)) {                          \
      TAPEGRAD_DISPATCH(list)(&table, nullptr);                          \
    } else {                                                             \
      TAPEGRAD_DISPATCH(list)(nullptr, &table);                          \
    }                                                                    \
    return table;                                                        \
  }                                                                      \
  template struct Table<float>; /* NOLINT(bugprone-macro-parentheses) */ \
  template struct Table<double> /* NOLINT(bugprone-macro-parentheses) */
// NOLINTEND(bugprone-macro-parentheses)
#endif

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Full = hn::ScalableTag<T>;
template <class T>
using Single = hn::CappedTag<T, 1>;
template <class T>
inline constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(Full<T>()));

/// Calls `body(d, i)` with whole vectors, and with vectors of one lane for the tail.
template <class T, class Body>
HWY_INLINE void for_lanes(int64_t count, Body body) {
  const int64_t whole = count & -kLanes<T>;
  for (int64_t i = 0; i < whole; i += kLanes<T>) body(Full<T>(), i);
  for (int64_t i = 0; i < (count & (kLanes<T> - 1)); ++i) body(Single<T>(), whole + i);
}

/// The sum over [0, count), where `add_term(d, i, sum)` returns `sum` plus the terms at i. Blocks
/// are accumulated in double, so the error hardly grows with the count.
template <class T, class AddTerm>
HWY_INLINE T sum_lanes(int64_t count, AddTerm add_term) {
  constexpr int64_t kStep = kLanes<T>;
  const Full<T> d;
  double total = 0;
  int64_t i = 0;
  while (i + kStep <= count) {
    const int64_t last = HWY_MIN(count, i + 256 * kStep);
    hn::Vec<Full<T>> sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    for (; i + 4 * kStep <= last; i += 4 * kStep) {
      TAPEGRAD_UNROLL for (int v = 0; v < 4; ++v) sums[v] = add_term(d, i + v * kStep, sums[v]);
    }
    for (; i + kStep <= last; i += kStep) sums[0] = add_term(d, i, sums[0]);
    const auto sum = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
    total += hn::GetLane(hn::SumOfLanes(d, sum));
  }
  auto tail = hn::Zero(Single<T>());
  for (; i < count; ++i) tail = add_term(Single<T>(), i, tail);
  return static_cast<T>(total + hn::GetLane(tail));
}

template <class T>
T sum_row(const T* x, int64_t count) {
  return sum_lanes<T>(count, [=](auto d, int64_t i, auto sum)
                                 HWY_ATTR { return hn::Add(sum, hn::LoadU(d, x + i)); });
}

template <class T>
T dot_row(const T* a, const T* b, int64_t count) {
  return sum_lanes<T>(count, [=](auto d, int64_t i, auto sum) HWY_ATTR {
    return hn::MulAdd(hn::LoadU(d, a + i), hn::LoadU(d, b + i), sum);
  });
}

/// The largest or smallest element of a row that is not empty, or NaN if it holds one.
template <bool Largest, class T>
T extreme_of_row(const T* x, int64_t count) {
  const auto over = [=](auto d, int64_t step) HWY_ATTR {
    const auto pick = [](auto a, auto b)
                          HWY_ATTR { return Largest ? hn::Max(a, b) : hn::Min(a, b); };
    // The last vector overlaps the one before, which does no harm here.
    auto best = hn::LoadU(d, x + count - step);
    auto numbers = hn::Eq(best, best);
    for (int64_t i = 0; i + step < count; i += step) {
      const auto values = hn::LoadU(d, x + i);
      best = pick(best, values);
      numbers = hn::And(numbers, hn::Eq(values, values));
    }
    if (!hn::AllTrue(d, numbers)) return std::numeric_limits<T>::quiet_NaN();
    return hn::GetLane(Largest ? hn::MaxOfLanes(d, best) : hn::MinOfLanes(d, best));
  };
  return count >= kLanes<T> ? over(Full<T>(), kLanes<T>) : over(Single<T>(), 1);
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
