#include "ops/src/common/bands.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ops/src/common/float_arrays.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad::kernels {
namespace {

/// Shorter slices go side by side. No instruction set has more lanes.
constexpr int64_t kShortestRow = 16;
/// The elements in a band whose slices are short enough to leave a choice.
constexpr int64_t kBandElements = 2048;
/// The most in a band of columns, unless one group alone has more.
constexpr int64_t kMostColumnElements = 1 << 19;
/// The longest pieces. Those of a few interleaved rows share a band, so they are shorter.
constexpr int64_t kRowPiece = 4096;
constexpr int64_t kInterleavedPiece = 512;
constexpr int64_t kColumnPiece = 112;

/// An array seen as `Slices`, with its strides in elements. Slices that follow one another by one
/// stride count as `inner` ones.
struct SlicedArray {
  std::byte* data;
  DType dtype;
  int64_t inner;
  int64_t outer_stride;
  int64_t step;
  int64_t inner_stride;
};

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

/// Moves the elements of a band between an array and a buffer, in one direction.
template <class T>
class BandMover {
 public:
  BandMover(const SlicedArray& array, bool gathers)
      : array_(array),
        gathers_(gathers),
        copy_(gathers ? dtype_of<T> : array.dtype, gathers ? array.dtype : dtype_of<T>) {
    const auto moves = BandMoves<T>::best();
    if (array.inner_stride == 1 && compute_dtype(array.dtype) == dtype_of<T>) {
      move_columns_ = gathers ? moves.gather : moves.scatter;
    }
  }

  void operator()(T* buffer, const BandShape& band) const {
    const int64_t width = band.width;
    if (gathers_ && (band.count & (width - 1)) != 0) {
      std::fill_n(buffer + (band.count & -width) * band.length, width * band.length, 0);
    }
    const int64_t size = element_size(array_.dtype);
    int64_t column = band.first % array_.inner;
    int64_t start = band.first / array_.inner * array_.outer_stride + band.start * array_.step;
    for (int64_t at = 0; at < band.count;) {
      T* place = buffer + band.offset(at, 0);
      std::byte* first = array_.data + (start + column * array_.inner_stride) * size;
      const int64_t lane = at & (width - 1);
      int64_t count = std::min(band.count - at, array_.inner - column);
      if (width == 1) {
        copy_slices(place, first, count, band.length, band.length, 1);
      } else if (move_columns_ != nullptr && lane == 0 && count >= width) {
        count &= -width;
        move_columns_(place, first, array_.dtype, count, array_.step, band.length);
      } else {
        count = std::min(count, width - lane);
        copy_slices(place, first, count, band.length, 1, width);
      }
      at += count;
      column += count;
      if (column == array_.inner) {
        column = 0;
        start += array_.outer_stride;
      }
    }
  }

 private:
  /// In the buffer, the slices are `stride` apart and the elements of each `step`.
  void copy_slices(T* buffer, std::byte* array, int64_t count, int64_t length, int64_t stride,
                   int64_t step) const {
    Tile tile{{reinterpret_cast<std::byte*>(buffer), array},
              {step, array_.step},
              {stride, array_.inner_stride},
              length,
              count};
    if (step == 1 && array_.step == 1 && array_.inner_stride == length) {
      tile.columns *= std::exchange(tile.rows, 1);
    }
    if (!gathers_) {
      std::swap(tile.data[0], tile.data[1]);
      std::swap(tile.step[0], tile.step[1]);
      std::swap(tile.row_step[0], tile.row_step[1]);
    }
    // The copy loops want contiguous rows to write to.
    if (tile.step[0] != 1 && tile.rows > 1) {
      std::swap(tile.step, tile.row_step);
      std::swap(tile.columns, tile.rows);
    }
    copy_(tile);
  }

  SlicedArray array_;
  bool gathers_;
  TileCopier copy_;
  typename BandMoves<T>::Move move_columns_ = nullptr;
};

/// One operand of `Bands::run`.
template <class T>
class BandOperand {
 public:
  BandOperand(const Tensor& x, Slices slices, const BandShape& largest, bool is_read) {
    if (!x.defined()) return;
    array_ = sliced_array(x, slices);
    is_packed_ = slices.inner == 1 && array_.step == 1 &&
                 (largest.count == 1 || array_.inner_stride == largest.length);
    if (is_packed_ && array_.dtype == dtype_of<T> && largest.width == 1) return;
    buffer_size_ = largest.count * largest.length;
    mover_.emplace(array_, is_read);
  }

