// The weights' gradient stages x as the forward sweep does, and sums over the positions instead of
// the taps. The tiles are cut into parts, by the shapes alone, each with its own sums.
#include "grad_ops/src/convolution/kernels/convolution_grad.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/src/common/float_arrays.h"
#include "ops/src/convolution/kernels/convolution.h"
#include "ops/src/convolution/kernels/patches.h"
#include "ops/src/convolution/kernels/sweep.h"
#include "ops/src/convolution/kernels/window_loops.h"
#include "ops/src/linalg/kernels/gemm.h"
#include "ops/src/reductions/kernels/reduce.h"

namespace tapegrad::kernels {
namespace {

/// There are about this many items of work, if each then has enough positions to repay its sums.
constexpr int64_t kWeightItems = 16;
constexpr int64_t kPositionsPerPart = 768;

/// The most weights whose sums one item keeps.
int64_t most_weights(const WindowLoops& loops) { return loops.cache_bytes() / 7; }

/// The most output channels in an item: more where a staged element serves few taps.
int64_t most_outs(const Convolution& c) {
  if (gathers_singly(c.windows)) return kMostAfterGather;
  return c.taps >= 4 ? 64 : 128;
}

int64_t count_parts(const Convolution& c, const Sweep& sweep, int64_t items_in_part) {
  const int64_t most = std::min({kWeightItems / items_in_part, sweep.tiles(),
                                 c.batch * area(c.windows.output()) / kPositionsPerPart});
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(most, 1))));
}

double part_nanoseconds(const Convolution& c, int64_t parts, int64_t weights,
                        const WindowLoops& loops) {
  const double positions =
      static_cast<double>(c.batch * area(c.windows.output())) / static_cast<double>(parts);
  return (positions + 32) * static_cast<double>(weights) * loops.term_nanoseconds();
}

/// Where each tap of each staged plane starts.
void list_tap_offsets(PoolVector<int64_t>& offsets, const Stage& stage, int64_t planes) {
  offsets.clear();
  offsets.reserve(static_cast<size_t>(planes) * stage.taps().size());
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (const Stage::Tap& tap : stage.taps()) {
      offsets.push_back(plane * stage.planes().step() + tap.offset);
    }
  }
}

/// Writes the transpose of `rows` rows of `from`, from column `first` on.
void transpose_rows(const PaddedRows& to, const PaddedRows& from, int64_t rows, int64_t first,
                    int64_t columns, DType dtype) {
  visit_float(dtype, [&]<class T>() {
    GemmKernels<T>::best().copy_matrix(to.row(0).as<T>(), to.step(),
                                       Matrix<T>{from.row(0).as<T>() + first, 1, from.step()},
                                       columns, rows);
  });
}

/// For many output channels, which fill the vectors. An item is a block of a group's weights in one
/// part, and its sums are [input channels and taps, output channels].
class WeightsByProducts {
 public:
  WeightsByProducts(const Convolution& c, const WindowLoops& loops)
      : c_(c),
        loops_(loops),
        outs_(std::min(c.out_channels, ceil_div(even_part(c.out_channels, most_outs(c)), 16) * 16)),
        ins_(even_part(c.in_channels, most_weights(loops) / (outs_ * c.taps))),
        staged_(even_part(ins_, kStagedTerms / c.taps)),
        sweep_(c.windows, Direction::Forward, c.batch, {staged_, 2 * outs_, 0}, loops),
        parts_(count_parts(c, sweep_, blocks())) {
    const int64_t threads = available_threads();
    while (parts_ * blocks() < threads && ins_ * c.taps >= 48 && ins_ > 1) ins_ = ceil_div(ins_, 2);
  }

  /// The sums of each part.
  Tensor run(const Tensor& grad, const Tensor& x) const {
    // A lone part is rounded as it is stored.
    Tensor out = allocate({parts_, c_.groups * c_.out_channels * c_.in_channels * c_.taps},
                          parts_ == 1 ? x.dtype() : loops_.compute);
    const Operands at{Cursor::to(out), Cursor::to(grad), Cursor::to(x),
                      WindowLoops::of(out.dtype())};
    split_work(parts_ * blocks(), part_nanoseconds(c_, parts_, outs_ * ins_ * c_.taps, loops_),
               [&](int64_t first, int64_t last) { run_items(at, first, last); });
    return out;
  }

 private:
  struct Operands {
    Cursor out;
    Cursor grad;
    Cursor x;
    WindowLoops of_out;
  };

  struct Block {
    int64_t part;
    int64_t group;
    SweepTile::Range outs;
    SweepTile::Range ins;
  };

  /// One thread's working space.
  struct Space {
    Stage stage;
    PaddedRows grad_by_channel;
    PaddedRows grad_by_position;
    PaddedRows sums;
    PaddedRows filters;
    PoolVector<int64_t> tap_offsets = {};
    PoolVector<FactorOffsets> terms = {};
  };

  static constexpr int64_t kFiltersAtOnce = 16;

