#include "ops/src/convolution/kernels/pooling.h"

#include <algorithm>
#include <cstring>

#include "ops/src/common/float_arrays.h"
#include "ops/src/convolution/kernels/pool_loops.h"
#include "ops/src/convolution/kernels/signal_pooling.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// A block's source and result take about this much of the first-level cache.
constexpr int64_t kPoolBlockBytes = 24 * 1024;

using PoolSpans = PoolVector<PoolSpan>;

PoolSpans window_spans(const Windows& w, int64_t Size2d::*axis, bool count_padding) {
  PoolSpans spans(static_cast<size_t>(w.output().*axis));
  for (int64_t i = 0; i < std::ssize(spans); ++i) spans[i] = window_span(w, axis, i, count_padding);
  return spans;
}

PoolSpans averaged_spans(const AvgPool& pool, int64_t Size2d::*axis) {
  if (!pool.adaptive) return window_spans(pool.windows, axis, pool.count_padding);
  PoolSpans spans(static_cast<size_t>((*pool.adaptive).*axis));
  for (int64_t i = 0; i < std::ssize(spans); ++i) {
    const auto [first, last] = adaptive_window(i, std::ssize(spans), pool.windows.input.*axis);
    spans[i] = {first, last, static_cast<double>(last - first)};
  }
  return spans;
}

/// The windows in which each of `pixels` pixels lies.
PoolSpans covering_spans(const PoolSpans& windows, int64_t pixels) {
  PoolSpans spans(static_cast<size_t>(pixels));
  PoolSpan span{0, 0, 1};
  for (int64_t i = 0; i < pixels; ++i) {
    while (span.last < std::ssize(windows) && windows[span.last].first <= i) ++span.last;
    while (span.first < span.last && windows[span.first].last <= i) ++span.first;
    spans[i] = span;
  }
  return spans;
}

/// Each window alone, with its divisor.
PoolSpans single_spans(PoolSpans windows) {
  for (int64_t i = 0; i < std::ssize(windows); ++i) windows[i] = {i, i + 1, windows[i].divisor};
  return windows;
}

struct PoolPlan {
  Pooling pooling;
  /// The dtype of the blocks. A complex number takes two lanes.
  DType dtype;
  PoolSpans rows;
  PoolSpans columns;
  /// If there are any, the source is first divided by their divisors.
  PoolSpans divided_rows = {};
  PoolSpans divided_columns = {};
  Size2d dilation = 1;

  /// No row from this one on reads the source further up. Dilated windows start out of order.
  int64_t top(int64_t row) const {
    return std::max<int64_t>(rows[row].first - dilation.height + 1, 0);
  }
};

/// Where the planes of a tensor lie: in `images` sets of `planes` each.
struct PoolPlanes {
  int64_t images;
  int64_t planes;
  int64_t image_step;
  int64_t plane_step;
  int64_t pixel_step;
};

bool is_channels_last(const Tensor& x) {
  const Strides& strides = x.strides();
  return !x.is_contiguous() && strides[-3] == 1 && strides[-2] == x.size(-1) * strides[-1];
}

/// x is contiguous, or has its channels last.
PoolPlanes planes_in(const Tensor& x) {
  const int64_t pixels = area(plane_of(x.shape(), 2));
  if (x.is_contiguous()) return {1, x.numel() / pixels, 0, pixels, 1};
  return {x.ndim() == 4 ? x.size(0) : 1, x.size(-3), x.strides()[0], 1, x.strides()[-1]};
}

/// Room for a block, which starts out as zeros.
class PoolBuffer {
 public:
  explicit PoolBuffer(int64_t bytes) : space_(bytes + kPoolOverrunBytes) {
    std::memset(data(), 0, static_cast<size_t>(bytes + kPoolOverrunBytes));
  }
  std::byte* data() const { return space_.data(); }

 private:
  Scratch<std::byte> space_;
};

/// An item of work is a band of rows in a few planes of one image.
class Pooler {
 public:
  Pooler(const PoolPlan& plan, const Tensor& source, const MaxPooled& out)
      : plan_(plan),
        source_(source),
        out_(out),
        from_(planes_in(source)),
        width_(source.size(-1)),
        rows_(std::ssize(plan.rows)),
        columns_(std::ssize(plan.columns)),
        // Whole cache lines, and several of them if they are read where they lie.
        planes_(std::min<int64_t>(from_.planes, source.is_contiguous() ? 16 : 64)),
        pixel_bytes_(planes_ * element_size(plan.dtype)) {
    const int64_t height = source.size(-2);
    const int64_t row_bytes = (ceil_div(height * width_, rows_) + columns_) * pixel_bytes_;
    // A band must be long enough to repay the rows that the next one reads again.
    const int64_t middle = rows_ / 2;
    const int64_t overlap = middle > 0 ? plan.rows[middle - 1].last - plan.rows[middle].first : 0;
    band_ = std::clamp<int64_t>(
        std::max(kPoolBlockBytes / row_bytes, 4 * overlap * ceil_div(rows_, height)), 1, rows_);
    for (int64_t row = 0; row < rows_; row += band_) {
      const int64_t last = std::min(row + band_, rows_) - 1;
      source_rows_ = std::max(source_rows_, plan.rows[last].last - plan.top(row));
    }
  }

