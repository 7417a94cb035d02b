#pragma once

#include <tapegrad/autograd.h>
#include <tapegrad/tensor.h>

// Both functions pass over parameters without a gradient, and keep a table's gradient as rows.
namespace tapegrad::optim {

struct ClipGradNormOptions {
  /// Above zero. Infinity gives the largest magnitude.
  double norm_type = 2;
  /// Throws ValueError if the norm is NaN or infinite, instead of scaling by it.
  bool error_if_nonfinite = false;
};

/// Scales the gradients so that their joint norm is at most `max_norm`. Returns the norm before.
double clip_grad_norm_(const TensorList& parameters, double max_norm,
                       const ClipGradNormOptions& options = {}, CallSite site = CallSite::here());

/// Limits each element of the real gradients to [-clip_value, clip_value].
void clip_grad_value_(const TensorList& parameters, double clip_value,
                      CallSite site = CallSite::here());

}  // namespace tapegrad::optim
