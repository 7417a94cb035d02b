#include <tapegrad/linalg.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {
namespace {

/// As in NumPy: a count, or a pair of a's axes and b's.
struct SummedAxes {
  int64_t count = 0;
  std::vector<Shape> pair = {};
};

SummedAxes read(Argument argument, As<SummedAxes>) {
  if (!is_iterable(argument.value)) return {read(argument, As<int64_t>())};
  SummedAxes axes;
  for (const nb::handle item : read_items(argument, "a count, or a pair of lists of axes")) {
    axes.pair.push_back(read(argument.item(item), As<Shape>()));
  }
  if (axes.pair.size() != 2) {
    throw ValueError(argument.label() + " has " + std::to_string(axes.pair.size()) +
                     " items; it needs a count, or a pair of a's axes and b's");
  }
  return axes;
}

}  // namespace

void bind_linalg(const Binder& bind) {
  bind.op("matmul(a, b)", "a @ b. The axes before the last two are a batch.", matmul);
  bind.op("linear(x, weight, bias=None)", "x @ weight.T + bias.",
          [](In x, In weight, Maybe bias) { return linear(x, weight, or_undefined(bias)); });
  bind.op("outer(a, b)", "out[i][j] = a[i] * b[j], of the flattened operands.", outer);
  // The Python side is in _einsum.py.
  bind.function("_einsum(subscripts, operands)", "",
                [](const std::string& subscripts, const Tensors& operands) {
                  return einsum(subscripts, operands);
                });
  bind.op("tensordot(a, b, axes: SupportsIndex | Iterable[Integers] = 2)",
          "Sums products over so many of a's last axes and b's first, or over (axes_a, axes_b).",
          [](In a, In b, const SummedAxes& axes) {
            return axes.pair.empty() ? tensordot(a, b, axes.count)
                                     : tensordot(a, b, axes.pair[0], axes.pair[1]);
          });
  bind.op("vecdot(a, b, axis=-1)", "The sum of conj(a) * b along an axis of each.", vecdot);
  bind.op("cross(a, b, axis=-1)", "The cross products of vectors of size 3 along an axis.", cross);
  bind.op("trace(x, offset=0, axis1=0, axis2=1)",
          "The sum of the elements at [i, i + offset] of two axes.", trace);
  bind.op("matrix_power(a, n)", "The product of n copies of a, or of -n of its inverse.",
          matrix_power);
  bind.op("solve_triangular(a, b, lower=False, unit_diagonal=False, adjoint=False)",
          "solve with one triangle of a, or with the conjugate transpose of that.",
          [](In a, In b, bool lower, bool unit_diagonal, bool adjoint) {
            return solve_triangular(a, b, {lower, unit_diagonal, adjoint});
          });
  bind.op("cholesky_solve(factor, b)", "solve(a, b), given cholesky(a), which comes first.",
          cholesky_solve);
  bind.op("det(a)", "The determinant of each matrix.", det);
  bind.op("solve(a, b)", "The x for which a @ x is b.", solve);
  bind.op("inv(a)", "The inverse of each matrix.", inv);
  bind.op("cholesky(a)", "The lower triangular factor of a positive definite matrix.", cholesky);
  bind.op("slogdet(a) -> SignAndLogDet", "The determinant, as sign * exp(logabsdet).", [](In a) {
    const SignAndLogDet result = slogdet(a);
    return TensorTuple{"SignAndLogDet", {result.sign, result.logabsdet}};
  });
}

}  // namespace tapegrad::python