  void run() const {
    const auto elements = static_cast<double>(planes_ * (source_rows_ * width_ + band_ * columns_));
    split_work(from_.images * ceil_div(from_.planes, planes_) * ceil_div(rows_, band_),
               0.25 * elements, [&](int64_t first, int64_t last) { run_items(first, last); });
  }

 private:
  void run_items(int64_t first, int64_t last) const {
    const bool divides = !plan_.divided_rows.empty();
    const bool finds = out_.positions.defined();
    const PoolBuffer source(source_rows_ * width_ * pixel_bytes_);
    const PoolBuffer divided(divides ? source_rows_ * width_ * pixel_bytes_ : 0);
    const PoolBuffer result(band_ * columns_ * pixel_bytes_);
    const PoolBuffer positions(finds ? band_ * columns_ * pixel_bytes_ : 0);
    const DType part = real_dtype(plan_.dtype);
    const int64_t bands = ceil_div(rows_, band_);
    const int64_t sets = ceil_div(from_.planes, planes_);
    for (int64_t item = first; item < last; ++item) {
      const int64_t image = item / bands / sets;
      const int64_t plane = item / bands % sets * planes_;
      const int64_t planes = std::min(planes_, from_.planes - plane);
      const int64_t lanes = is_complex(plan_.dtype) ? 2 * planes : planes;
      const int64_t row = item % bands * band_;
      const auto rows = std::span(plan_.rows).subspan(row, std::min(band_, rows_ - row));
      const int64_t top = plan_.top(row);
      const int64_t height = rows.back().last - top;
      PoolBlock block{.result = result.data(),
                      .positions = finds ? positions.data() : nullptr,
                      .source = source.data(),
                      .top = top,
                      .width = width_,
                      .source_step = lanes,
                      .lanes = lanes,
                      .rows = rows,
                      .columns = plan_.columns,
                      .dilation = plan_.dilation};
      if (height > 0) {
        load(block, source,
             image * from_.image_step + plane * from_.plane_step + top * width_ * from_.pixel_step,
             planes, height * width_);
      }
      if (divides) {
        PoolBlock shares = block;
        shares.result = divided.data();
        shares.rows = std::span(plan_.divided_rows).subspan(top, height);
        shares.columns = plan_.divided_columns;
        pool_loop_for(Pooling::Mean, part)(shares);
        block.source = divided.data();
        block.source_step = lanes;
      }
      pool_loop_for(plan_.pooling, part)(block);
      const int64_t at = ((image * from_.planes + plane) * rows_ + row) * columns_;
      const int64_t pixels = std::ssize(rows) * columns_;
      store(out_.values, at, result, plan_.dtype, planes, pixels);
      if (finds) store(out_.positions, at, positions, out_.positions.dtype(), planes, pixels);
    }
  }

  /// Points the block at its source, which is copied unless it is made of whole vectors already.
  void load(PoolBlock& block, const PoolBuffer& to, int64_t at, int64_t planes,
            int64_t pixels) const {
    std::byte* const from = bytes_of(source_) + at * element_size(source_.dtype());
    if (from_.plane_step == 1 && source_.dtype() == plan_.dtype &&
        planes * element_size(plan_.dtype) % kPoolOverrunBytes == 0) {
      block.source = from;
      block.source_step = from_.pixel_step * (block.lanes / planes);
      return;
    }
    TileCopier(plan_.dtype, source_.dtype())(
        planes == 1 ? Tile{{to.data(), from}, {1, from_.pixel_step}, {}, pixels, 1}
                    : Tile{{to.data(), from},
                           {1, from_.plane_step},
                           {planes, from_.pixel_step},
                           planes,
                           pixels});
  }

  void store(const Tensor& to, int64_t at, const PoolBuffer& from, DType dtype, int64_t planes,
             int64_t pixels) const {
    std::byte* const start = bytes_of(to) + at * element_size(to.dtype());
    TileCopier(to.dtype(), dtype)(
        rows_ * columns_ == 1
            ? Tile{{start, from.data()}, {1, 1}, {}, planes, 1}
            : Tile{{start, from.data()}, {1, planes}, {rows_ * columns_, 1}, pixels, planes});
  }

