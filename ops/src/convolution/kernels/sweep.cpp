#include "ops/src/convolution/kernels/sweep.h"

#include <algorithm>
#include <utility>

namespace tapegrad::kernels {
namespace {

constexpr int64_t kFewestPositions = 96;
constexpr int64_t kMostPositions = 2048;
/// Staging an element takes as long as this many multiply-adds in each lane.
constexpr double kStagingCost = 0.6;

/// How a window slides along one axis.
struct Slide {
  int64_t image;
  int64_t windows;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t padding;
  int64_t period;
  bool transposed;

  Slide(const Windows& w, int64_t Size2d::*axis, Direction direction)
      : image(w.input.*axis),
        windows(w.output().*axis),
        kernel(w.kernel.*axis),
        stride(w.stride.*axis),
        dilation(w.dilation.*axis),
        padding(w.padding.*axis),
        period(w.period().*axis),
        transposed(direction == Direction::Transposed) {}

  int64_t positions() const { return transposed ? ceil_div(image, stride) : windows; }
  /// Where a tap reads the source for the first position.
  int64_t start(int64_t tap) const {
    return transposed ? ceil_div(padding - tap * dilation, stride) : tap * dilation - padding;
  }
  int64_t shared_copies() const { return transposed ? 1 : period; }
  int64_t separate_copies() const {
    return transposed ? std::min(kernel, shared_halo() + 1) : kernel;
  }
  int64_t shared_halo() const {
    if (transposed) return start(0) - start(kernel - 1);
    return (kernel - 1) / period * period * dilation / stride;
  }

  /// Whether shared copies are cheaper for `count` positions, if one in the halo costs `waste`.
  bool should_share(int64_t count, double waste) const {
    const auto halo = static_cast<double>(shared_halo());
    return static_cast<double>(shared_copies()) * (static_cast<double>(count) + halo) +
               halo * waste <=
           static_cast<double>(separate_copies() * count);
  }

