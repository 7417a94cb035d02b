#include "ops/src/convolution/kernels/convolution.h"

#include <algorithm>

#include "ops/src/common/float_arrays.h"
#include "ops/src/convolution/kernels/overlap_add.h"
#include "ops/src/convolution/kernels/patches.h"

namespace tapegrad::kernels {
namespace {

/// The most channels of the result that are summed at once: few if that stages nothing again, and
/// fewer than usual if each has several phases.
int64_t most_summed(const Windows& w, Direction direction, bool staged_whole,
                    const WindowLoops& loops) {
  if (staged_whole) return 32;
  const int64_t usual = loops.cache_bytes() / 2048;
  if (direction == Direction::Transposed) return w.period() == Size2d(1) ? usual : usual / 2;
  return gathers_singly(w) ? kMostAfterGather : usual;
}

/// Channels in blocks of whole strips of the micro-kernel, if there are several blocks.
int64_t channels_per_block(int64_t channels, int64_t blocks) {
  return std::min(channels, ceil_div(channels, blocks * 8) * 8);
}

void fill_with_bias(const Tensor& result, const Tensor& bias) {
  if (!bias.defined()) return fill(result, 0);
  copy(reshaped_alias(
           result, {result.size(0), bias.numel(), result.numel() / result.size(0) / bias.numel()}),
       reshaped_alias(bias, {bias.numel(), 1}));
}

/// A convolution in either direction. An item of work is a block of a group's result channels, in
/// one tile.
class Convolver {
 public:
  Convolver(const Convolution& c, Direction direction, DType dtype)
      : c_(c),
        forward_(direction == Direction::Forward),
        loops_(WindowLoops::of(dtype)),
        copies_weights_(!forward_ || dtype != loops_.compute ||
                        c.in_channels * c.taps * element_size(dtype) % 4096 == 0),
        sources_(forward_ ? c.in_channels : c.out_channels),
        results_(forward_ ? c.out_channels : c.in_channels),
        phases_(forward_ ? 1 : area(c.windows.period())),
        staged_(even_part(sources_, kStagedTerms / ceil_div(c.taps, phases_))),
        summed_(channels_per_block(
            results_,
            ceil_div(results_, most_summed(c.windows, direction, staged_ == sources_, loops_)))),
        sweep_(c.windows, direction, c.batch, {staged_, summed_ * phases_, (summed_ + 2) * c.taps},
               loops_) {
    // A few items must divide evenly among the threads.
    const int64_t threads = available_threads();
    for (int64_t count = blocks() + 1; items() < 8 * threads && items() % threads != 0 &&
                                       summed_ >= 32 && nanoseconds() >= kSerialNanoseconds;
         ++count) {
      summed_ = channels_per_block(results_, count);
    }
  }

  void run(const Tensor& result, const Tensor& source, const Tensor& weight,
           const Tensor& bias) const {
    if (!sweep_.down.covers_result() || !sweep_.across.covers_result())
      fill_with_bias(result, bias);
    const Operands at{Cursor::to(result), Cursor::to(source), Cursor::to(weight),
                      bias.defined() ? Cursor::to(bias) : Cursor()};
    split_work(items(), nanoseconds(),
               [&](int64_t first, int64_t last) { run_items(at, first, last); });
  }

 private:
  struct Operands {
    Cursor result;
    Cursor source;
    Cursor weight;
    Cursor bias;
  };

  /// One thread's working space.
  struct Space {
    Stage stage;
    /// A block of the weights, which keeps their order: a row for each output channel.
    PaddedRows weights;
    PaddedRows sums;
    PoolVector<int64_t> row_offsets = {};
    /// Phase after phase, and in each, channel after channel.
    PoolVector<FactorOffsets> terms = {};
    PoolVector<int64_t> taps_in_phase = {};
  };

  int64_t blocks() const { return ceil_div(results_, summed_); }
  int64_t items() const { return sweep_.tiles() * c_.groups * blocks(); }
  /// Whether the filters are one plane deep, and each row of taps reads the next staged row.
  bool slides() const {
    return sources_ == 1 && summed_ <= 2 && c_.windows.stride == Size2d(1) &&
           c_.windows.dilation.height == 1 && sweep_.down.halo >= 2;
  }
  double nanoseconds() const {
    return 50 + loops_.term_nanoseconds() * static_cast<double>(sweep_.most_positions()) *
                    static_cast<double>((summed_ + 2) * (sources_ * c_.taps + 4));
  }