  int64_t in_blocks() const { return ceil_div(c_.in_channels, ins_); }
  int64_t out_blocks() const { return ceil_div(c_.out_channels, outs_); }
  int64_t blocks() const { return c_.groups * out_blocks() * in_blocks(); }

  Block block_of(int64_t item) const {
    const int64_t in = item % in_blocks() * ins_;
    const int64_t out = item / in_blocks() % out_blocks() * outs_;
    return {item / blocks(),
            item / in_blocks() / out_blocks() % c_.groups,
            {out, std::min(outs_, c_.out_channels - out)},
            {in, std::min(ins_, c_.in_channels - in)}};
  }

  void run_items(const Operands& at, int64_t first, int64_t last) const {
    const DType dtype = loops_.compute;
    Space space{{sweep_, loops_, staged_, c_.groups * c_.in_channels, c_.groups * c_.out_channels},
                {outs_, sweep_.most_positions(), dtype},
                {sweep_.most_positions(), outs_, dtype},
                {ins_ * c_.taps, outs_, dtype},
                {std::min(outs_, kFiltersAtOnce), ins_ * c_.taps, dtype}};
    if (outs_ % loops_.lanes != 0 || c_.out_channels < outs_ * out_blocks()) {
      space.grad_by_position.clear();
    }
    for (int64_t item = first; item < last; ++item) {
      const Block block = block_of(item);
      const int64_t start = block.part * sweep_.tiles() / parts_;
      for (int64_t tile = start; tile < (block.part + 1) * sweep_.tiles() / parts_; ++tile) {
        if (space.stage.move_to(tile)) list_offsets(space);
        add_tile(at, space, block, tile > start);
      }
      store_sums(at, space, block);
    }
  }

  void list_offsets(Space& space) const {
    list_tap_offsets(space.tap_offsets, space.stage, staged_);
    const int64_t columns = space.stage.tile().columns.count;
    const int64_t pitch = space.stage.pitch();
    const int64_t step = space.grad_by_position.step();
    space.terms.resize(static_cast<size_t>(space.stage.lines() * columns));
    for (int64_t line = 0, at = 0; line < space.stage.lines(); ++line) {
      for (int64_t i = 0; i < columns; ++i, ++at) space.terms[at] = {line * pitch + i, at * step};
    }
  }

  void add_tile(const Operands& at, const Space& space, const Block& block, bool accumulate) const {
    const int64_t positions = std::ssize(space.terms);
    const int64_t out = block.group * c_.out_channels + block.outs.first;
    const int64_t in = block.group * c_.in_channels + block.ins.first;
    space.stage.load_results(space.grad_by_channel, space.stage.tile().columns.count,
                             at.grad + out * area(c_.windows.output()), block.outs.count);
    transpose_rows(space.grad_by_position, space.grad_by_channel, block.outs.count, 0, positions,
                   loops_.compute);
    for (int64_t channel = 0; channel < block.ins.count; channel += staged_) {
      const int64_t count = std::min(staged_, block.ins.count - channel);
      space.stage.load(at.x + (in + channel) * area(c_.windows.input), count);
      loops_.multiply({.rows = count * c_.taps,
                       .columns = block.outs.count,
                       .depth = positions,
                       .a = space.stage.planes().row(0),
                       .b = space.grad_by_position.row(0),
                       .row_offsets = space.tap_offsets.data(),
                       .terms = space.terms.data(),
                       .out = space.sums.row(channel * c_.taps),
                       .out_step = space.sums.step(),
                       .accumulate = accumulate});
    }
  }

  void store_sums(const Operands& at, const Space& space, const Block& block) const {
    const int64_t filter = c_.in_channels * c_.taps;
    const int64_t length = block.ins.count * c_.taps;
    const int64_t out = (block.part * c_.groups + block.group) * c_.out_channels + block.outs.first;
    for (int64_t done = 0; done < block.outs.count; done += kFiltersAtOnce) {
      const int64_t count = std::min(kFiltersAtOnce, block.outs.count - done);
      transpose_rows(space.filters, space.sums, length, done, count, loops_.compute);
      at.of_out.store(at.out + ((out + done) * filter + block.ins.first * c_.taps),
                      space.filters.row(0), {{length}, {count, filter, space.filters.step()}}, {});
    }
  }

  const Convolution& c_;
  const WindowLoops& loops_;
  /// The output and input channels of a block, and how many of the latter are staged at once.
  int64_t outs_;
  int64_t ins_;
  int64_t staged_;
  Sweep sweep_;
  int64_t parts_;
};

/// Sets all the bits of the tile's positions, and none of the halo's.
void mark_positions(const PaddedRows& mask, const Stage& stage) {
  const Cursor start = mask.row(0);
  mask.clear();
  for (int64_t line = 0; line < stage.lines(); ++line) {
    std::memset((start + line * stage.pitch()).bytes, 0xFF,
                static_cast<size_t>(stage.tile().columns.count * start.size));
  }
}

