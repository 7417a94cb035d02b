// Views, and the ops that join, pad and reorder.

#include <tapegrad/arrays.h>
#include <tapegrad/sorting.h>
#include <tapegrad/views.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

using PadWidths = std::vector<PadWidth>;

template <>
inline constexpr const char* kTakes<PadMode> = "PadMode";
template <>
inline constexpr const char* kTakes<PadWidths> = "Integers | Iterable[Integers]";

PadMode read(Argument argument, As<PadMode>) {
  return static_cast<PadMode>(read_choice(argument, {"constant", "reflect", "edge", "wrap"}));
}

/// As in NumPy: one width, one (before, after), or a list with a pair for each axis.
PadWidths read(Argument argument, As<PadWidths>) {
  const auto width = [](Argument pair) {
    const Integers ends = read(pair, As<Integers>());
    if (!ends.empty() && ends.size() <= 2) return PadWidth{ends.front(), ends.back()};
    throw ShapeError(pair.label() + " needs a width, (before, after), or such a pair an axis");
  };
  if (PySequence_Check(argument.value.ptr()) == 0) return {width(argument)};
  PadWidths widths;
  for (const nb::handle item : read_items(argument, "widths")) {
    if (PySequence_Check(item.ptr()) == 0) return {width(argument)};
    widths.push_back(width(argument.item(item)));
  }
  return widths;
}

namespace {

Tensors split_at(In x, Argument sections, int64_t axis) {
  const Integers integers = read(sections, As<Integers>());
  const Tensor* given = tensor_in(sections.value);
  const bool is_count =
      given != nullptr ? given->ndim() == 0 : PySequence_Check(sections.value.ptr()) == 0;
  return is_count && integers.size() == 1 ? split(x, integers[0], axis) : split(x, integers, axis);
}

Tensor roll_by(In x, const Shape& shift, const std::optional<Axes>& axes) {
  if (shift.size() == 1) return axes ? roll(x, shift[0], *axes) : roll(x, shift[0]);
  if (!axes) throw ShapeError("roll: several shifts need as many axes");
  return roll(x, shift, *axes);
}

void bind_views(const Binder& bind) {
  bind.op("reshape(x, shape)", "One size may be -1. A view if the strides allow, else a copy.",
          reshape);
  bind.op("flatten(x, first=0, last=-1)", "Merges the axes from first to last, both included.",
          flatten);
  bind.op("squeeze(x, axes=None)", "A view without axes of size one; by default, all of them.",
          squeeze);
  bind.op("unsqueeze(x, axes: Integers)", "A view with new axes at these places of the result.",
          unsqueeze);
  bind.op("transpose(x, permutation=None)",
          "A view whose axis i is x's axis permutation[i]; by default the axes are reversed.",
          [](In x, const std::optional<Shape>& permutation) {
            return permutation ? transpose(x, *permutation) : transpose(x);
          });
  bind.op("swapaxes(x, a, b)", "A view with two axes exchanged.", swapaxes);
  bind.op("broadcast_to(x, shape)", "A view that repeats x, and so refuses writes.", broadcast_to);
  bind.op("flip(x, axes=None)", "A view that reverses the elements along these axes.", flip);
  bind.op("diagonal(x, offset=0, axis1=0, axis2=1)",
          "A view of the elements at [i, i + offset] of two axes, as a new last axis.", diagonal);
  bind.op("split(x, sections: Integers, axis=0)",
          "Cuts an axis into so many equal views, or before each of a list of positions.",
          split_at);
  bind.op("unbind(x, axis=0)", "A view of each slice along an axis, without that axis.", unbind);
}

void bind_arrays(const Binder& bind) {
  bind.function("concat(tensors, axis=0)", "Joins tensors along an axis that they have.", concat);
  bind.function("stack(tensors, axis=0)", "Joins tensors of one shape along a new axis.", stack);
  bind.op("pad(x, widths, mode='constant', value=0)",
          "Adds elements at the ends of each axis, with widths as in numpy.pad.",
          [](In x, const PadWidths& widths, PadMode mode, const Scalar& value) {
            return pad(x, widths, {mode, value});
          });
  bind.op("tile(x, repeats)", "Repeats x whole along each axis.", tile);
  bind.op("roll(x, shift, axes=None)",
          "Moves elements on, round the end, along these axes or in row-major order.", roll_by);
  bind.op("tril(x, offset=0)", "Zeroes what lies above a diagonal of the last two axes.", tril);
  bind.op("triu(x, offset=0)", "Zeroes what lies below a diagonal of the last two axes.", triu);
  bind.op("cumsum(x, axis=None)", "Running sums along an axis, or of flattened x.",
          [](In x, std::optional<int64_t> axis) { return axis ? cumsum(x, *axis) : cumsum(x); });
  bind.op("one_hot(labels, classes, dtype=None)",
          "Adds a last axis of zeros with a one at each label; float32 by default.",
          [](In labels, int64_t classes, MaybeDType dtype) {
            return one_hot(labels, classes, dtype.value_or(DType::Float32));
          });
  bind.op("bincount(x, weights=None, minlength=0)",
          "How often each of 0 to max(x) occurs, or the sum of its weights.",
          [](In x, const MaybeTensor& weights, int64_t minlength) {
            return bincount(x, {or_undefined(weights), minlength});
          });
}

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
            return TensorPair{"TopkResult", top.values, top.indices};
          });
}

}  // namespace

void bind_shaping(const Binder& bind) {
  bind_views(bind);
  bind_arrays(bind);
  bind_sorting(bind);
}

}  // namespace tapegrad::python
