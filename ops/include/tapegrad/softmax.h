#pragma once

#include <tapegrad/tensor.h>

namespace tapegrad {

/// `exp(x) / sum(exp(x))` along `axis`. An element of -inf gives exactly zero.
Tensor softmax(const Tensor& x, int64_t axis);

/// `log(softmax(x, axis))`, without the underflow.
Tensor log_softmax(const Tensor& x, int64_t axis);

/// How the samples' losses are reduced. Only `nn::kl_div` takes `BatchMean`.
enum class Reduction { Mean, Sum, None, BatchMean };

struct CrossEntropyOptions {
  /// Mean divides by the number of labels not ignored, or by the sum of their weights. For
  /// probabilities it divides by the number of samples.
  Reduction reduction = Reduction::Mean;
  /// A sample with this label has no loss and no gradient.
  int64_t ignore_index = -100;
  /// The share of each target, in [0, 1], that is spread evenly over all classes.
  double label_smoothing = 0;
  /// One factor for each class, or undefined.
  Tensor weight = {};
};

/// `-log_softmax(logits, 1)` at each label. Logits are [C], [N, C] or [N, C, ...]; labels are Int32
/// or Int64 in [0, C), shaped like the logits without C. Floating labels of the logits' own shape
/// are the probabilities of the classes.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options = {});

}  // namespace tapegrad