/// For a few output channels in each group, as in a depthwise convolution: the positions fill the
/// vectors. An item is one input channel in one part.
Tensor weights_by_dots(const Tensor& grad, const Tensor& x, const Convolution& c,
                       const WindowLoops& loops) {
  const int64_t channels = c.groups * c.in_channels;
  const Sweep sweep(c.windows, Direction::Forward, c.batch,
                    {1, c.out_channels + 1, c.out_channels * c.taps}, loops);
  const int64_t parts = count_parts(c, sweep, channels);
  Tensor out = filled({parts, c.out_channels * channels * c.taps}, 0, loops.compute);
  const Cursor sums = Cursor::to(out);
  const Cursor grads = Cursor::to(grad);
  const Cursor images = Cursor::to(x);
  const int64_t pixels = area(c.windows.output());
  const auto run_items = [&](int64_t first, int64_t last) {
    Stage stage(sweep, loops, 1, channels, c.groups * c.out_channels);
    const PaddedRows staged_grad(c.out_channels, sweep.most_positions(), loops.compute);
    const PaddedRows mask(1, sweep.most_positions(), loops.compute);
    PoolVector<int64_t> offsets;
    const auto add_tile = [&](int64_t part, int64_t begin, int64_t end) {
      for (int64_t channel = begin; channel < end; ++channel) {
        const int64_t group = channel / c.in_channels;
        const int64_t in = channel - group * c.in_channels;
        if (channel == begin || in == 0) {
          stage.load_results(staged_grad, stage.pitch(), grads + group * c.out_channels * pixels,
                             c.out_channels);
        }
        stage.load(images + channel * area(c.windows.input), 1);
        for (int64_t k = 0; k < c.out_channels; ++k) {
          const int64_t filter = (part * c.groups + group) * c.out_channels + k;
          loops.add_dots({c.taps, stage.positions(), stage.planes().row(0), offsets.data(),
                          staged_grad.row(k), mask.row(0),
                          sums + (filter * c.in_channels + in) * c.taps});
        }
      }
    };
    for (int64_t part = first / channels; part * channels < last; ++part) {
      for (int64_t tile = part * sweep.tiles() / parts; tile < (part + 1) * sweep.tiles() / parts;
           ++tile) {
        stage.move_to(tile);
        list_tap_offsets(offsets, stage, 1);
        staged_grad.clear();
        mark_positions(mask, stage);
        add_tile(part, std::max<int64_t>(first - part * channels, 0),
                 std::min(last - part * channels, channels));
      }
    }
  };
  split_work(parts * channels, part_nanoseconds(c, parts, 4 * c.out_channels * c.taps, loops),
             run_items);
  return out;
}

/// As one part.
Tensor weights_by_patches(const Tensor& grad, const Tensor& x, const Convolution& c) {
  const int64_t filter = c.in_channels * c.taps;
  Tensor sums = filled({1, c.groups * c.out_channels * filter}, 0, DType::Float32);
  PatchTile::for_each(c, PatchTile::Order::InTurn, [&](const PatchTile& tile) {
    const Scratch<uint16_t> results(c.out_channels * tile.columns());
    const Scratch<uint16_t> patches(filter * tile.columns());
    tile.load_results(results.data(), elements<uint16_t>(grad));
    tile.load_patches(patches.data(), elements<uint16_t>(x));
    gemm<float>({.rows = c.out_channels,
                 .columns = filter,
                 .depth = tile.columns(),
                 .a = {results.data(), tile.columns(), 1, DType::BFloat16},
                 .b = {patches.data(), 1, tile.columns(), DType::BFloat16},
                 .out = elements<float>(sums) + tile.group() * c.out_channels * filter,
                 .out_row_step = filter,
                 .accumulate = true});
  });
  return sums;
}

}  // namespace

Tensor conv2d_weight_grad(const Tensor& grad, const Tensor& x, const Shape& weight_shape,
                          const Conv2dOptions& options) {
  if (grad.numel() == 0 || x.numel() == 0) return filled(weight_shape, 0, grad.dtype());
  const Convolution c(x.shape(), weight_shape, options);
  if (c.windows.is_pointwise() && c.groups == 1 && c.out_channels > 2 * c.in_channels) {
    // Here the two operands are alike, and the one that is transposed had better be the smaller.
    Shape swapped = weight_shape;
    std::swap(swapped[0], swapped[1]);
    return contiguous_swapaxes(conv2d_weight_grad(x, grad, swapped, options), 0, 1);
  }
  const WindowLoops loops = WindowLoops::of(x.dtype());
  const Tensor grads = as_contiguous(grad);
  const Tensor images = as_contiguous(x);
  const Tensor parts = suits_patches(c, x.dtype()) ? weights_by_patches(grads, images, c)
                       : c.out_channels <= std::max<int64_t>(loops.lanes / 2, 2)
                           ? weights_by_dots(grads, images, c, loops)
                           : WeightsByProducts(c, loops).run(grads, images);
  const Tensor sums = parts.size(0) == 1 ? parts : sum_of_parts(parts);
  return reshaped_alias(as_contiguous(sums, x.dtype()), weight_shape);
}

}  // namespace tapegrad::kernels