  void run_items(const Operands& at, int64_t first, int64_t last) const {
    Space space{
        {sweep_, loops_, staged_, c_.groups * sources_, c_.groups * results_},
        {forward_ ? summed_ : staged_, (forward_ ? staged_ : summed_) * c_.taps, loops_.compute},
        {phases_ * summed_, sweep_.most_positions(), loops_.compute}};
    const int64_t filter_step = copies_weights_ ? space.weights.step() : c_.in_channels * c_.taps;
    space.row_offsets.resize(static_cast<size_t>(summed_));
    for (int64_t row = 0; row < summed_; ++row) {
      space.row_offsets[row] = row * (forward_ ? filter_step : c_.taps);
    }
    const int64_t per_group = blocks();
    int64_t block = first % per_group;
    int64_t group = first / per_group % c_.groups;
    int64_t tile = first / per_group / c_.groups;
    for (int64_t item = first; item < last; ++item) {
      if (space.stage.move_to(tile)) list_terms(space);
      sum_block(at, space, group, block * summed_,
                staged_ == sources_ && block > 0 && item > first);
      if (++block == per_group) block = 0, ++group;
      if (group == c_.groups) group = 0, ++tile;
    }
  }

  void list_terms(Space& space) const {
    const auto& taps = space.stage.taps();
    space.taps_in_phase.assign(static_cast<size_t>(phases_), 0);
    for (const Stage::Tap& tap : taps) ++space.taps_in_phase[tap.phase];
    PoolVector<int64_t> next(static_cast<size_t>(phases_), 0);
    for (int64_t phase = 1; phase < phases_; ++phase) {
      next[phase] = next[phase - 1] + staged_ * space.taps_in_phase[phase - 1];
    }
    space.terms.resize(static_cast<size_t>(staged_ * c_.taps));
    const int64_t weight_step = forward_ ? c_.taps : space.weights.step();
    for (int64_t channel = 0; channel < staged_; ++channel) {
      for (int64_t tap = 0; tap < c_.taps; ++tap) {
        space.terms[next[taps[tap].phase]++] = {
            channel * weight_step + tap, channel * space.stage.planes().step() + taps[tap].offset};
      }
    }
  }

  void sum_block(const Operands& at, const Space& space, int64_t group, int64_t first,
                 bool is_staged) const {
    const int64_t rows = std::min(summed_, results_ - first);
    const int64_t filter = c_.in_channels * c_.taps;
    for (int64_t channel = 0; channel < sources_; channel += staged_) {
      const int64_t count = std::min(staged_, sources_ - channel);
      if (!is_staged)
        space.stage.load(at.source + (group * sources_ + channel) * sweep_.source_plane(), count);
      const int64_t out = group * c_.out_channels + (forward_ ? first : channel);
      const Cursor weights = at.weight + (out * filter + (forward_ ? channel : first) * c_.taps);
      if (copies_weights_) {
        loops_.load(space.weights.row(0), weights,
                    {{(forward_ ? count : rows) * c_.taps},
                     {forward_ ? rows : count, space.weights.step(), filter}},
                    {});
      }
      const FactorOffsets* terms = space.terms.data();
      for (int64_t phase = 0; phase < phases_; ++phase) {
        const IndirectProduct product{.rows = rows,
                                      .columns = space.stage.positions(),
                                      .depth = count * space.taps_in_phase[phase],
                                      .a = copies_weights_ ? space.weights.row(0) : weights,
                                      .b = space.stage.planes().row(0),
                                      .row_offsets = space.row_offsets.data(),
                                      .terms = terms,
                                      .out = space.sums.row(phase * rows),
                                      .out_step = space.sums.step(),
                                      .accumulate = channel > 0,
                                      .bias = at.bias + (group * results_ + first)};
        if (!slides() || !loops_.try_sliding(
                             product, {c_.windows.kernel.width, space.stage.tile().rows.count})) {
          loops_.multiply(product);
        }
        terms += staged_ * space.taps_in_phase[phase];
      }
    }
    space.stage.store(at.result + (group * results_ + first) * sweep_.result_plane(), space.sums,
                      rows);
  }

