#pragma once

#include <tapegrad/softmax.h>
#include <tapegrad/tensor.h>

// Input and target must have the same shape: broadcasting [N, 1] against [N] would give a wrong
// loss in silence. For classes from logits, see `cross_entropy`.
namespace tapegrad::nn {

struct LossOptions {
  Reduction reduction = Reduction::Mean;
};

/// `abs(input - target)^2`.
Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

/// `abs(input - target)`.
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::Mean;
  double beta = 1;
};

/// For a distance d: `d^2 / (2 beta)` below beta, else `d - beta / 2`.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                      const SmoothL1LossOptions& options = {});

struct HuberLossOptions {
  Reduction reduction = Reduction::Mean;
  double delta = 1;
};

/// For a distance d: `d^2 / 2` below delta, else `delta * (d - delta / 2)`.
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});

struct NllLossOptions {
  /// Mean divides by the number of labels not ignored, or by the sum of their weights.
  Reduction reduction = Reduction::Mean;
  /// A sample with this label has no loss and no gradient.
  int64_t ignore_index = -100;
  /// One factor a class, or undefined.
  Tensor weight = {};
};

/// Minus the log-probability at each label. Shapes are as for `cross_entropy`.
Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options = {});

struct BinaryCrossEntropyOptions {
  Reduction reduction = Reduction::Mean;
  /// A factor of each element's loss, which broadcasts; or undefined.
  Tensor weight = {};
};

/// `-target log(input) - (1 - target) log(1 - input)` for an input in [0, 1]. Each logarithm is
/// at least -100, and has no gradient below that. A gradient too large for the input's dtype
/// becomes its largest number.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyOptions& options = {});

struct BinaryCrossEntropyWithLogitsOptions {
  Reduction reduction = Reduction::Mean;
  /// A factor of each element's loss, which broadcasts; or undefined.
  Tensor weight = {};
  /// A factor of the positive term, which broadcasts; or undefined.
  Tensor pos_weight = {};
};

/// The same of `sigmoid(input)`, without underflow.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options = {});

struct KlDivOptions {
  /// Mean is over all elements. BatchMean divides the sum by the size of the first axis.
  Reduction reduction = Reduction::Mean;
  /// The target holds log-probabilities too.
  bool log_target = false;
};

/// `target * (log(target) - input)` for log-probabilities `input`; zero where target is zero.
Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options = {});

}  // namespace tapegrad::nn
