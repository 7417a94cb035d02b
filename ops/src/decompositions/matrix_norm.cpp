#include <tapegrad/decompositions.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <cmath>

#include "ops/src/common/operands.h"
#include "ops/src/decompositions/nodes.h"

namespace tapegrad {
namespace {

/// Without the matrices' axes, and perhaps in the compute dtype.
Tensor norms_of_matrices(const Tensor& a, const detail::MatrixOrder& ord) {
  const auto singular_values = [&] {
    return decompose(Decomposition::Svd, a, Vectors::None).values;
  };
  if (!ord.number) {
    if (ord.name == MatrixNorm::Frobenius) return norm(a, {-2, -1});
    if (ord.name == MatrixNorm::Nuclear) return sum(singular_values(), -1);
    fail<ValueError>("ord is ", static_cast<int>(ord.name), "; use one of MatrixNorm's names");
  }
  const double size = std::abs(*ord.number);
  if (size != 1 && size != 2 && !std::isinf(size)) {
    fail<ValueError>("ord is ", *ord.number, "; use 1, 2, infinity or their negatives, or the ",
                     "Frobenius or nuclear norm");
  }
  const Tensor sizes = size == 2 ? singular_values()
                                 : norm(to_compute_dtype(a, float_if_integral(a.dtype())),
                                        size == 1 ? -2 : -1, {.ord = 1});
  if (*ord.number > 0) return sizes.size(-1) > 0 ? max(sizes, -1) : sum(sizes, -1);
  if (sizes.size(-1) > 0) return min(sizes, -1);
  fail<ShapeError>("a has shape ", a.shape(), "; ord ", *ord.number,
                   " needs matrices that are not empty");
}

}  // namespace

Tensor matrix_norm(const Tensor& a, const MatrixNormOptions& options) {
  const OpScope scope("matrix_norm", {a});
  check_has_matrices(a);
  const Tensor norms =
      norms_of_matrices(a, options.ord).to(real_dtype(float_if_integral(a.dtype())));
  return options.keepdim ? as_result(unsqueeze(norms, {-2, -1})) : norms;
}

}  // namespace tapegrad
