#include "autograd/src/gradients/gradient.h"

#include <algorithm>
#include <cassert>
#include <cstdlib>

#include "autograd/src/tape/record.h"
#include "autograd/src/upcalls.h"
#include "autograd/src/views/view.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

// What a pending piece costs besides its values, in elements.
constexpr int64_t kPieceOverhead = 16;

// A slice this large is worth keeping until it can be copied into place, as a part of a split is.
constexpr int64_t kSmallestCopiedPiece = 4096;

constexpr int64_t kShortestWindowRow = 8;

// So many 16-bit tensors' worth of pieces may wait: as much memory as a Float32 sum and one term.
constexpr int64_t kMostWaitingHalves = 3;

/// 16-bit values may go into a Float32 sum.
void add_into(const Tensor& owned, const Region& region, const Tensor& values) {
  if (is_recorded({owned, values})) {
    upcalls::add_recorded(view_region(owned, region.layout), region.selection,
                          values.to(owned.dtype()));
  } else {
    upcalls::add_raw(owned, offsets_in(region.layout, region.selection.get()), values);
  }
}

/// Whether the pieces' offsets, modulo `period`, lie in ranges that do not meet.
bool are_apart_modulo(const PoolVector<Piece>& pieces, int64_t period) {
  PoolVector<OffsetRange> ranges;
  for (const Piece& piece : pieces) {
    Layout folded = piece.region.layout;
    folded.offset %= period;
    for (int64_t& stride : folded.strides) stride %= period;
    if (!lies_within(folded, static_cast<size_t>(period))) return false;
    ranges.push_back(offset_range(folded));
  }
  std::ranges::sort(ranges, {}, &OffsetRange::lowest);
  const auto meet = [](OffsetRange low, OffsetRange high) { return low.highest >= high.lowest; };
  return std::ranges::adjacent_find(ranges, meet) == ranges.end();
}

/// Whether the pieces are slices that are known to share no element, as are those along one axis.
bool are_separate_slices(const PoolVector<Piece>& pieces) {
  const auto is_slice = [](const Piece& piece) {
    return !piece.region.selection && piece.values.numel() > 0;
  };
  if (!std::ranges::all_of(pieces, is_slice)) return false;
  if (pieces.size() <= 1 || are_apart_modulo(pieces, INT64_MAX)) return true;
  return std::ranges::any_of(pieces[0].region.layout.strides, [&](int64_t stride) {
    return stride != 0 && are_apart_modulo(pieces, std::abs(stride));
  });
}

/// A broadcast view's elements share offsets, so their gradients are summed first.
void sum_broadcast_axes(Layout& layout, Tensor& values) {
  for (int64_t axis = 0; axis < layout.shape.ndim(); ++axis) {
    if (layout.strides[axis] == 0) layout.shape[axis] = 1;
  }
  if (layout.shape != values.shape()) values = upcalls::sum_to(values, layout.shape);
}

/// The positions along an axis, dealt into `count` sets.
struct Turns {
  int64_t axis = 0;
  int64_t count = 0;
};

/// Finds an axis along which the layout may overlap itself, and a count such that positions that
/// far apart do not. The count is 0 if there is no such axis. The layout has no broadcast axes.
Turns turns_of(const Layout& layout) {
  if (layout.shape.ndim() < 2 || is_contiguous(layout)) return {};
  const Shape order = axes_by_stride(layout);
  int64_t reach = 0;
  int64_t inner = 0;
  for (int64_t at = order.ndim() - 1; at >= 0; --at) {
    const int64_t axis = order[at];
    const int64_t size = layout.shape[axis];
    const int64_t stride = std::abs(layout.strides[axis]);
    if (size == 1) continue;
    if (stride <= reach) {
      // A short window would make short rows, so each of its positions has a turn instead.
      const int64_t shorter = layout.shape[inner] < size ? inner : axis;
      if (layout.shape[shorter] < kShortestWindowRow) return {shorter, layout.shape[shorter]};
      return {axis, std::min(size, reach / stride + 1)};
    }
    reach += (size - 1) * stride;
    inner = axis;
  }
  return {};
}

}  // namespace

