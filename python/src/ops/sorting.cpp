#include <tapegrad/sorting.h>

#include <algorithm>
#include <type_traits>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

template <>
inline constexpr const char* kTakes<SearchSide> = "SearchSide";

SearchSide read(Argument argument, As<SearchSide>) {
  return static_cast<SearchSide>(read_choice(argument, {"left", "right"}));
}

/// A Tensor or Operand that is only compared. Rounding Python's floats would save nothing, so they
/// keep their digits unless there is a floating tensor to follow.
template <class T>
struct Compared {
  std::conditional_t<std::is_same_v<T, Operand>, OperandValue, T> value;
};

template <class T>
inline constexpr const char* kTakes<Compared<T>> = "TensorLike";

template <class T>
Compared<T> read(Argument argument, As<Compared<T>>) {
  const auto is_inexact = [](nb::handle each) { return inexact_dtype(each).has_value(); };
  argument.call.reads_doubles = std::ranges::none_of(argument.call.arguments, is_inexact);
  return {read(argument, As<T>())};
}

/// What NumPy's `unique` gives: one tensor alone, or several in a tuple.
struct UniqueParts {
  Tensors tensors;
};

nb::object to_python(const UniqueParts& parts) {
  if (parts.tensors.size() == 1) return to_python(parts.tensors[0]);
  return nb::tuple(to_python(parts.tensors));
}

namespace {

UniqueParts unique_with(In x, bool return_index, bool return_inverse, bool return_counts,
                        std::optional<int64_t> axis, bool equal_nan) {
  if (!return_index && !return_inverse && !return_counts) return {{unique(x, {equal_nan, axis})}};
  const UniqueAllResult all = unique_all(x, {equal_nan, axis});
  Tensors parts{all.values};
  if (return_index) parts.push_back(all.indices);
  if (return_inverse) parts.push_back(all.inverse_indices);
  if (return_counts) parts.push_back(all.counts);
  return {std::move(parts)};
}

}  // namespace

void bind_sorting(const Binder& bind) {
  bind.op("sort(x, axis=-1, descending=False)", "The elements in order. NaN counts as largest.",
          [](In x, int64_t axis, bool descending) { return sort(x, axis, {descending}); });
  bind.op("argsort(x, axis=-1, descending=False)",
          "The indices with which take_along_axis gives sort. Equal elements keep their order.",
          [](In x, int64_t axis, bool descending) { return argsort(x, axis, {descending}); });
  bind.op("topk(x, k, axis=-1, largest=True) -> TopkResult",
          "The k largest elements along an axis, the largest first, and where they were.",
          [](In x, int64_t k, int64_t axis, bool largest) {
            const TopkResult top = topk(x, k, axis, {largest});
            return TensorTuple{"TopkResult", {top.values, top.indices}};
          });
  bind.op("searchsorted(sorted, values, side='left', sorter=None)",
          "The position at which each value would go into a 1-D, ascending tensor.",
          [](const Compared<Tensor>& sorted, const Compared<Operand>& values, SearchSide side,
             Maybe sorter) {
            return searchsorted(sorted.value, values.value, {side, or_undefined(sorter)});
          });
  bind.op("isin(elements, test_elements, invert=False)",
          "Whether each element equals any of the test elements.",
          [](const Compared<Operand>& elements, const Compared<Operand>& test_elements,
             bool invert) { return isin(elements.value, test_elements.value, {invert}); });
  bind.op(
      "unique(x, return_index=False, return_inverse=False, return_counts=False, axis=None, "
      "equal_nan=True) -> Any",
      "The distinct values in order; in a tuple, if any other field of unique_all is asked for.",
      unique_with);
  bind.op("unique_all(x, axis=None, equal_nan=False) -> UniqueAllResult",
          "The distinct values in order, with where and how often each occurs.",
          [](In x, std::optional<int64_t> axis, bool equal_nan) {
            const auto [values, indices, inverse, counts] = unique_all(x, {equal_nan, axis});
            return TensorTuple{"UniqueAllResult", {values, indices, inverse, counts}};
          });
}

}  // namespace tapegrad::python
