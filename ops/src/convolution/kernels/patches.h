// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>

#include "ops/src/convolution/kernels/convolution.h"
#include "tensor/src/memory/allocator.h"

// A sweep widens its operands. Where matrix products take BFloat16 two terms at a time, a wide
// convolution is quicker as such a product: of the weights and a matrix of patches, which has a row
// for each input channel and tap, and a column for each window. All tensors here are contiguous.
namespace tapegrad::kernels {

bool suits_patches(const Convolution& c, DType dtype);

/// Some windows of a batch, in one group of channels.
class PatchTile {
 public:
  /// Tiles that add to the same sums must go in turn, on the calling thread.
  enum class Order { Any, InTurn };

  /// The tiles follow from the shapes alone.
  static void for_each(const Convolution& c, Order order,
                       FunctionRef<void(const PatchTile&)> visit);

  int64_t group() const { return group_; }
  int64_t columns() const { return columns_; }

  /// Copies the patches of the images x. A `uint16_t` here holds a BFloat16.
  void load_patches(uint16_t* patches, const uint16_t* x) const;
  /// Adds patches to the pixels that they stand for.
  void add_patches(float* x, const float* patches) const;

  /// Copies the matrix [output channels, columns] of the results y.
  void load_results(uint16_t* results, const uint16_t* y) const;
  /// Rounds such a matrix into y.
  void store_results(uint16_t* y, const float* results) const;

 private:
  /// Neighbours in one channel's part of a matrix, and where that channel's first is in a tensor.
  struct Run {
    int64_t in_matrix;
    int64_t in_tensor;
    int64_t count;
  };

  PatchTile(const Convolution& c, int64_t first, int64_t columns);

  /// Calls `visit` with each run's offsets, for each of the group's channels.
  template <class Visit>
  void walk(const PoolVector<Run>& runs, int64_t channels, int64_t rows_each, int64_t plane,
            const Visit& visit) const;

  const Convolution& c_;
  int64_t columns_;
  int64_t group_ = 0;
  PoolVector<Run> pixel_runs_;
  PoolVector<Run> result_runs_;
};

/// The bias is Float32, or undefined.
void convolve_patches(const Convolution& c, const Tensor& y, const Tensor& x, const Tensor& weight,
                      const Tensor& bias);

/// Adds the transposed convolution of y to the Float32 images x.
void add_transposed_patches(const Convolution& c, const Tensor& x, const Tensor& y,
                            const Tensor& weight);

}  // namespace tapegrad::kernels
