// Internal interface, open to grad_ops/src/convolution/.
#pragma once

#include <cstdint>

#include "ops/src/convolution/kernels/window_loops.h"
#include "ops/src/convolution/kernels/windows.h"

// Note [Sweeps]
// A sweep slides a window over the planes of a *source* to make those of a *result*, a *tile* of
// positions at a time. What a tile reads is first *staged*: copied to the cache, padded, widened,
// and freed of its strides. Each *tap* of the window then finds its elements for the whole tile in
// one contiguous run, laid out as [row][image][column], so the vectors are full however small the
// planes are.
//
// Along each axis, taps either have a copy each, as in im2col, or share one and start at different
// places in it. A shared copy is longer by a *halo*. In the columns, the halo leaves positions that
// are computed and dropped, so it suits long rows and cheap taps.
//
// A transposed sweep goes from the windows back to the image, as a gradient does. With a stride of
// s, every s-th element of that image gets the same taps. Each such *phase* is a sweep of its own
// over the same staged copies, so nothing is scattered and added, and no stride is filled with
// zeros.
namespace tapegrad::kernels {

/// The size of as few equal parts as make up `total`, with none above `most`.
constexpr int64_t even_part(int64_t total, int64_t most) {
  return most <= 1 ? 1 : ceil_div(total, ceil_div(total, most));
}

struct SweepAxis {
  struct Tap {
    int64_t copy;
    int64_t shift;
    /// A position in `phases`.
    int64_t phase;
  };

  int64_t source;
  int64_t result;
  /// Position i reads `source[start + i * source_step]`, and makes
  /// `result[phase + i * result_step]`.
  int64_t source_step;
  int64_t result_step;
  PoolVector<int64_t> starts = {};
  PoolVector<int64_t> phases = {};
  PoolVector<Tap> taps = {};
  int64_t halo = 0;

  int64_t positions() const { return ceil_div(result, result_step); }
  /// Whether every element of the result has a tap.
  bool covers_result() const { return std::ssize(phases) == result_step; }
};

/// Positions of some images. It is never empty.
struct SweepTile {
  struct Range {
    int64_t first;
    int64_t count;
  };

  Range images;
  Range rows;
  Range columns;
};

/// What a user of a sweep does with each position, which decides the size of a tile.
struct SweepLoad {
  /// How many planes it stages at once, and how many numbers of its own it keeps.
  int64_t planes;
  int64_t kept;
  /// Its multiply-adds for each staged plane, or 0 if it skips the halo.
  int64_t terms;
};

enum class Direction { Forward, Transposed };

/// The plan of a sweep. It depends on the shapes alone.
class Sweep {
 public:
  Sweep(const Windows& windows, Direction direction, int64_t images, SweepLoad load,
        const WindowLoops& loops);

  int64_t tiles() const { return images_.parts * rows_.parts * columns_.parts; }
  SweepTile tile(int64_t index) const;
  int64_t source_plane() const { return down.source * across.source; }
  int64_t result_plane() const { return down.result * across.result; }
  /// The most positions in a tile, and elements in a staged plane.
  int64_t most_positions() const { return rows_.size * most_in_row(); }
  int64_t most_staged() const;

  SweepAxis down;
  SweepAxis across;

 private:
  struct Cut {
    int64_t total = 0;
    int64_t size = 0;
    int64_t parts = 0;

    static Cut of(int64_t total, int64_t most);
    SweepTile::Range part(int64_t index) const;
  };

  int64_t most_in_row() const { return images_.size * (columns_.size + across.halo); }

  Cut images_;
  Cut rows_;
  Cut columns_;
};

/// One thread's staged copies of a tile. Images are `source_planes` and `result_planes` planes
/// apart in the two tensors.
class Stage {
 public:
  /// A tap's start in a staged plane, and which phase it belongs to.
  struct Tap {
    int64_t offset;
    int64_t phase;
  };

  Stage(const Sweep& sweep, const WindowLoops& loops, int64_t planes, int64_t source_planes,
        int64_t result_planes);

  /// Returns false if it was there already.
  bool move_to(int64_t tile_index);

  /// Stages `planes` planes. `source` is the first of them in the first image of all.
  void load(Cursor source, int64_t planes) const;
  /// Writes `planes` planes of the result from rows of `from`: for each phase, a row for each.
  void store(Cursor result, const PaddedRows& from, int64_t planes) const;
  /// Reads the tile's part of a forward sweep's result to rows in which columns are `pitch` apart.
  void load_results(const PaddedRows& to, int64_t pitch, Cursor result, int64_t planes) const;

  const SweepTile& tile() const { return tile_; }
  const PaddedRows& planes() const { return planes_; }
  /// In row-major order.
  const PoolVector<Tap>& taps() const { return taps_; }
  /// The distance between lines, each of which is one row of one image.
  int64_t pitch() const { return tile_.columns.count + sweep_.across.halo; }
  int64_t lines() const { return tile_.rows.count * tile_.images.count; }
  /// How many positions there are to compute, those in the halo included.
  int64_t positions() const { return lines() * pitch() - sweep_.across.halo; }

 private:
  struct Move {
    int64_t to;
    int64_t from;
    NestedCopy copy;
  };

  void plan_loads();
  void plan_stores();
  /// Whether two phases of columns are interleaved before they are stored, which needs no scatter.
  bool interleaves() const {
    return sweep_.across.result_step == 2 && sweep_.across.covers_result();
  }

  const Sweep& sweep_;
  const WindowLoops& loops_;
  int64_t source_planes_;
  int64_t result_planes_;
  int64_t tile_index_ = -1;
  SweepTile tile_{};
  PaddedRows planes_;
  PaddedRows interleaved_;
  PoolVector<Tap> taps_;
  PoolVector<Move> loads_;
  /// `from` is the phase.
  PoolVector<Move> stores_;
};

}  // namespace tapegrad::kernels