bool try_take_ownership(const Tensor& x) {
  TensorImpl& self = impl(x);
  const Storage& storage = *self.storage;
  if (self.refs.count() != 1 || !self.contiguous || storage.external != nullptr ||
      self.history.slot != nullptr ||
      static_cast<size_t>(self.numel * element_size(self.dtype)) != storage.bytes) {
    return false;
  }
  if (!self.base.defined()) {
    return storage.refs.count() == 1 &&
           (thread_state.grad_enabled || !self.history.is_tracked_base());
  }
  const TensorImpl& base = impl(self.base);
  if (storage.refs.count() != 2 || base.refs.count() != 1 || base.history.is_tracked_base())
    return false;
  detach_from_base(x);
  return true;
}

bool Gradient::has_nan() const {
  return (dense_.defined() && kernels::has_nan(dense_)) ||
         std::any_of(pieces_.begin(), pieces_.end(),
                     [](const Piece& piece) { return kernels::has_nan(piece.values); });
}

bool Gradient::is_tracked() const {
  return (dense_.defined() && dense_.requires_grad()) ||
         std::any_of(pieces_.begin(), pieces_.end(),
                     [](const Piece& piece) { return piece.values.requires_grad(); });
}

void Gradient::add(Tensor values) {
  assert(values.shape() == shape_ && takes(values.dtype()));
  if (!dense_.defined()) {
    dense_ = std::move(values);
    return;
  }
  if (would_round() && values.dtype() == dtype_) {
    return add_piece({contiguous_layout(shape_), nullptr}, std::move(values));
  }
  add_to_dense(std::move(values));
}

void Gradient::add_to_dense(Tensor values) {
  const DType dtype = is_wide() ? dense_.dtype() : values.dtype();
  const auto holds_sum = [&](const Tensor& x) {
    return x.dtype() == dtype && try_take_ownership(x);
  };
  if (!is_recorded({dense_, values})) {
    if (holds_sum(dense_)) return upcalls::add_raw(dense_, Offsets(layout_of(dense_)), values);
    if (holds_sum(values)) {
      upcalls::add_raw(values, Offsets(layout_of(values)), dense_);
      dense_ = std::move(values);
      return;
    }
  }
  dense_ = upcalls::add(dense_, values);
}

/// Adds a region that covers the whole tensor as a dense term, so that the gradient of a reshape or
/// a transpose is a view of the incoming one.
bool Gradient::try_add_as_dense(const Layout& layout, const Tensor& values) {
  if (values.numel() != shape_.numel()) return false;
  if (is_contiguous(layout)) {
    add(values.shape() == shape_ ? values : reshape_or_copy(values, shape_));
    return true;
  }
  const Shape order = axes_by_stride(layout);
  if (!is_contiguous(permuted(layout, order))) return false;
  const auto restore_order = [&](const Layout& from) { return permuted(from, order); };
  add(reshape_or_copy(make_view(values, restore_order), shape_));
  return true;
}

/// Sliding windows share elements, which those of one piece must not.
bool Gradient::try_add_in_turns(const Layout& layout, const Tensor& values) {
  const Turns turns = turns_of(layout);
  for (int64_t turn = 0; turn < turns.count; ++turn) {
    const int64_t length = (layout.shape[turns.axis] - 1 - turn) / turns.count + 1;
    const auto part = [&](const Layout& whole) {
      return narrowed(whole, turns.axis, turn, length, turns.count);
    };
    add({part(layout), nullptr}, make_view(values, part));
  }
  return turns.count > 0;
}

void Gradient::add(Region region, Tensor values) {
  assert(values.shape() == region.shape() && values.dtype() == dtype_);
  // Under create_graph even an empty piece ties the result to the tape.
  if (values.numel() == 0 && !is_recorded({values})) return;
  if (!region.selection && values.numel() > 0) {
    sum_broadcast_axes(region.layout, values);
    if (try_add_as_dense(region.layout, values) || try_add_in_turns(region.layout, values)) return;
  }
  if (dense_.defined() && pieces_.empty() && !would_round() && try_take_ownership(dense_)) {
    return add_into(dense_, region, values);
  }
  add_piece(std::move(region), std::move(values));
}

void Gradient::add_piece(Region region, Tensor values) {
  const bool may_be_copied =
      !dense_.defined() && !region.selection && values.numel() >= kSmallestCopiedPiece;
  const int64_t tensors = would_round() ? kMostWaitingHalves : may_be_copied ? 1 : 0;
  pending_weight_ += values.numel() + kPieceOverhead;
  pieces_.push_back({std::move(region), std::move(values)});
  if (keeps_pieces_ || (would_round() && pieces_.size() == 1)) return;
  // The slack is for the pieces' overhead.
  const int64_t slack = shape_.numel() / 64;
  if (tensors > 0 && pending_weight_ / tensors - slack <= shape_.numel()) return;
  if (is_worth_flushing(pending_weight_)) flush(compute_dtype(dtype_));
}

