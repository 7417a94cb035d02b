#include "ops/src/common/bands.h"

#include <algorithm>
#include <optional>

#include "ops/src/common/float_arrays.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad::kernels {
namespace {

/// Shorter slices go side by side. No instruction set has more lanes.
constexpr int64_t kShortestRow = 16;
/// The elements in a band whose slices are short enough to leave a choice.
constexpr int64_t kBandElements = 2048;
constexpr int64_t kRowPiece = 4096;
constexpr int64_t kColumnPiece = 112;

std::optional<Layout> layout_as_slices(const Tensor& x, Slices slices) {
  return reshaped(layout_of(x), {slices.outer, slices.length, slices.inner});
}

/// x, or a copy if three strides cannot describe its slices.
Tensor with_regular_slices(const Tensor& x, Slices slices) {
  return !x.defined() || x.is_contiguous() || layout_as_slices(x, slices) ? x : copy_of(x);
}

SlicedArray sliced_array(const Tensor& x, Slices slices) {
  SlicedArray array{bytes_of(x),  x.dtype(), slices.inner, slices.length * slices.inner,
                    slices.inner, 1};
  if (const auto layout = x.is_contiguous() ? std::nullopt : layout_as_slices(x, slices)) {
    array.outer_stride = layout->strides[0];
    array.step = layout->strides[1];
    array.inner_stride = layout->strides[2];
  }
  if (slices.inner == 1) {
    array.inner = slices.outer;
    array.inner_stride = array.outer_stride;
  }
  return array;
}

/// One operand of `Bands::run`.
template <class T>
class BandOperand {
 public:
  BandOperand(const Tensor& x, Slices slices, const BandShape& largest) : is_defined_(x.defined()) {
    if (!is_defined_) return;
    array_ = sliced_array(x, slices);
    const bool is_in_place = array_.dtype == dtype_of<T> && largest.width == 1 &&
                             slices.inner == 1 && array_.step == 1 &&
                             (largest.count == 1 || array_.inner_stride == largest.length);
    if (!is_in_place) buffer_size_ = largest.count * largest.length;
  }

  int64_t buffer_size() const { return buffer_size_; }

  T* place(T* buffer, const BandShape& band) const {
    if (!is_defined_) return nullptr;
    if (buffer_size_ > 0) return buffer;
    return reinterpret_cast<T*>(array_.data) + band.first * array_.inner_stride + band.start;
  }

  const T* read(T* buffer, const BandShape& band, const BandMoves<T>& moves) const {
    if (buffer_size_ > 0) moves.gather(buffer, array_, band);
    return place(buffer, band);
  }

  void write(T* buffer, const BandShape& band, const BandMoves<T>& moves) const {
    if (buffer_size_ > 0) moves.scatter(buffer, array_, band);
  }

 private:
  bool is_defined_;
  SlicedArray array_{};
  int64_t buffer_size_ = 0;
};

}  // namespace

Bands::Bands(const Tensor& x, Slices slices, DType compute, Cut cut)
    : slices_(slices), x_(with_regular_slices(x, slices)) {
  const int64_t lanes = visit_float(compute, []<class T>() { return BandMoves<T>::best().lanes; });
  const SlicedArray array = sliced_array(x_, slices);
  const bool are_columns = array.inner_stride == 1 && array.inner >= std::max<int64_t>(lanes, 2);
  if (are_columns || slices.length < kShortestRow) width_ = lanes;
  if (cut == Cut::Pieces) pieces_ = ceil_div(slices.length, are_columns ? kColumnPiece : kRowPiece);
  int64_t count = pieces_ > 1 ? 1 : kBandElements / slices.length;
  // Memory is read best in long runs, but a few columns must still be shared among threads.
  if (are_columns) count = std::max<int64_t>(count, slices.count() * pieces_ >= 256 ? 128 : 16);
  count = std::clamp<int64_t>(count, 1, std::min(BandShape::kMostSlices, slices.count()));
  slices_in_block_ = slices_in_band_ = (count + width_ - 1) & -width_;
}

int64_t Bands::start_of(int64_t piece) const {
  if (pieces_ == 1) return piece * slices_.length;
  return piece * (slices_.length / pieces_) + std::min(piece, slices_.length % pieces_);
}

int64_t Bands::keep_together(int64_t slices) {
  return slices_in_block_ = ceil_div(slices, slices_in_band_) * slices_in_band_;
}

template <class T>
void Bands::run(const Tensor& out, const Tensor& grad, double nanoseconds_an_element,
                FunctionRef<void(const Band<T>&)> body) const {
  const Tensor regular_grad = with_regular_slices(grad, slices_);
  const BandShape largest{0, slices_in_band_, 0, 0, start_of(1), width_};
  const BandOperand<T> outs(out, slices_, largest);
  const BandOperand<T> xs(x_, slices_, largest);
  const BandOperand<T> grads(regular_grad, slices_, largest);
  const auto moves = BandMoves<T>::best();
  const int64_t blocks = ceil_div(slices_.count(), slices_in_block_);
  const double each = static_cast<double>(slices_in_block_) *
                      (2 + nanoseconds_an_element * static_cast<double>(largest.length));
  // Neighbouring bands are neighbours in memory.
  const bool pieces_first = width_ == 1;
  split_work(blocks * pieces_, each, [&](int64_t item, int64_t last) {
    const Scratch<T> buffers(outs.buffer_size() + xs.buffer_size() + grads.buffer_size() + 1);
    T* x_buffer = buffers.data() + outs.buffer_size();
    T* grad_buffer = x_buffer + xs.buffer_size();
    Band<T> band{largest, nullptr, nullptr, nullptr};
    for (; item < last; ++item) {
      int64_t block = item;
      if (pieces_ > 1) {
        block = pieces_first ? item / pieces_ : item % blocks;
        band.piece = pieces_first ? item % pieces_ : item / blocks;
        band.start = start_of(band.piece);
        band.length = start_of(band.piece + 1) - band.start;
      }
      const int64_t end = std::min(slices_.count(), (block + 1) * slices_in_block_);
      for (band.first = block * slices_in_block_; band.first < end; band.first += band.count) {
        band.count = std::min(slices_in_band_, end - band.first);
        band.out = outs.place(buffers.data(), band);
        band.x = xs.read(x_buffer, band, moves);
        band.grad = grads.read(grad_buffer, band, moves);
        body(band);
        outs.write(buffers.data(), band, moves);
      }
    }
  });
}

template void Bands::run(const Tensor&, const Tensor&, double,
                         FunctionRef<void(const Band<float>&)>) const;
template void Bands::run(const Tensor&, const Tensor&, double,
                         FunctionRef<void(const Band<double>&)>) const;

}  // namespace tapegrad::kernels
