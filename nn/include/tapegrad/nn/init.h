#pragma once

#include <tapegrad/tensor.h>

// Each function refills x without recording, so x may be a parameter, and returns it. Random ones
// draw from the default generator. A weight is [out, in, ...], as PyTorch has it.
namespace tapegrad::nn::init {

Tensor constant_(const Tensor& x, const Scalar& value, CallSite site = CallSite::here());
Tensor zeros_(const Tensor& x, CallSite site = CallSite::here());
Tensor ones_(const Tensor& x, CallSite site = CallSite::here());
Tensor uniform_(const Tensor& x, double low = 0, double high = 1, CallSite site = CallSite::here());
Tensor normal_(const Tensor& x, double mean = 0, double stddev = 1,
               CallSite site = CallSite::here());

/// Glorot and Bengio's: the variance is `gain^2 * 2 / (fan_in + fan_out)`.
Tensor xavier_uniform_(const Tensor& x, double gain = 1, CallSite site = CallSite::here());
Tensor xavier_normal_(const Tensor& x, double gain = 1, CallSite site = CallSite::here());

enum class FanMode { FanIn, FanOut };

struct KaimingOptions {
  /// The negative slope of the leaky ReLU that follows.
  double a = 0;
  FanMode mode = FanMode::FanIn;
};

/// He and others': the variance is `2 / ((1 + a^2) * fan)`.
Tensor kaiming_uniform_(const Tensor& x, const KaimingOptions& options = {},
                        CallSite site = CallSite::here());
Tensor kaiming_normal_(const Tensor& x, const KaimingOptions& options = {},
                       CallSite site = CallSite::here());

/// A random matrix [out, in * ...] with orthonormal rows, or columns if those are fewer, times
/// gain.
Tensor orthogonal_(const Tensor& x, double gain = 1, CallSite site = CallSite::here());

}  // namespace tapegrad::nn::init