  SweepAxis axis(bool shares) const {
    SweepAxis a =
        transposed ? SweepAxis{windows, image, 1, stride} : SweepAxis{image, windows, stride, 1};
    a.halo = shares ? shared_halo() : 0;
    a.taps.reserve(static_cast<size_t>(kernel));
    for (int64_t tap = 0; tap < kernel; ++tap) {
      const int64_t at = start(tap);
      if (tap < (transposed ? period : 1)) {
        a.phases.push_back(transposed ? at * stride - (padding - tap * dilation) : 0);
      }
      if (shares ? tap < shared_copies() : tap == 0 || at != a.starts.back()) {
        a.starts.push_back(shares && transposed ? start(kernel - 1) : at);
      }
      const int64_t copy = shares ? tap % shared_copies() : std::ssize(a.starts) - 1;
      a.taps.push_back(
          {copy, (at - a.starts[copy]) / a.source_step, transposed ? tap % period : 0});
    }
    return a;
  }
};

/// The part of `count` elements, `step` apart from `start` on, that lies in [0, size).
SweepTile::Range inside(int64_t start, int64_t step, int64_t count, int64_t size) {
  const int64_t first = std::max<int64_t>(ceil_div(-start, step), 0);
  return {first, std::min(ceil_div(size - start, step), count) - first};
}

}  // namespace

Sweep::Cut Sweep::Cut::of(int64_t total, int64_t most) {
  const int64_t size = even_part(total, most);
  return {total, size, ceil_div(total, size)};
}

SweepTile::Range Sweep::Cut::part(int64_t index) const {
  return {index * size, std::min(size, total - index * size)};
}

Sweep::Sweep(const Windows& windows, Direction direction, int64_t images, SweepLoad load,
             const WindowLoops& loops) {
  // Pointwise windows do not care where the rows end.
  const Windows w = windows.is_pointwise() ? Windows{{1, area(windows.input)}, 1, 1, 0} : windows;
  const Slide y(w, &Size2d::height, direction);
  const Slide x(w, &Size2d::width, direction);

  const double waste = static_cast<double>(load.terms) /
                       (kStagingCost * static_cast<double>(loops.lanes * y.shared_copies()));
  across = x.axis(x.should_share(std::min(x.positions(), 4 * kFewestPositions), waste));
  const int64_t numbers = load.kept + load.planes * std::ssize(across.starts) * y.shared_copies();
  const int64_t most = std::clamp(loops.cache_bytes() / element_size(loops.compute) / numbers,
                                  kFewestPositions, kMostPositions);
  // A tile of too few rows would be mostly halo.
  const int64_t fewest_rows = y.shared_halo() > 0 ? std::min<int64_t>(y.positions(), 3) : 1;
  columns_ = Cut::of(x.positions(), most / fewest_rows);
  const int64_t lines = most / (columns_.size + across.halo);
  rows_ = Cut::of(y.positions(), lines);
  images_ = Cut::of(images, lines / rows_.size);
  down = y.axis(y.should_share(rows_.size, 0));
}

SweepTile Sweep::tile(int64_t index) const {
  const int64_t band = index / columns_.parts;
  return {images_.part(band / rows_.parts), rows_.part(band % rows_.parts),
          columns_.part(index % columns_.parts)};
}

int64_t Sweep::most_staged() const {
  return Shape{std::ssize(down.starts), std::ssize(across.starts), rows_.size + down.halo,
               most_in_row()}
      .numel();
}

Stage::Stage(const Sweep& sweep, const WindowLoops& loops, int64_t planes, int64_t source_planes,
             int64_t result_planes)
    : sweep_(sweep),
      loops_(loops),
      source_planes_(source_planes),
      result_planes_(result_planes),
      planes_(planes, sweep.most_staged(), loops.compute),
      interleaved_(interleaves() ? 1 : 0, 2 * sweep.most_positions(), loops.compute) {
  taps_.reserve(sweep.down.taps.size() * sweep.across.taps.size());
  loads_.reserve(sweep.down.starts.size() * sweep.across.starts.size());
}

bool Stage::move_to(int64_t tile_index) {
  if (tile_index == tile_index_) return false;
  const SweepTile before = std::exchange(tile_, sweep_.tile(tile_index));
  // Loads leave the padding alone, and it stays in place from one set of images to the next.
  if (tile_index_ < 0 || before.images.count != tile_.images.count ||
      before.rows.first != tile_.rows.first || before.columns.first != tile_.columns.first) {
    planes_.clear();
  }
  tile_index_ = tile_index;
  plan_loads();
  plan_stores();
  return true;
}

void Stage::plan_loads() {
  const SweepAxis& y = sweep_.down;
  const SweepAxis& x = sweep_.across;
  const int64_t plane = sweep_.source_plane();
  const int64_t row_step = tile_.images.count * pitch();
  const int64_t copy_size = (tile_.rows.count + y.halo) * row_step;
  taps_.clear();
  for (const SweepAxis::Tap& i : y.taps) {
    for (const SweepAxis::Tap& j : x.taps) {
      const int64_t copy = i.copy * std::ssize(x.starts) + j.copy;
      taps_.push_back({copy * copy_size + i.shift * row_step + j.shift,
                       i.phase * std::ssize(x.phases) + j.phase});
    }
  }
  loads_.clear();
  int64_t to = 0;
  for (const int64_t y_start : y.starts) {
    const int64_t top = y_start + tile_.rows.first * y.source_step;
    const auto rows = inside(top, y.source_step, tile_.rows.count + y.halo, y.source);
    for (const int64_t x_start : x.starts) {
      const int64_t left = x_start + tile_.columns.first * x.source_step;
      const auto columns = inside(left, x.source_step, pitch(), x.source);
      if (rows.count > 0 && columns.count > 0) {
        loads_.push_back({to + rows.first * row_step + columns.first,
                          tile_.images.first * source_planes_ * plane +
                              (top + rows.first * y.source_step) * x.source + left +
                              columns.first * x.source_step,
                          NestedCopy{{columns.count, 1, x.source_step},
                                     {rows.count, row_step, y.source_step * x.source},
                                     {tile_.images.count, pitch(), source_planes_ * plane}}
                              .merged()});
      }
      to += copy_size;
    }
  }
}

void Stage::plan_stores() {
  const SweepAxis& y = sweep_.down;
  const SweepAxis& x = sweep_.across;
  const int64_t plane = sweep_.result_plane();
  const int64_t joined = interleaves() ? 2 : 1;
  const int64_t step = x.result_step / joined;
  stores_.clear();
  for (int64_t i = 0; i < std::ssize(y.phases); ++i) {
    const int64_t top = y.phases[i] + tile_.rows.first * y.result_step;
    const int64_t rows = inside(top, y.result_step, tile_.rows.count, y.result).count;
    for (int64_t j = 0; j < std::ssize(x.phases); j += joined) {
      const int64_t left = (interleaves() ? 0 : x.phases[j]) + tile_.columns.first * x.result_step;
      const int64_t columns = inside(left, step, joined * tile_.columns.count, x.result).count;
      if (rows <= 0 || columns <= 0) continue;
      stores_.push_back(
          {tile_.images.first * result_planes_ * plane + top * x.result + left,
           i * std::ssize(x.phases) + j,
           NestedCopy{{columns, step, 1},
                      {rows, y.result_step * x.result, joined * tile_.images.count * pitch()},
                      {tile_.images.count, result_planes_ * plane, joined * pitch()}}
               .merged()});
    }
  }
}

void Stage::load(Cursor source, int64_t planes) const {
  const Stepping across_planes{planes, planes_.step(), sweep_.source_plane()};
  for (const Move& move : loads_) {
    loops_.load(planes_.row(0) + move.to, source + move.from, move.copy, across_planes);
  }
}

void Stage::store(Cursor result, const PaddedRows& from, int64_t planes) const {
  if (!interleaves()) {
    for (const Move& move : stores_) {
      loops_.store(result + move.to, from.row(move.from * planes), move.copy,
                   {planes, sweep_.result_plane(), from.step()});
    }
    return;
  }
  const int64_t even = sweep_.across.phases[0];
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (const Move& move : stores_) {
      loops_.interleave(interleaved_.row(0), from.row((move.from + even) * planes + plane),
                        from.row((move.from + 1 - even) * planes + plane), positions());
      loops_.store(result + (move.to + plane * sweep_.result_plane()), interleaved_.row(0),
                   move.copy, {});
    }
  }
}

void Stage::load_results(const PaddedRows& to, int64_t pitch, Cursor result, int64_t planes) const {
  const NestedCopy copy{{tile_.columns.count},
                        {tile_.rows.count, tile_.images.count * pitch, sweep_.across.result},
                        {tile_.images.count, pitch, result_planes_ * sweep_.result_plane()}};
  loops_.load(to.row(0), result + stores_[0].to, copy.merged(),
              {planes, to.step(), sweep_.result_plane()});
}

}  // namespace tapegrad::kernels