  const Convolution& c_;
  bool forward_;
  WindowLoops loops_;
  /// Otherwise they are read where they lie. Rows that are whole pages apart would evict one
  /// another.
  bool copies_weights_;
  /// Channels in a group, and in a block.
  int64_t sources_;
  int64_t results_;
  int64_t phases_;
  int64_t staged_;
  int64_t summed_;
  Sweep sweep_;
};

/// A transposed sweep leaves its micro-kernel short of rows if there are few result channels, and
/// multiplies mostly padding if the source is small beside the window. With enough source channels
/// to repay a pass over the products, those are then made first, and added up afterwards.
bool multiplies_first(const Convolution& c) {
  if (c.out_channels < 64 || c.taps == 1) return false;
  const int64_t phases = area(c.windows.period());
  if (c.in_channels <= 2 && phases > 2) return c.in_channels * c.taps <= 4 * c.out_channels;
  return area(c.windows.input) >= 3 * phases * area(c.windows.output()) &&
         area(c.windows.output()) <= c.taps;
}

void multiply_then_add(const Convolution& c, const Tensor& out, const Tensor& x,
                       const Tensor& weight, const Tensor& bias) {
  const DType dtype = compute_dtype(x.dtype());
  const int64_t windows = area(c.windows.output());
  const int64_t sources = x.size(1);
  const int64_t taps = out.size(1) * c.taps;
  const auto shaped = [&](const Tensor& factor, const Shape& shape) {
    return reshaped_alias(as_contiguous(factor, dtype), shape);
  };
  // A lone window leaves the vectors empty, so the weights take the image's part.
  const Tensor products =
      windows == 1 && c.groups == 1
          ? convolve(Direction::Forward, {1, c.batch, taps}, shaped(weight, {1, sources, taps}),
                     shaped(x, {c.batch, sources, 1}), {}, {})
          : convolve(Direction::Transposed, {c.batch, taps, windows},
                     shaped(x, {c.batch, sources, windows}),
                     shaped(weight, {sources, c.in_channels * c.taps, 1}), {},
                     {.groups = c.groups});
  const Tensor sums = out.dtype() == dtype ? out : allocate(out.shape(), dtype);
  overlap_add(sums, products, bias, c.windows);
  if (out.dtype() != dtype) copy(out, sums);
}

}  // namespace

Windows windows_of(const Shape& x, const Shape& weight, const Conv2dOptions& options) {
  const int64_t axes = weight.ndim() - 2;
  Windows w{plane_of(x, axes), plane_of(weight, axes), options.stride,
            options.padding,   options.dilation,       axes};
  if (options.same_padding) {
    for (const auto axis : {&Size2d::height, &Size2d::width}) {
      const int64_t lost = (w.kernel.*axis - 1) * w.dilation.*axis;
      w.padding.*axis = lost / 2;
      w.overhang.*axis = lost % 2;
    }
  }
  return w;
}

Tensor convolve(Direction direction, const Shape& shape, const Tensor& x, const Tensor& weight,
                const Tensor& bias, const Conv2dOptions& options) {
  Tensor out = allocate(shape, x.dtype());
  if (out.numel() == 0) return out;
  const Tensor starts = bias.defined() ? as_contiguous(bias, compute_dtype(x.dtype())) : bias;
  if (x.numel() == 0) {
    fill_with_bias(out, starts);
    return out;
  }
  const Convolution c(direction == Direction::Forward ? x.shape() : shape, weight.shape(), options);
  if (suits_patches(c, x.dtype()) && direction == Direction::Forward) {
    convolve_patches(c, out, as_contiguous(x), as_contiguous(weight), starts);
  } else if (suits_patches(c, x.dtype())) {
    const Tensor sums = allocate(shape, DType::Float32);
    fill_with_bias(sums, starts);
    add_transposed_patches(c, sums, as_contiguous(x), as_contiguous(weight));
    copy(out, sums);
  } else if (direction == Direction::Transposed && multiplies_first(c)) {
    multiply_then_add(c, out, x, weight, starts);
  } else {
    Convolver(c, direction, x.dtype()).run(out, as_contiguous(x), as_contiguous(weight), starts);
  }
  return out;
}

}  // namespace tapegrad::kernels
