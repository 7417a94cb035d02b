#include <algorithm>
#include <utility>

#include "ops/src/common/float_arrays.h"
#include "ops/src/normalization/kernels/normalization.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad::kernels {
namespace {

/// Joins the statistics of all pieces of the slices in each set. Means are taken as distances from
/// the set's first, which are exact where the mean itself is not.
template <class T>
void join_statistics(Statistics<T> out, Statistics<T> parts, const Bands& bands,
                     const SliceSets& sets) {
  constexpr int64_t kAtOnce = 64;
  const int64_t slices = sets.slices.count();
  const int64_t run = sets.run;
  const int64_t slices_in_set = slices / sets.count;
  const auto total = static_cast<double>(slices_in_set * sets.slices.length);
  const auto join_some = [&](int64_t first, int64_t count) {
    double offsets[kAtOnce] = {};
    double squares[kAtOnce] = {};
    // Calls `add(set, part, its distance, its length)`.
    const auto for_each_part = [&](auto add) {
      for (int64_t piece = 0; piece < bands.pieces(); ++piece) {
        const auto length = static_cast<double>(bands.start_of(piece + 1) - bands.start_of(piece));
        for (int64_t at = piece * slices; at < (piece + 1) * slices; at += sets.count * run) {
          for (int64_t part = at; part < at + run; ++part) {
            for (int64_t i = 0; i < count; ++i) {
              const int64_t start = (first + i) * run;
              const double gap = double{parts.mean[part + start]} - parts.mean[start];
              add(i, part + start, gap + parts.residue[part + start], length);
            }
          }
        }
      }
    };
    for_each_part(
        [&](int64_t i, int64_t, double gap, double length) { offsets[i] += length * gap; });
    for (int64_t i = 0; i < count; ++i) offsets[i] /= total;
    for_each_part([&](int64_t i, int64_t part, double gap, double length) {
      squares[i] += parts.scale[part] + length * (gap - offsets[i]) * (gap - offsets[i]);
    });
    for (int64_t i = 0, set = first; i < count; ++i, ++set) {
      const double origin = parts.mean[set * run];
      out.mean[set] = static_cast<T>(origin + offsets[i]);
      out.residue[set] = static_cast<T>(origin - out.mean[set] + offsets[i]);
      out.scale[set] = static_cast<T>(squares[i]);
    }
  };
  split_work(sets.count, 2 * static_cast<double>(slices_in_set * bands.pieces()),
             [&](int64_t first, int64_t last) {
               for (; first < last; first += kAtOnce)
                 join_some(first, std::min(kAtOnce, last - first));
             });
}

/// `apply_affine` for slices that are the columns of a matrix. It goes through the elements in the
/// order of memory, along which their terms repeat.
template <class T>
void apply_affine_to_columns(const Tensor& out, const Tensor& x, const Tensor& grad,
                             const SliceSets& sets, Affine<T> terms) {
  // Short rows are joined into whole vectors.
  const int64_t row = sets.slices.inner;
  const int64_t rows = row >= 256 ? 1 : std::min(sets.slices.length, 16 * ceil_div(32, row));
  const int64_t period = rows * row;
  const Scratch<T> room(period > sets.count ? 4 * period : 1);
  T* repeated = room.data();
  for (const T** term : {&terms.centre, &terms.factor, &terms.shift, &terms.grad_factor}) {
    if (*term == nullptr || period == sets.count) continue;
    for (int64_t i = 0; i < sets.count; ++i) {
      std::fill_n(repeated + i * sets.run, sets.run, (*term)[i]);
    }
    for (int64_t done = row; done < period; done *= 2) {
      std::copy_n(repeated, std::min(done, period - done), repeated + done);
    }
    *term = std::exchange(repeated, repeated + period);
  }
  const auto kernel = NormalizationKernels<T>::best().affine_run;
  const auto of_band = [&](const Band<T>& band) {
    for (int64_t i = 0, at = band.start % period; i < band.length; i += period - at, at = 0) {
      const bool adds = band.grad != nullptr;
      kernel(band.out + i, band.x + i, adds ? band.grad + i : nullptr,
             {terms.centre + at, terms.factor + at, terms.shift + at,
              adds ? terms.grad_factor + at : nullptr},
             std::min(period - at, band.length - i));
    }
  };
  Bands(x, {1, x.numel(), 1}, dtype_of<T>, Bands::Cut::Pieces)
      .run<T>(out, grad, 0.04 * sizeof(T), of_band);
}

}  // namespace

void measure_sets(const Tensor& statistics, const Tensor& x, const SliceSets& sets) {
  const Bands bands(x, sets.slices, statistics.dtype(), Bands::Cut::Pieces);
  const int64_t slices = sets.slices.count();
  const int64_t count = bands.pieces() * slices;
  const bool joins = count > sets.count;
  visit_float(statistics.dtype(), [&]<class T>() {
    const auto kernel = NormalizationKernels<T>::best().measure;
    const Scratch<T> room(joins ? kStatistics * count : 1);
    T* parts = joins ? room.data() : elements<T>(statistics);
    bands.run<T>({}, {}, 0.04 * sizeof(T), [&](const Band<T>& band) {
      kernel(band, Statistics<T>::in(parts, count, band.piece * slices + band.first));
    });
    if (!joins) return;
    join_statistics(Statistics<T>::in(elements<T>(statistics), sets.count),
                    Statistics<T>::in(parts, count), bands, sets);
  });
}

template <class T>
void apply_affine(const Tensor& out, const Tensor& x, const Tensor& grad, const SliceSets& sets,
                  Affine<T> terms) {
  // So many elements make a band of one row.
  if (sets.slices.outer == 1 && sets.slices.inner > 1 && x.numel() >= 64 && x.is_contiguous()) {
    return apply_affine_to_columns(out, x, grad, sets, terms);
  }
  const auto kernel = NormalizationKernels<T>::best().affine;
  const auto of_band = [&](const Band<T>& band) {
    T room[4][BandShape::kMostSlices];
    kernel(band,
           {sets.values_in(band, terms.centre, room[0]),
            sets.values_in(band, terms.factor, room[1]), sets.values_in(band, terms.shift, room[2]),
            terms.grad_factor ? sets.values_in(band, terms.grad_factor, room[3]) : nullptr});
  };
  Bands(x, sets.slices, dtype_of<T>, Bands::Cut::Pieces)
      .run<T>(out, grad, 0.04 * sizeof(T), of_band);
}

template void apply_affine(const Tensor&, const Tensor&, const Tensor&, const SliceSets&,
                           Affine<float>);
template void apply_affine(const Tensor&, const Tensor&, const Tensor&, const SliceSets&,
                           Affine<double>);

}  // namespace tapegrad::kernels
