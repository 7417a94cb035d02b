#include <tapegrad/arrays.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <cmath>
#include <vector>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/forward/forward_step.h"
#include "autograd/src/tape/record.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/reductions/kernels/reduce.h"
#include "ops/src/reductions/kernels/slices.h"
#include "ops/src/reductions/nodes.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

/// For each element of [rows, n], the product of the others in its row and of `seed` [rows, 1]. It
/// pairs the two halves and recurses on the pairs' products, so it never divides and its
/// derivatives of every order are right with zeros. If the seed has exponents, they are kept apart
/// throughout. If not, and it `checks`, it gives up without values where it may leave the range.
Scaled product_of_others(const Tensor& x, const Scaled& seed, bool checks) {
  const int64_t count = x.size(1);
  if (count == 1) return seed;
  const bool careful = seed.exponents.defined();
  if (checks && !kernels::is_moderate(x, 2)) return {};
  const Tensor exponents = careful ? exponents_of(x) : Tensor();
  const Tensor factors = careful ? times_power_of_two(x, -exponents) : x;
  const int64_t half = count / 2;
  const auto columns = [](const Tensor& rows, const Slice& which) {
    return rows[{Slice(), which}];
  };
  const Tensor left = columns(factors, Slice(0, half));
  const Tensor right = columns(factors, Slice(half, 2 * half));
  const Scaled outside = product_of_others(
      concat({left * right, columns(factors, Slice(2 * half, {}))}, 1), seed, checks);
  if (checks && !(outside.values.defined() && kernels::is_moderate(outside.values, 2))) return {};
  const Tensor of_pairs = columns(outside.values, Slice(0, half));
  const Tensor values =
      concat({of_pairs * right, of_pairs * left, columns(outside.values, Slice(half, {}))}, 1);
  if (!careful) return {values, {}};
  return {values, concat({columns(outside.exponents, Slice(0, half)), outside.exponents}, 1) +
                      (sum(exponents, 1, true) - exponents)};
}

/// The gradient of a product as `grad * product / x`, without history. It is undefined if that has
/// no value or loses digits. `grad` keeps the reduced axes.
Tensor product_over_each(const Tensor& x, const Tensor& grad, AxisSet axes) {
  const DType dtype = compute_dtype(x.dtype());
  const kernels::Magnitudes moderate = kernels::moderate(dtype, 2);
  const Tensor products = allocate(grad.shape(), dtype);
  if (!kernels::is_moderate(grad, 4) ||
      !kernels::reduce_axes(products, x, axes, kernels::ReduceOp::Product)) {
    return {};
  }
  if (kernels::is_within(is_complex(dtype) ? abs(products) : products,
                         {moderate.least, moderate.most, false})) {
    return grad.to(dtype) * conj(products) / conj(x);
  }
  // Products of many factors are often out of range, although no factor is.
  if (is_complex(dtype) || !kernels::is_within(x, {moderate.least, moderate.most, false}))
    return {};
  const auto split = kernels::split_products(x, axes, dtype);
  if (!split) return {};
  const double most = 2 * std::log2(moderate.most);
  const Tensor exponents = kernels::reshaped_alias(split->exponents, grad.shape());
  const Tensor last = clip(exponents, -most, most);
  const Tensor first = kernels::reshaped_alias(split->values, grad.shape()) * grad *
                       pow(2, clip(exponents - last, -most, most));
  Tensor gradient = first / x;
  return multiply_(gradient, pow(2, last));
}

/// The gradient of a variance in one pass. It is undefined if its factors are not moderate.
template <class T>
Tensor fused_variance_grad(const Tensor& x, const Tensor& statistics, const T* grad,
                           const kernels::SliceSets& sets, const VarianceNode& node) {
  const int64_t count = sets.count;
  const auto [mean, squares, residue] = kernels::Statistics<T>::in(elements<T>(statistics), count);
  const Scratch<T> terms(2 * count);
  T* factor = terms.data();
  T* shift = factor + count;
  const auto part =
      static_cast<T>(node.takes_root ? 1 / std::sqrt(node.divisor) : 2 / node.divisor);
  for (int64_t i = 0; i < count; ++i) {
    factor[i] = grad[i] * part;
    if (node.takes_root) factor[i] = squares[i] > 0 ? factor[i] / std::sqrt(squares[i]) : 0;
    shift[i] = -residue[i] * factor[i];
  }
  if (!kernels::is_within(grad, count, kernels::moderate(dtype_of<T>, 2)) ||
      !kernels::is_within(factor, count, kernels::moderate(dtype_of<T>, 2))) {
    return {};
  }
  Tensor out = allocate(x.shape(), x.dtype());
  kernels::apply_affine<T>(out, x, {}, sets, {mean, factor, shift});
  return out;
}