  int64_t buffer_size() const { return buffer_size_; }

  T* place(T* buffer, const BandShape& band) const {
    if (mover_) return buffer;
    return is_packed_ ? reinterpret_cast<T*>(array_.data) + start_of(band) : nullptr;
  }

  void move(T* buffer, const BandShape& band) const {
    if (mover_) (*mover_)(buffer, band);
  }

  /// Unless the next band follows this one in memory, it fetches `idle` over and over.
  Lookahead lookahead(const BandShape& band, const void* idle) const {
    if (!is_packed_) return {reinterpret_cast<uintptr_t>(idle), 0};
    const auto size = static_cast<uintptr_t>(element_size(array_.dtype));
    const auto end = static_cast<uintptr_t>(start_of(band) + band.count * band.length);
    return {reinterpret_cast<uintptr_t>(array_.data) + end * size, size};
  }

 private:
  int64_t start_of(const BandShape& band) const {
    return band.first * array_.inner_stride + band.start;
  }

  SlicedArray array_{};
  /// Whether each band is one run of its elements.
  bool is_packed_ = false;
  int64_t buffer_size_ = 0;
  std::optional<BandMover<T>> mover_;
};

}  // namespace

Bands::Bands(const Tensor& x, Slices slices, DType compute, Cut cut)
    : slices_(slices), x_(with_regular_slices(x, slices)) {
  const int64_t lanes = visit_float(compute, []<class T>() { return BandMoves<T>::best().lanes; });
  const SlicedArray array = sliced_array(x_, slices);
  const bool are_columns = array.inner_stride == 1 && array.inner >= std::max<int64_t>(lanes, 2);
  if (are_columns || slices.length < kShortestRow) width_ = lanes;
  const bool are_interleaved = width_ == 1 && array.inner_stride == 1 && array.inner > 1;
  if (cut == Cut::Pieces) {
    pieces_ = ceil_div(slices.length, are_columns       ? kColumnPiece
                                      : are_interleaved ? kInterleavedPiece
                                                        : kRowPiece);
  }
  int64_t count = pieces_ > 1 ? 1 : kBandElements / slices.length;
  const int64_t most_columns = kMostColumnElements / start_of(1);
  if (are_columns) {
    // Memory is read best in long runs, but a few columns must still be shared among threads.
    const int64_t wanted = slices.count() * pieces_ >= 256 ? 128 : 16;
    count = std::max(count, std::min(wanted, most_columns));
  } else if (are_interleaved && array.inner <= most_columns) {
    count = ceil_div(std::max<int64_t>(count, 1), array.inner) * array.inner;
  }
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
  const BandOperand<T> outs(out, slices_, largest, false);
  const BandOperand<T> xs(x_, slices_, largest, true);
  const BandOperand<T> grads(regular_grad, slices_, largest, true);
  const int64_t blocks = ceil_div(slices_.count(), slices_in_block_);
  const double each = static_cast<double>(slices_in_block_) *
                      (2 + nanoseconds_an_element * static_cast<double>(largest.length));
  // Neighbouring bands are neighbours in memory.
  const bool pieces_first = width_ == 1;
  split_work(blocks * pieces_, each, [&](int64_t item, int64_t last) {
    const Scratch<T> buffers(outs.buffer_size() + xs.buffer_size() + grads.buffer_size() + 1);
    T* x_buffer = buffers.data() + outs.buffer_size();
    T* grad_buffer = x_buffer + xs.buffer_size();
    Band<T> band{largest, nullptr, nullptr, nullptr, {}, {}, {}};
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
        band.x = xs.place(x_buffer, band);
        band.grad = grads.place(grad_buffer, band);
        band.fetch_out = outs.lookahead(band, &band);
        band.fetch_x = xs.lookahead(band, &band);
        band.fetch_grad = grads.lookahead(band, &band);
        xs.move(x_buffer, band);
        grads.move(grad_buffer, band);
        body(band);
        outs.move(buffers.data(), band);
      }
    }
  });
}

template void Bands::run(const Tensor&, const Tensor&, double,
                         FunctionRef<void(const Band<float>&)>) const;
template void Bands::run(const Tensor&, const Tensor&, double,
                         FunctionRef<void(const Band<double>&)>) const;

}  // namespace tapegrad::kernels
