// Internal interface, open to grad_ops/.
#pragma once

#include <tapegrad/autograd.h>

#include <optional>

#include "autograd/src/views/region.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad {

/// Values to add to a region.
struct Piece {
  Region region;
  Tensor values;
};

// Note [Gradients cost what was touched]
// A gradient is a sum: at most one dense tensor, plus pieces that have not been added to it yet.
// A read sends a piece, never a zero-filled tensor. Pieces are added in place once the dense
// tensor is *owned* (nothing else holds it or its storage), or once they reach about a quarter of
// its size. A write's rule takes the owned tensor, edits its region and passes it on. While ops are
// being recorded these edits are recorded writes, so higher derivatives cost what was touched too.
//
// Large slices wait longer if there is no dense tensor: where they do not meet, they are copied.
//
// 16-bit terms are summed in Float32 and rounded once, when a rule asks for the sum. No term is
// widened whole. The first few wait as pieces: if they are whole, or slices that do not meet, they
// are summed in registers, and need no Float32 tensor.
class Gradient {
 public:
  Gradient(Shape shape, DType dtype, bool keeps_pieces = false)
      : shape_(std::move(shape)), dtype_(dtype), keeps_pieces_(keeps_pieces) {}

  const Shape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  bool is_zero() const { return !dense_.defined() && pieces_.empty(); }
  bool has_nan() const;
  bool is_tracked() const;

  /// Whether a dense term may have this dtype.
  bool takes(DType dtype) const { return dtype == dtype_ || dtype == compute_dtype(dtype_); }
  void add(Tensor values);
  /// `values` has the region's shape and this gradient's dtype.
  void add(Region region, Tensor values);
  void add(Gradient other);

  /// The whole sum. It may be shared and have any strides, so do not write to it.
  const Tensor& dense() {
    if (!dense_.defined() || !pieces_.empty() || is_wide()) round_sum();
    return dense_;
  }
  /// `dense()`, leaving this gradient zero.
  Tensor take() {
    dense();
    return std::move(dense_);
  }
  /// The whole sum as an owned, contiguous tensor that is no view, leaving this gradient zero.
  Tensor take_owned() {
    dense();
    flush(dtype_);
    return std::move(dense_);
  }

  /// `dense()` and `take_owned()` for a rule that passes the sum on: it may still be in Float32.
  const Tensor& unrounded() {
    if (!dense_.defined() || !pieces_.empty()) flush(compute_dtype(dtype_));
    return dense_;
  }
  Tensor take_owned_unrounded() {
    flush(unrounded().dtype());
    return std::move(dense_);
  }

  /// The dense term alone; undefined if there is none.
  const Tensor& dense_term() const { return dense_; }
  const PoolVector<Piece>& pieces() const { return pieces_; }
  PoolVector<Piece> take_pieces();

  /// Copies whatever it shares with anything else, so that it can be stored.
  void make_independent();

  /// If `other` has only pieces, few enough to wait here, makes room so that `append` cannot fail.
  bool try_reserve_to_append(const Gradient& other);
  void append(Gradient& other) noexcept;

  /// The sum as distinct rows of axis 0, if it has only pieces and each is made of whole rows.
  std::optional<RowGrad> as_rows() const { return as_slices(1); }
  /// The same, or else as distinct elements if they are few. Null if it is best made dense.
  std::optional<Piece> as_one_piece() const;

 private:
  bool is_wide() const { return dense_.defined() && dense_.dtype() != dtype_; }
  /// Whether adding to the dense term now would round to 16 bits.
  bool would_round() const { return is_half(dtype_) && !is_wide(); }
  void add_to_dense(Tensor values);
  void add_piece(Region region, Tensor values);
  /// With no dense term, makes one of the pieces if they are large slices that do not meet.
  bool try_copy_pieces();
  /// With a 16-bit dense term, adds the pieces to it in one pass if each is a whole term.
  bool try_add_whole_pieces();
  /// Makes the dense term owned and the whole sum, adding in `dtype`. If it throws the sum is the
  /// same.
  void flush(DType dtype);
  void round_sum();
  /// As distinct positions among the first `axes` axes.
  std::optional<RowGrad> as_slices(int64_t axes) const;
  bool is_worth_flushing(int64_t pending_weight) const;
  bool try_add_as_dense(const Layout& layout, const Tensor& values);
  bool try_add_in_turns(const Layout& layout, const Tensor& values);

  Shape shape_;
  DType dtype_;
  bool keeps_pieces_;
  Tensor dense_;
  PoolVector<Piece> pieces_;
  int64_t pending_weight_ = 0;
};

/// Returns whether x is now *owned*, and so may be changed in place. That needs x to be contiguous,
/// to fill its storage, and to have no other holder of itself or the storage. A view is then
/// detached from its base.
bool try_take_ownership(const Tensor& x);

}  // namespace tapegrad