/// The gradient of x. `norms` and `grad` keep the reduced axes; the former may be undefined.
Tensor norm_gradient(Tensor x, Tensor norms, Tensor grad, AxisSet axes, double ord) {
  const auto list = [&] { return listed_axes(axes, x.ndim()); };
  const auto measure = [&] { norms = norm(x, list(), {.ord = ord, .keepdim = true}); };
  if (ord != 2 || thread_state.grad_enabled) x = to_compute_dtype(x, x.dtype());
  if (!norms.defined() || thread_state.grad_enabled) measure();
  Tensor exponents;
  if (!kernels::is_moderate(norms, 2) || !kernels::is_moderate(grad, 2)) {
    // The slope is the same at any scale.
    x = scaled_slices(x, list()).values;
    measure();
    exponents = exponents_of(grad);
    grad = times_power_of_two(widest(grad), -exponents);
  }
  if (!kernels::is_within(norms,
                          {.least = kernels::moderate(x.dtype(), 2).least, .or_zero = false})) {
    const Tensor is_zero = norms == 0;
    grad = where(is_zero, 0, grad);
    norms = where(is_zero, 1, norms);
  }
  Tensor gradient;
  if (ord == 2) {
    gradient = x * (grad / norms);
  } else {
    // The power's slope at zero may be infinite.
    const Tensor shares = abs(x) / norms;
    const Tensor powers = thread_state.grad_enabled
                              ? where(shares == 0, 0, pow(where(shares == 0, 1, shares), ord - 1))
                              : pow(shares, ord - 1);
    gradient = sign(x) * (powers * grad);
  }
  return exponents.defined() ? times_power_of_two(gradient, exponents) : gradient;
}

/// The same for a negative `ord`.
Tensor negative_norm_gradient(const Tensor& x, const Tensor& grad, AxisSet axes, double ord) {
  const auto [least, ratios, factor] = negative_norm(x, listed_axes(axes, x.ndim()), ord);
  // A complex infinity has no sign, and no share of the norm either.
  const Tensor signs =
      sign(is_complex(x.dtype()) ? where(isinf(x), 0, x) : to_compute_dtype(x, x.dtype()));
  return signs * (pow(ratios * factor, 1 - ord) * where(least == 0, 0, grad));
}

}  // namespace

void SumNode::backward(BackwardStep& step) {
  const Shape& shape = step.input_shape(0);
  const Tensor share = divisor == 1 ? step.grad() : step.grad() / divisor;
  const Shape kept = reduced_shape(shape, axes, true);
  if (!is_recorded({share}) && share.is_contiguous()) {
    Layout spread = broadcast(contiguous_layout(kept), shape);
    spread.offset = layout_of(share).offset;
    return step.send(0, alias(share, std::move(spread)));
  }
  step.send(0, broadcast_to(reshape(share, kept), shape));
}

void SumNode::jvp(ForwardStep& step) {
  const Tensor& tangents = step.tangents(0);
  std::vector<int64_t> summed = listed_axes(axes, tangents.ndim() - 1);
  for (int64_t& axis : summed) ++axis;
  // A total may be out of range when the mean is not.
  const double terms =
      static_cast<double>(tangents.numel()) / static_cast<double>(step.shape().numel());
  if (divisor == terms) return step.add_reshaped(mean(tangents, summed));
  const Tensor sums = sum(tangents, summed);
  step.add_reshaped(divisor == 1 ? sums : sums / divisor);
}