void Gradient::add(Gradient other) {
  assert(other.shape_ == shape_ && other.dtype_ == dtype_);
  if (is_zero()) {
    *this = std::move(other);
    return;
  }
  if (other.dense_.defined()) add(std::move(other.dense_));
  for (Piece& piece : other.pieces_) add(std::move(piece.region), std::move(piece.values));
}

bool Gradient::is_worth_flushing(int64_t pending_weight) const {
  return pending_weight >= shape_.numel() / 4;
}

bool Gradient::try_copy_pieces() {
  if (pieces_.empty() || pieces_[0].values.numel() < kSmallestCopiedPiece || is_tracked() ||
      !are_separate_slices(pieces_)) {
    return false;
  }
  const bool covers_all = pending_weight_ - kPieceOverhead * std::ssize(pieces_) == shape_.numel();
  Tensor sum = covers_all ? allocate(shape_, dtype_) : kernels::filled(shape_, 0, dtype_);
  for (const Piece& piece : pieces_) kernels::copy(alias(sum, piece.region.layout), piece.values);
  dense_ = std::move(sum);
  take_pieces();
  return true;
}

bool Gradient::try_add_whole_pieces() {
  const auto is_whole_term = [&](const Piece& piece) {
    return !piece.region.selection && is_whole(piece.region.layout, shape_);
  };
  if (!std::ranges::all_of(pieces_, is_whole_term)) return false;
  if (pieces_.size() == 1) {
    add_to_dense(std::move(take_pieces()[0].values));
    return true;
  }
  PoolVector<Tensor> terms{dense_};
  for (const Piece& piece : pieces_) terms.push_back(piece.values);
  Tensor sum = is_tracked() ? Tensor() : upcalls::try_sum_halves(terms);
  if (!sum.defined()) return false;
  dense_ = std::move(sum);
  take_pieces();
  return true;
}

void Gradient::flush(DType dtype) {
  if (!dense_.defined()) {
    if (try_copy_pieces()) return;
    dense_ = kernels::filled(shape_, 0, dtype);
  } else {
    if (dense_.dtype() != dtype) dense_ = dense_.to(dtype);
    if (!try_take_ownership(dense_)) dense_ = dense_.clone();
  }
  if (pieces_.empty()) return;
  auto next = pieces_.begin();
  try {
    for (; next != pieces_.end(); ++next) add_into(dense_, next->region, next->values);
  } catch (...) {
    pieces_.erase(pieces_.begin(), next);
    throw;
  }
  take_pieces();
}

void Gradient::round_sum() {
  if (!dense_.defined() || !pieces_.empty()) {
    if (would_round() && dense_.defined() && try_add_whole_pieces()) return;
    const bool adds_once = would_round() && (pieces_.size() <= 1 || are_separate_slices(pieces_));
    flush(adds_once ? dtype_ : compute_dtype(dtype_));
  }
  if (is_wide()) dense_ = dense_.to(dtype_);
}

PoolVector<Piece> Gradient::take_pieces() {
  pending_weight_ = 0;
  return std::exchange(pieces_, {});
}

void Gradient::make_independent() {
  if (dense_.defined() || is_worth_flushing(pending_weight_)) {
    dense_ = take_owned();
    return;
  }
  for (Piece& piece : pieces_) {
    if (!try_take_ownership(piece.values)) piece.values = piece.values.clone();
  }
}

bool Gradient::try_reserve_to_append(const Gradient& other) {
  if (other.dense_.defined() || is_worth_flushing(pending_weight_ + other.pending_weight_)) {
    return false;
  }
  // A user who holds the dense term could change it before the pieces are added.
  if (dense_.defined() && !try_take_ownership(dense_)) return false;
  const size_t needed = pieces_.size() + other.pieces_.size();
  if (needed > pieces_.capacity()) pieces_.reserve(2 * needed);
  return true;
}

void Gradient::append(Gradient& other) noexcept {
  pending_weight_ += other.pending_weight_;
  for (Piece& piece : other.pieces_) pieces_.push_back(std::move(piece));
}

}  // namespace tapegrad