  const PoolPlan& plan_;
  const Tensor& source_;
  const MaxPooled& out_;
  PoolPlanes from_;
  int64_t width_;
  /// The size of a plane of the result.
  int64_t rows_;
  int64_t columns_;
  /// The most planes in a block, and their bytes for each pixel.
  int64_t planes_;
  int64_t pixel_bytes_;
  /// The most rows in a block, of the result and of the source.
  int64_t band_ = 0;
  int64_t source_rows_ = 0;
};

void run_pooling(PoolPlan plan, Tensor source, int64_t axes, const MaxPooled& out) {
  if (axes == 1) {
    // A signal becomes a column, which can be cut into bands.
    Layout column = layout_of(source);
    column.shape.push_back(1);
    column.strides.push_back(column.strides[-1]);
    source = alias(source, column);
    std::swap(plan.rows, plan.columns);
    std::swap(plan.divided_rows, plan.divided_columns);
    std::swap(plan.dilation.height, plan.dilation.width);
  }
  Pooler(plan, is_channels_last(source) ? source : as_contiguous(source), out).run();
}

/// Whether x is real signals, too few to be worth a lane each.
bool has_few_signals(const Tensor& x, const Windows& w) {
  return w.axes == 1 && is_floating(x.dtype()) && x.numel() / x.size(-1) < 4;
}

/// Runs `pool(result, source)` on contiguous tensors of `dtype`.
template <class Pool>
void pool_in_dtype(DType dtype, const Tensor& out, const Tensor& x, Pool pool) {
  const Tensor wide = out.dtype() == dtype ? out : allocate(out.shape(), dtype);
  pool(wide, as_contiguous(x, dtype));
  if (out.dtype() != dtype) copy(out, wide);
}

DType comparing_dtype(DType dtype, const Windows& windows) {
  if (!is_floating(dtype)) return DType::Int64;
  return area(windows.input) > INT32_MAX ? DType::Float64 : compute_dtype(dtype);
}

}  // namespace

Tensor average_pool(const Tensor& x, const AvgPool& pool) {
  const Windows& w = pool.windows;
  Tensor out =
      allocate(with_plane(x.shape(), pool.adaptive.value_or(w.output()), w.axes), x.dtype());
  if (out.numel() == 0) return out;
  if (has_few_signals(x, w)) {
    pool_in_dtype(compute_dtype(x.dtype()), out, x,
                  [&](const Tensor& to, const Tensor& from) { average_signals(to, from, pool); });
    return out;
  }
  run_pooling({Pooling::Mean, compute_dtype(x.dtype()), averaged_spans(pool, &Size2d::height),
               averaged_spans(pool, &Size2d::width)},
              x, w.axes, {out, {}});
  return out;
}

Tensor average_pool_transposed(const Tensor& grad, const AvgPool& pool) {
  const Windows& w = pool.windows;
  const Shape shape = with_plane(grad.shape(), w.input, w.axes);
  if (grad.numel() == 0) return filled(shape, 0, grad.dtype());
  Tensor out = allocate(shape, grad.dtype());
  if (has_few_signals(grad, w)) {
    pool_in_dtype(
        compute_dtype(grad.dtype()), out, grad,
        [&](const Tensor& to, const Tensor& from) { average_signals_transposed(to, from, pool); });
    return out;
  }
  const PoolSpans rows = averaged_spans(pool, &Size2d::height);
  const PoolSpans columns = averaged_spans(pool, &Size2d::width);
  run_pooling({Pooling::Sum, compute_dtype(grad.dtype()), covering_spans(rows, w.input.height),
               covering_spans(columns, w.input.width), single_spans(rows), single_spans(columns)},
              grad, w.axes, {out, {}});
  return out;
}

MaxPooled max_pool(const Tensor& x, const Windows& windows, bool with_positions) {
  const Shape shape = with_plane(x.shape(), windows.output(), windows.axes);
  const DType dtype = comparing_dtype(x.dtype(), windows);
  const DType index_dtype = dtype == DType::Float32 ? DType::Int32 : DType::Int64;
  MaxPooled out{allocate(shape, x.dtype()),
                with_positions ? allocate(shape, index_dtype) : Tensor()};
  if (x.numel() == 0) return out;
  const bool is_long =
      windows.axes == 1 && is_floating(dtype) && x.is_contiguous() && shape[-1] >= 96;
  if (is_long || has_few_signals(x, windows)) {
    pool_in_dtype(dtype, out.values, x, [&](const Tensor& to, const Tensor& from) {
      max_pool_signals({to, out.positions}, from, windows);
    });
    return out;
  }
  run_pooling({.pooling = Pooling::Largest,
               .dtype = dtype,
               .rows = window_spans(windows, &Size2d::height, false),
               .columns = window_spans(windows, &Size2d::width, false),
               .dilation = windows.dilation},
              x, windows.axes, out);
  return out;
}

}  // namespace tapegrad::kernels
