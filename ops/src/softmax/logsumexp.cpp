#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <cmath>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/reductions/nodes.h"
#include "ops/src/softmax/kernels/softmax.h"
#include "ops/src/softmax/nodes.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

using kernels::ExponentialSums;

/// Joins the sums of the pieces of each slice, which are [pieces, count].
template <class T>
void join_exponential_sums(ExponentialSums<T> out, ExponentialSums<T> parts, int64_t pieces,
                           int64_t count) {
  split_work(count, 5 * static_cast<double>(pieces), [=](int64_t slice, int64_t last) {
    for (; slice < last; ++slice) {
      const int64_t end = pieces * count;
      int64_t top = slice;
      for (int64_t i = slice; i < end; i += count)
        top = parts.largest[i] > parts.largest[top] ? i : top;
      const T largest = parts.largest[top];
      double rest = parts.rest[top];
      for (int64_t i = slice; i < end; i += count) {
        const T share = parts.largest[i] == largest ? 1 : std::exp(parts.largest[i] - largest);
        if (i != top) rest += share * (1.0 + parts.rest[i]);
      }
      out.largest[slice] = largest;
      out.rest[slice] = static_cast<T>(rest);
    }
  });
}

template <class T>
void log_sums_of_slices(T* out, ExponentialSums<T> sums, const Tensor& x, kernels::Slices slices) {
  const auto table = kernels::SoftmaxKernels<T>::best();
  const kernels::Bands bands(x, slices, dtype_of<T>, kernels::Bands::Cut::Pieces);
  const int64_t count = slices.count();
  const int64_t pieces = bands.pieces();
  const Scratch<T> room(pieces > 1 ? 2 * pieces * count : 1);
  const ExponentialSums<T> parts =
      pieces > 1 ? ExponentialSums<T>{room.data(), room.data() + pieces * count} : sums;
  bands.run<T>({}, {}, kernels::kSoftmaxNanoseconds<T>, [&](const kernels::Band<T>& band) {
    const int64_t at = band.piece * count + band.first;
    table.sum_exponentials(band, {parts.largest + at, parts.rest + at});
  });
  if (pieces > 1) join_exponential_sums(sums, parts, pieces, count);
  split_work(count, 2, [&](int64_t first, int64_t last) {
    table.log_totals(out + first, {sums.largest + first, sums.rest + first}, last - first);
    for (int64_t i = first; i < last; ++i) {
      out[i] = sums.largest[i] + (std::isinf(sums.largest[i]) ? sums.rest[i] : out[i]);
    }
  });
}

Tensor complex_logsumexp(const Tensor& x, const Axes& axes, bool keepdim) {
  // The result does not depend on the shift, so that needs no gradient.
  const Tensor largest = max(real(x.detach()), axes, true);
  const bool is_finite = kernels::all_finite(largest);
  const Tensor shares = exp(x - (is_finite ? largest : where(isfinite(largest), largest, 0)));
  Tensor sums = sum(shares, axes, keepdim);
  // Where all are -inf so is the shift, and the logarithm must have a finite slope.
  if (!is_finite) sums = where(sums == 0, 1, sums);
  Tensor result = log(sums) + kernels::reshaped_alias(largest, sums.shape());
  if (kernels::is_within(result, {.least = 0.125, .or_zero = false})) return result;
  // A share of one may have rounded away the digits of the rest. A wide gap means several such.
  const Tensor values = shares.detach();
  const Tensor gap =
      sum(where(real(values) == 1, values - 1, values), axes, keepdim) - (sums.detach() - 1);
  return result + where(abs(gap) < 0.25, gap / sums.detach(), 0);
}

}  // namespace

Tensor logsumexp(const Tensor& x, const Axes& axes, bool keepdim) {
  const OpScope scope("logsumexp", {x});
  const Tensor values = x.to(float_if_integral(x.dtype()));
  if (x.numel() == 0) return log(sum(values, axes, keepdim));
  if (is_complex(x.dtype())) return complex_logsumexp(x, axes, keepdim);
  const AxisSet reduced(axes, x.shape());
  const auto [scores, first, last] = with_axes_together(values, reduced);
  const kernels::Slices slices = kernels::slices_of(scores.shape(), first, last);
  const DType dtype = compute_dtype(values.dtype());
  const Tensor out = allocate(reduced_shape(x.shape(), reduced, keepdim), dtype);
  const Tensor sums = allocate({2, slices.count()}, dtype);
  kernels::visit_float(dtype, [&, &operand = scores]<class T>() {
    T* largest = elements<T>(sums);
    log_sums_of_slices<T>(elements<T>(out), {largest, largest + slices.count()}, operand, slices);
  });
  if (auto* node = record<LogSumExpNode>(out, {scores}, first, last)) {
    save_overwritable(node->saved.x, scores);
    node->saved.sums.save(sums);
  }
  return out.to(values.dtype());
}

}  // namespace tapegrad
