#include "grad_ops/src/derivatives/strong_zeros.h"

#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <cmath>

#include "autograd/src/upcalls.h"
#include "grad_ops/src/maths/elementwise.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Whether `into` may take the result of an element-wise op on it and `other`.
bool can_overwrite(const Tensor& into, const Tensor& other) {
  return into.dtype() == other.dtype() && broadcasts_to(other.shape(), into.shape()) &&
         !is_recorded({into, other}) && try_take_ownership(into);
}

Tensor overwritten(Tensor into, const ElementKernel& kernel, const Tensor& other) {
  kernels::map(kernel[into.dtype()], into, {into, other});
  return into;
}

/// Clears the NaNs of `to` that only zeros of `from` reach. The shapes are those of a Coupling.
Tensor cleared_across(const Tensor& from, const Shape& from_shape, const Tensor& to,
                      const Shape& to_shape) {
  Shape others;
  for (int64_t axis = 0; axis < to_shape.ndim(); ++axis) {
    if (to_shape[axis] != from_shape[axis] && to_shape[axis] == 1) others.push_back(axis);
  }
  const Tensor reached = any(reshape(from != 0, from_shape), others, true);
  return reshape(cleared_by(reached, reshape(to, to_shape)), to.shape());
}

}  // namespace

Tensor cleared_by(const Tensor& factor, const Tensor& x) {
  return kernels::has_nan(x) ? where(isnan(x) & (factor == 0), 0, x) : x;
}

Tensor times(Tensor a, const Tensor& b, Strong strong) {
  if (strong == Strong::Neither) {
    return can_overwrite(a, b) ? overwritten(std::move(a), maths().multiply, b) : a * b;
  }
  Tensor result = a * b;
  if (strong != Strong::Second) result = cleared_by(a, result);
  return strong != Strong::First ? cleared_by(b, result) : result;
}

Tensor product(Bilinear sum_of_products, const Tensor& a, const Tensor& b, Strong strong) {
  Tensor plain = sum_of_products(a, b);
  if (strong == Strong::Neither || !kernels::has_nan(plain)) return plain;

  // The same sums of 0s and ±1s count the terms that are not finite, and total their signs.
  const auto over_bad_terms = [&](const Tensor& of_a, const Tensor& of_b) {
    const auto sum = [&](const Tensor& x, const Tensor& y) {
      return sum_of_products(x.to(DType::Float64), y.to(DType::Float64));
    };
    return sum(of_a, where(isfinite(b), 0, of_b)) + sum(where(isfinite(a), 0, of_a), of_b);
  };
  const auto counted = [](const Tensor& x, bool is_strong) { return (x != 0) | !is_strong; };
  const auto signs = [](const Tensor& x) { return where(isnan(x), 0, sign(x.detach())); };
  const Tensor count =
      over_bad_terms(counted(a, strong != Strong::Second), counted(b, strong != Strong::First));
  Tensor spoilt = where(count == 0, 0, NAN);
  if (!is_complex(plain.dtype())) {
    const Tensor total = over_bad_terms(signs(a), signs(b));
    spoilt = where((count > 0) & (abs(total) == count), total * HUGE_VAL, spoilt);
  }
  return sum_of_products(where(isfinite(a), a, 0), where(isfinite(b), b, 0)) +
         spoilt.to(plain.dtype());
}

Tensor matrix_product(const Tensor& a, const Tensor& b, Strong strong) {
  return product([](const Tensor& x, const Tensor& y) { return matmul(x, y); }, a, b, strong);
}

Tensor clear_unreached_tangents(const Tensor& result, const Tensor& tangents,
                                const Coupling& coupling) {
  const Shape batch = {result.size(0)};
  return cleared_across(tangents, batch + coupling.input, result, batch + coupling.result);
}

Tensor upcalls::clear_unreached(const Tensor& gradient, const Tensor& incoming,
                                const Coupling& coupling) {
  return cleared_across(incoming, coupling.result, gradient, coupling.input);
}

void upcalls::add_term(Tensor& sum, Tensor term) {
  if (!sum.defined()) {
    sum = std::move(term);
  } else if (can_overwrite(sum, term)) {
    sum = overwritten(std::move(sum), maths().add, term);
  } else {
    sum = can_overwrite(term, sum) ? overwritten(std::move(term), maths().add, sum) : sum + term;
  }
}

}  // namespace tapegrad
