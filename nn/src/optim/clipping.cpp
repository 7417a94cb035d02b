#include <tapegrad/maths.h>
#include <tapegrad/optim/clipping.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "autograd/src/tape/leaf_edits.h"
#include "nn/src/checks.h"
#include "nn/src/optim/updates.h"
#include "ops/src/fuse/formula.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::optim {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A parameter's stored gradient itself, or a copy of its rows.
struct StoredGrad {
  const Tensor* parameter;
  Tensor values;
  Tensor rows;
};

PoolVector<StoredGrad> gradients_of(const std::vector<Tensor>& parameters, bool as_rows) {
  check_distinct(parameters);
  PoolVector<StoredGrad> gradients;
  for (const Tensor& parameter : parameters) {
    if (!parameter.has_grad()) continue;
    const std::optional<RowGrad> rows = as_rows ? row_grad(parameter) : std::nullopt;
    gradients.push_back(rows ? StoredGrad{&parameter, rows->values, rows->rows}
                             : StoredGrad{&parameter, parameter.grad(), {}});
  }
  return gradients;
}

/// All that can fail comes before the first change.
void clip_all(const PoolVector<StoredGrad>& gradients, const kernels::ClipRule& rule,
              CallSite site) {
  detail::Updates stored(gradients.size(), site);
  detail::Updates copies(gradients.size(), site);
  for (const StoredGrad& entry : gradients)
    (entry.rows.defined() ? copies : stored).add({rule, entry.values});
  copies.apply();

  PoolVector<std::pair<const Tensor*, Gradient>> replacements;
  for (const StoredGrad& entry : gradients) {
    if (!entry.rows.defined()) continue;
    const Shape& shape = entry.parameter->shape();
    Gradient clipped(shape, entry.values.dtype());
    clipped.add({contiguous_layout(shape), Selection::of_slices(shape, 0, 1, entry.rows)},
                entry.values);
    replacements.emplace_back(entry.parameter, std::move(clipped));
  }
  stored.apply();
  for (auto& [parameter, clipped] : replacements) replace_grad(*parameter, std::move(clipped));
}

/// For a 16-bit x, whose own `norm` would be rounded to 16 bits.
double sum_of_powers(const Tensor& x, double order) {
  static constinit Formula powers([](Formula::In in) -> TensorList {
    const Tensor wide = in[0].to(DType::Float32);
    return in.size() == 1 ? square(wide) : pow(abs(wide), in[1]);
  });
  std::vector<Tensor> inputs = {x};
  if (order != 2) inputs.push_back(kernels::filled({}, order, DType::Float32));
  return powers.sum(inputs).item<double>();
}

double norm_of(const Tensor& x, double order, double scale) {
  const auto of = [&](const Tensor& values) {
    return norm(values, Axes::all(), {.ord = order}).item<double>();
  };
  if (is_half(x.dtype())) {
    const double sum = order == kInfinity ? 0 : sum_of_powers(x, order);
    // Powers that underflow are nothing beside such a sum.
    if (sum > 0x1p-60 && sum < kInfinity) return std::pow(sum, 1 / order) * scale;
    const auto largest = norm(x, Axes::all(), {.ord = kInfinity}).item<double>();
    if (order == kInfinity || !std::isnormal(largest)) return largest * scale;
  }
  const double quick = of(x.to(compute_dtype(x.dtype())));
  // The norm is returned as a double, which may hold what x's dtype does not.
  if (quick == 0 || std::isnormal(static_cast<float>(quick))) return quick * scale;
  return of(x.to(promote_types(x.dtype(), DType::Float64)) * scale);
}

/// The norm of all the gradients, times `scale`.
double joint_norm(const PoolVector<StoredGrad>& gradients, double order, double scale = 1) {
  PoolVector<double> norms;
  double largest = 0;
  for (const StoredGrad& entry : gradients) {
    if (entry.values.numel() == 0) continue;
    norms.push_back(norm_of(entry.values, order, scale));
    if (std::isnan(norms.back())) return norms.back();
    largest = std::max(largest, norms.back());
  }
  if (order == kInfinity || largest == 0 || largest == kInfinity) return largest;
  double sum = 0;
  for (const double part : norms) sum += std::pow(part / largest, order);
  return largest * std::pow(sum, 1 / order);
}

void check_limit(const char* name, double limit) {
  if (limit != kInfinity) check_not_negative(name, limit);
}

}  // namespace

double clip_grad_norm_(const TensorList& parameters, double max_norm,
                       const ClipGradNormOptions& options, CallSite site) {
  const OpScope scope("clip_grad_norm_", parameters.tensors());
  const NoGradGuard no_grad;
  check_limit("max_norm", max_norm);
  if (std::isnan(options.norm_type) || options.norm_type <= 0) {
    fail<ValueError>("norm_type is ", options.norm_type, "; it needs a number above 0");
  }
  PoolVector<StoredGrad> gradients = gradients_of(parameters.tensors(), true);
  const double total = joint_norm(gradients, options.norm_type);
  if (options.error_if_nonfinite && !std::isfinite(total)) {
    fail<ValueError>("the gradients' norm is ", total, "; find the cause with DetectAnomalyGuard");
  }
  // The 1e-6 matches PyTorch.
  const double factor = max_norm / (total + 1e-6);
  if (factor >= 1) return total;
  // A NaN factor must reach the untouched rows too, so use dense gradients.
  if (std::isnan(factor)) gradients = gradients_of(parameters.tensors(), false);
  kernels::ClipRule rule{.factor = factor, .limit = kInfinity};
  if (factor < std::numeric_limits<float>::min()) {
    // The factor, or even the norm, is out of range, but their roots are not.
    constexpr double kScale = 0x1p-64;
    const double scaled = joint_norm(gradients, options.norm_type, kScale);
    rule.factor = rule.further =
        std::sqrt(max_norm) * std::sqrt(kScale) / std::sqrt(scaled + 1e-6 * kScale);
  }
  clip_all(gradients, rule, site);
  return total;
}

void clip_grad_value_(const TensorList& parameters, double clip_value, CallSite site) {
  const OpScope scope("clip_grad_value_", parameters.tensors());
  const NoGradGuard no_grad;
  check_limit("clip_value", clip_value);
  const PoolVector<StoredGrad> gradients = gradients_of(parameters.tensors(), true);
  for (const StoredGrad& entry : gradients) {
    if (is_complex(entry.values.dtype())) {
      fail<DTypeError>("a gradient is ", entry.values.dtype(),
                       ", which has no order; use clip_grad_norm_");
    }
  }
  clip_all(gradients, {.factor = 1, .limit = clip_value}, site);
}

}  // namespace tapegrad::optim