void ProdNode::backward(BackwardStep& step) {
  const Tensor x = unpack(saved.x);
  if (x.numel() == 0) return;
  if (!thread_state.grad_enabled) {
    const Unrecorded unrecorded;
    Tensor quick =
        product_over_each(x, reshape(step.grad(), reduced_shape(x.shape(), axes, true)), axes);
    if (quick.defined()) return step.send(0, std::move(quick));
  }
  const Shape order = kernels::reduced_axes_last(x.ndim(), axes);
  Shape inverse_order = order;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) inverse_order[order[axis]] = axis;
  const Tensor moved = transpose(x.to(compute_dtype(x.dtype())), order);
  const Tensor rows = conj(reshape(moved, {step.grad().numel(), -1}).contiguous());
  const Tensor grad = reshape(step.grad(), {-1, 1});
  const auto shrinks = [](const Tensor& factors) {
    return kernels::is_within(factors, {.most = 1});
  };
  const bool checks = is_complex(rows.dtype()) || !shrinks(rows) || !shrinks(grad);
  Tensor gradient = product_of_others(rows, {grad, {}}, checks).values;
  if (!gradient.defined() && real_dtype(rows.dtype()) != DType::Float64) {
    gradient = product_of_others(widest(rows), {widest(grad), {}}, true).values;
  }
  if (!gradient.defined()) {
    const auto [values, exponents] = product_of_others(widest(rows), scaled_slices(grad, 1), false);
    gradient = times_power_of_two(values, exponents);
  }
  step.send(0, transpose(reshape(gradient, moved.shape()), inverse_order));
}

void NormNode::backward(BackwardStep& step) {
  const Tensor norms = unpack(saved.norms);
  const Tensor x = unpack(saved.x);
  const Tensor grad = reshape(step.grad(), norms.shape());
  step.send(0, ord < 0 ? negative_norm_gradient(x, grad, axes, ord)
                       : norm_gradient(x, norms, grad, axes, ord));
}

void VarianceNode::backward(BackwardStep& step) {
  const Tensor x = unpack(saved.x);
  // Under create_graph even an empty gradient is on the tape.
  if (x.numel() == 0) return step.send(0, x);
  const auto sets = sets_along(x.shape(), axes);
  if (!thread_state.grad_enabled && saved.statistics.was_saved() && sets && divisor > 0) {
    const Tensor statistics = unpack(saved.statistics);
    const Tensor grad = kernels::as_contiguous(step.grad());
    Tensor quick = kernels::visit_float(dtype(), [&]<class T>() {
      return fused_variance_grad(x, statistics, elements<T>(grad), *sets, *this);
    });
    if (quick.defined()) return step.send(0, std::move(quick));
  }
  const std::vector<int64_t> list = listed_axes(axes, x.ndim());
  Tensor grad = reshape(step.grad(), reduced_shape(x.shape(), axes, true));
  Scaled deviations{to_compute_dtype(x, x.dtype()), {}};
  if (was_quick && kernels::is_moderate(grad, 2)) {
    // What is left of a rounded mean is the mean of the deviations.
    for (int pass = 0; pass < 2; ++pass) {
      deviations.values = deviations.values - mean(deviations.values, list, true);
    }
  } else {
    deviations = scaled_deviations(x, list);
    grad = widest(grad);
  }
  const auto& [values, exponents] = deviations;
  if (takes_root && divisor > 0) {
    return step.send(0, norm_gradient(values, {}, grad / std::sqrt(divisor), axes, 2));
  }
  const Tensor gradient = values * (grad * (2 / divisor));
  step.send(0, exponents.defined() ? times_power_of_two(gradient, exponents) : gradient);
}

void MinMaxNode::backward(BackwardStep& step) {
  const Tensor x = unpack(saved.x);
  const Shape kept = reduced_shape(x.shape(), axes, true);
  const Tensor result = reshape(unpack(saved.result).detach(), kept);
  Tensor tied = x == result;
  if (kernels::has_nan(result)) tied = logical_or(tied, isnan(x));
  const Tensor ties = allocate(kept, compute_dtype(x.dtype()));
  kernels::reduce_axes(ties, tied, axes, kernels::ReduceOp::Sum);
  step.send(0, where(tied, (reshape(step.grad(), kept) / ties).to(x.dtype()), 0));
}

}  // namespace tapegrad
