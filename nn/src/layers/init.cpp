#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/modes.h>
#include <tapegrad/nn/init.h>
#include <tapegrad/random.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>

#include "nn/src/checks.h"
#include "nn/src/layers/default_init.h"
#include "nn/src/layers/uniform_values.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/layout.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::nn {

Tensor default_init(const Shape& shape, int64_t fan) {
  const double bound = fan > 0 ? 1 / std::sqrt(static_cast<double>(fan)) : 0;
  return init::uniform_(empty(shape), -bound, bound);
}

}  // namespace tapegrad::nn

namespace tapegrad::nn::init {
namespace {

/// Comes before the draw, so that a call that throws leaves the generator alone.
void check_fillable(const Tensor& x) {
  if (!is_differentiable(x.dtype())) {
    fail<DTypeError>("the tensor is ", x.dtype(), "; it needs a floating or complex dtype");
  }
  check_writable(x);
}

Tensor refill(const Tensor& x, const Tensor& values, CallSite site) {
  const NoGradGuard no_grad;
  return copy_(x, values, site);
}

struct Fans {
  double in;
  double out;
};

/// Each is at least one, so that an empty weight has a finite variance.
Fans fans_of(const Tensor& weight) {
  if (weight.ndim() < 2) {
    fail<ShapeError>("got shape ", weight.shape(), "; it needs a weight [out, in, ...]");
  }
  const auto window = static_cast<double>(subshape(weight.shape(), 2, weight.ndim()).numel());
  return {std::max(1.0, window * static_cast<double>(weight.size(1))),
          std::max(1.0, window * static_cast<double>(weight.size(0)))};
}

double xavier_stddev(const Tensor& weight, double gain) {
  const Fans fans = fans_of(weight);
  return check_not_negative("gain", gain) * std::sqrt(2 / (fans.in + fans.out));
}

double kaiming_stddev(const Tensor& weight, const KaimingOptions& options) {
  const Fans fans = fans_of(weight);
  const double slope = check_not_negative("the magnitude of a", std::abs(options.a));
  const double fan = options.mode == FanMode::FanIn ? fans.in : fans.out;
  return std::sqrt(2 / ((1 + slope * slope) * fan));
}

Tensor uniform_with_stddev(const Tensor& x, double stddev, CallSite site) {
  const double bound = std::sqrt(3.0) * stddev;
  return uniform_(x, -bound, bound, site);
}

}  // namespace

Tensor constant_(const Tensor& x, const Scalar& value, CallSite site) {
  const OpScope scope("constant_", {x});
  const NoGradGuard no_grad;
  return fill_(x, value, site);
}

Tensor zeros_(const Tensor& x, CallSite site) {
  const OpScope scope("zeros_", {x});
  return constant_(x, 0, site);
}

Tensor ones_(const Tensor& x, CallSite site) {
  const OpScope scope("ones_", {x});
  return constant_(x, 1, site);
}

Tensor uniform_(const Tensor& x, double low, double high, CallSite site) {
  const OpScope scope("uniform_", {x});
  check_fillable(x);
  if (!std::isfinite(low) || !std::isfinite(high) || low > high) {
    fail<ValueError>("got low ", low, " and high ", high,
                     "; both must be finite, and high - low at least 0");
  }
  return refill(x, uniform_values(x.shape(), x.dtype(), low, high), site);
}

Tensor normal_(const Tensor& x, double mean, double stddev, CallSite site) {
  const OpScope scope("normal_", {x});
  check_fillable(x);
  check_not_negative("stddev", stddev);
  return refill(x, randn(x.shape(), compute_dtype(x.dtype())) * stddev + mean, site);
}

Tensor xavier_uniform_(const Tensor& x, double gain, CallSite site) {
  const OpScope scope("xavier_uniform_", {x});
  return uniform_with_stddev(x, xavier_stddev(x, gain), site);
}

Tensor xavier_normal_(const Tensor& x, double gain, CallSite site) {
  const OpScope scope("xavier_normal_", {x});
  return normal_(x, 0, xavier_stddev(x, gain), site);
}

Tensor kaiming_uniform_(const Tensor& x, const KaimingOptions& options, CallSite site) {
  const OpScope scope("kaiming_uniform_", {x});
  return uniform_with_stddev(x, kaiming_stddev(x, options), site);
}

Tensor kaiming_normal_(const Tensor& x, const KaimingOptions& options, CallSite site) {
  const OpScope scope("kaiming_normal_", {x});
  return normal_(x, 0, kaiming_stddev(x, options), site);
}

Tensor orthogonal_(const Tensor& x, double gain, CallSite site) {
  const OpScope scope("orthogonal_", {x});
  check_fillable(x);
  check_not_negative("gain", gain);
  fans_of(x);
  if (x.numel() == 0) return x;
  const int64_t rows = x.size(0);
  const int64_t columns = x.numel() / rows;
  Tensor wide = randn({std::min(rows, columns), std::max(rows, columns)}, DType::Float64);
  // A QR factorisation by Cholesky. The second round removes the rounding error of the first.
  for (int pass = 0; pass < 2; ++pass)
    wide = solve_triangular(cholesky(matmul(wide, transpose(wide))), wide, {.lower = true});
  return refill(x, reshape(rows <= columns ? wide : transpose(wide), x.shape()) * gain, site);
}

}  // namespace tapegrad::nn::init
