#include "autograd/src/gradients/gradient.h"
#include "autograd/src/upcalls.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Writes the rows that a region is made of, in order. False if it holds part of a row.
bool try_list_rows(const Region& region, int64_t row_length, int64_t*& rows) {
  bool whole_rows = true;
  offsets_in(region.layout, region.selection.get())
      .for_each_run([&](int64_t first, int64_t count, int64_t step) {
        whole_rows = whole_rows && first % row_length == 0 && count % row_length == 0 &&
                     (step == 1 || row_length == 1);
        for (int64_t i = 0; whole_rows && i < count; i += row_length) {
          *rows++ = (first + i * step) / row_length;
        }
      });
  return whole_rows;
}

}  // namespace

std::optional<Piece> Gradient::as_one_piece() const {
  // Merging single elements costs about this many times what adding a dense one does.
  constexpr int64_t kMergeCost = 32;
  int64_t axes = 1;
  std::optional<RowGrad> slices = as_slices(axes);
  if (!slices && pending_weight_ < shape_.numel() / kMergeCost) {
    axes = shape_.ndim();
    slices = as_slices(axes);
  }
  if (!slices) return std::nullopt;
  Ref<Selection> selection = Selection::of_slices(shape_, 0, axes, slices->rows);
  selection->distinct = true;
  return Piece{{contiguous_layout(shape_), std::move(selection)}, slices->values};
}

std::optional<RowGrad> Gradient::as_slices(int64_t axes) const {
  if (dense_.defined() || shape_.empty() || shape_.numel() == 0) return std::nullopt;
  const Shape row_shape = subshape(shape_, axes, shape_.ndim());
  const int64_t row_length = row_shape.numel();
  int64_t count = 0;
  for (const Piece& piece : pieces_) count += piece.values.numel() / row_length;

  const Tensor listed = allocate({count}, DType::Int64);
  auto* next = elements<int64_t>(listed);
  for (const Piece& piece : pieces_) {
    if (!try_list_rows(piece.region, row_length, next)) return std::nullopt;
  }

  const Distinct rows = find_distinct(listed);
  const bool rounds_once = pieces_.size() == 1 || rows.values.numel() == count;
  const DType sum_dtype = rounds_once ? dtype_ : compute_dtype(dtype_);
  const Tensor sums = kernels::filled(rows.values.shape() + row_shape, 0, sum_dtype);
  int64_t first = 0;
  for (const Piece& piece : pieces_) {
    const int64_t length = piece.values.numel() / row_length;
    const Ref<Selection> slots = Selection::of_slices(
        sums.shape(), 0, 1, alias(rows.slots, narrowed(layout_of(rows.slots), 0, first, length)));
    slots->distinct = slots->distinct || rows.values.numel() == count;
    const Tensor values =
        piece.values.is_contiguous() ? piece.values : kernels::copy_of(piece.values);
    upcalls::add_raw(sums, slots->offsets_in(layout_of(sums)),
                     alias(values, reshaped(layout_of(values), slots->shape).value()));
    first += length;
  }
  return RowGrad{rows.values, sum_dtype == dtype_ ? sums : kernels::copy_of(sums, dtype_)};
}

}  // namespace tapegrad
