// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <tapegrad/convolution.h>

#include "ops/src/convolution/kernels/sweep.h"

// A convolution is a sweep, see Note [Sweeps], in which each tile is a product: the weights
// [result channels, source channels and taps] times the staged runs. The two factors have one
// floating dtype, and any strides.
namespace tapegrad::kernels {

/// For x [N, C, H, W] or [N, C, L]. A signal's options have the defaults for the height.
Windows windows_of(const Shape& x, const Shape& weight, const Conv2dOptions& options);

/// The sizes of a convolution. Channels are counted within one group.
struct Convolution {
  Convolution(const Shape& x, const Shape& weight, const Conv2dOptions& options)
      : windows(windows_of(x, weight, options)),
        batch(x[0]),
        groups(options.groups),
        in_channels(weight[1]),
        out_channels(weight[0] / groups),
        taps(area(windows.kernel)) {}

  Windows windows;
  int64_t batch;
  int64_t groups;
  int64_t in_channels;
  int64_t out_channels;
  int64_t taps;
};

/// Channels are staged in blocks that give a sum about this many terms.
inline constexpr int64_t kStagedTerms = 160;

/// Staging is slow for such windows, so more output channels share it.
inline bool gathers_singly(const Windows& w) { return w.stride.width > 2; }
inline constexpr int64_t kMostAfterGather = 384;

/// A convolution of a batch, or its transpose, which is its gradient with respect to x. `shape` is
/// the result's. The bias may be undefined.
Tensor convolve(Direction direction, const Shape& shape, const Tensor& x, const Tensor& weight,
                const Tensor& bias, const Conv2dOptions& options);

}  // namespace tapegrad::kernels
