#include <tapegrad/linalg.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

void bind_linalg(const Binder& bind) {
  bind.op("matmul(a, b)", "a @ b. The axes before the last two are a batch.", matmul);
  bind.op("linear(x, weight, bias=None)", "x @ weight.T + bias.",
          [](In x, In weight, Maybe bias) { return linear(x, weight, or_undefined(bias)); });
  bind.op("outer(a, b)", "out[i][j] = a[i] * b[j], of the flattened operands.", outer);
  bind.op("solve(a, b)", "The x for which a @ x is b.", solve);
  bind.op("inv(a)", "The inverse of each matrix.", inv);
  bind.op("cholesky(a)", "The lower triangular factor of a positive definite matrix.", cholesky);
  bind.op("slogdet(a) -> SignAndLogDet", "The determinant, as sign * exp(logabsdet).", [](In a) {
    const SignAndLogDet result = slogdet(a);
    return TensorPair{"SignAndLogDet", result.sign, result.logabsdet};
  });
}

}  // namespace tapegrad::python
