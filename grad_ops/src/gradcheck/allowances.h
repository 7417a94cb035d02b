#pragma once

#include <tapegrad/gradcheck.h>

#include <algorithm>

#include "tensor/src/core/dtypes.h"

namespace tapegrad {

/// What a check's options mean for their dtype.
struct Allowances {
  explicit Allowances(const GradcheckOptions& options)
      : searches(options.adaptive && options.eps == kDefaults.eps),
        is_single(options.dtype == DType::Float32),
        epsilon(epsilon_of(options.dtype)),
        unit_noise(256 * epsilon),
        first_step(searches && is_single ? 0x1p-8 : options.eps),
        rtol(is_single && options.rtol == kDefaults.rtol ? 1e-3 : options.rtol),
        has_atol(options.atol != kDefaults.atol),
        given_atol(has_atol ? options.atol : 0),
        negligible(is_single && !has_atol ? 1e-4 : options.atol),
        faint_share(is_single ? 4e-3 : 1e-6) {}

  static constexpr GradcheckOptions kDefaults{};

  /// Whether the check may choose its own steps.
  bool searches;
  bool is_single;
  double epsilon;
  /// A small result may be the difference of numbers of unit size, and have their rounding.
  double unit_noise;
  /// As a share of an input's scale.
  double first_step;
  double rtol;
  bool has_atol;
  /// Zero unless the user has set it.
  double given_atol;
  /// A slope up to this size counts as zero if it is lost in the noise.
  double negligible;
  /// Beside the largest slope, an error of this share is about all that one step can show.
  double faint_share;
};

}  // namespace tapegrad
