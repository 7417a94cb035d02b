#include <tapegrad/arrays.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

using PadWidths = std::vector<PadWidth>;

template <>
inline constexpr const char* kTakes<PadMode> = "PadMode";
template <>
inline constexpr const char* kTakes<GridIndexing> = "GridIndexing";
template <>
inline constexpr const char* kTakes<PadWidths> = "Integers | Iterable[Integers]";

PadMode read(Argument argument, As<PadMode>) {
  return static_cast<PadMode>(read_choice(argument, {"constant", "reflect", "edge", "wrap"}));
}

GridIndexing read(Argument argument, As<GridIndexing>) {
  return static_cast<GridIndexing>(read_choice(argument, {"xy", "ij"}));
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

Tensor roll_by(In x, const Shape& shift, const std::optional<Axes>& axes) {
  if (shift.size() == 1) return axes ? roll(x, shift[0], *axes) : roll(x, shift[0]);
  if (!axes) throw ShapeError("roll: several shifts need as many axes");
  return roll(x, shift, *axes);
}

}  // namespace

void bind_arrays(const Binder& bind) {
  bind.function("concat(tensors, axis=0)", "Joins tensors along an axis that they have.", concat);
  bind.function("stack(tensors, axis=0)", "Joins tensors of one shape along a new axis.", stack);
  bind.op("pad(x, widths, mode='constant', value=0)",
          "Adds elements at the ends of each axis, with widths as in numpy.pad.",
          [](In x, const PadWidths& widths, PadMode mode, const Scalar& value) {
            return pad(x, widths, {mode, value});
          });
  bind.op("tile(x, repeats)", "Repeats x whole along each axis.", tile);
  bind.op(
      "repeat(x, repeats, axis=None)",
      "Repeats each slice, or each element of flattened x, by one count or by a count for each. "
      "PyTorch's repeat is tile.",
      [](In x, const Operand& repeats, std::optional<int64_t> axis) {
        return axis ? repeat(x, repeats, *axis) : repeat(x, repeats);
      });
  bind.function(
      "_meshgrid(tensors, indexing)", "meshgrid, of a list.",
      [](const Tensors& tensors, GridIndexing indexing) { return meshgrid(tensors, {indexing}); });
  bind.op("roll(x, shift, axes=None)",
          "Moves elements on, round the end, along these axes or in row-major order.", roll_by);
  bind.op("tril(x, offset=0)", "Zeroes what lies above a diagonal of the last two axes.", tril);
  bind.op("triu(x, offset=0)", "Zeroes what lies below a diagonal of the last two axes.", triu);
  bind.op("cumsum(x, axis=None)", "Running sums along an axis, or of flattened x.",
          [](In x, std::optional<int64_t> axis) { return axis ? cumsum(x, *axis) : cumsum(x); });
  bind.op("cumprod(x, axis=None)", "Running products along an axis, or of flattened x.",
          [](In x, std::optional<int64_t> axis) { return axis ? cumprod(x, *axis) : cumprod(x); });
  bind.op("diff(x, n=1, axis=-1, prepend=None, append=None)",
          "x[i + 1] - x[i] along an axis, taken n times, once the two ends are joined on.",
          [](In x, int64_t n, int64_t axis, Maybe prepend, Maybe append) {
            return diff(x, n, axis, {or_undefined(prepend), or_undefined(append)});
          });
  bind.op("diag(x, offset=0)",
          "A matrix with the 1-D x on a diagonal, or that diagonal of a matrix.", diag);
  bind.op("one_hot(labels, classes, dtype=None)",
          "Adds a last axis of zeros with a one at each label.",
          [](In labels, int64_t classes, MaybeDType dtype) {
            return one_hot(labels, classes, dtype.value_or(get_default_dtype()));
          });
  bind.op("bincount(x, weights=None, minlength=0)",
          "How often each of 0 to max(x) occurs, or the sum of its weights.",
          [](In x, const MaybeTensor& weights, int64_t minlength) {
            return bincount(x, {or_undefined(weights), minlength});
          });
}

}  // namespace tapegrad::python
