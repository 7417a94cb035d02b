#pragma once

#include <tapegrad/dtype.h>

#include <cstdint>
#include <variant>

namespace tapegrad::kernels {

struct SgdRule {
  double lr;
  double weight_decay;
  /// The new buffer is `momentum * buffer + gradient_share * gradient`. Zero means no buffer.
  double momentum;
  double gradient_share;
  bool nesterov;
};

struct AdamRule {
  /// The learning rate over the first moment's bias correction.
  double step_size;
  /// One over the root of the second moment's bias correction.
  double deviation_scale;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  /// The factor of AdamW's decay.
  double decay_factor;
};

struct AdagradRule {
  double lr;
  double weight_decay;
  double eps;
};

/// Multiplies the values, then clamps their magnitude. It reads no gradient.
struct ClipRule {
  double factor;
  double limit;
  /// A second factor, for a product that is too small for the dtype.
  double further = 1;
};

using UpdateRule = std::variant<SgdRule, AdamRule, AdagradRule, ClipRule>;

// Note [Master weights]
// A rule reads and writes the Float32 copy of a 16-bit parameter, and the parameter gets the
// rounded result. Where the copy does not round to the parameter's bits, someone else has written
// that element, and the rule reads the parameter instead. This needs no record of writes, so it
// sees those through NumPy too, and a copy may stay stale, even in a file, until its row is
// visited.

/// Contiguous elements of a parameter, with their gradient and moments. Unused arrays are null.
struct UpdateRun {
  /// A floating one. The moments have its compute dtype.
  DType dtype;
  void* values;
  const void* gradient;
  void* first_moment;
  void* second_moment;
  /// Only for a 16-bit dtype.
  float* master;
  int64_t count;
};

/// Applies the rule in one pass. An element's result does not depend on the run that it is in.
void update(const UpdateRule& rule, const UpdateRun& run);

}  // namespace tapegrad::kernels
