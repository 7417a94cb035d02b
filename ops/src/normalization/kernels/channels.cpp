// The passes of a batch norm. Large planes are processed one by one. Small ones would not fill the
// vectors, so a whole sample is then one row, with coefficients repeated to match.
#include <algorithm>

#include "ops/src/normalization/kernels/normalization.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

constexpr int64_t kLargePlane = 64;
constexpr int64_t kSamplesInBlock = 64;

double nanoseconds_for(int64_t elements) { return 10 + 0.25 * static_cast<double>(elements); }

/// Each channel's value, once for each element of its plane.
template <class T>
PoolVector<T> repeated(const T* values, const Channels& c) {
  PoolVector<T> row(values != nullptr ? c.count * c.plane : 0);
  for (int64_t channel = 0; values != nullptr && channel < c.count; ++channel) {
    std::fill_n(row.data() + channel * c.plane, c.plane, values[channel]);
  }
  return row;
}

/// The mean of each channel, from partial sums laid out as `parts` says.
template <class T>
void finish_means(T* means, const PoolVector<T>& sums, const Channels& parts, int64_t count) {
  PoolVector<double> totals(parts.count);
  const T* sum = sums.data();
  for (int64_t block = 0; block < parts.samples; ++block) {
    for (double& total : totals) {
      for (int64_t i = 0; i < parts.plane; ++i) total += *sum++;
    }
  }
  for (const double total : totals) *means++ = static_cast<T>(total / static_cast<double>(count));
}

}  // namespace

template <class T>
void channel_moments(T* first, T* second, const MomentTerms<T>& terms, const Channels& c) {
  const auto table = NormalizationKernels<T>::best();
  const Channels parts = c.plane >= kLargePlane
                             ? Channels{c.samples, c.count, 1}
                             : Channels{ceil_div(c.samples, kSamplesInBlock), c.count, c.plane};
  PoolVector<T> firsts(parts.samples * parts.count * parts.plane);
  PoolVector<T> seconds(firsts.size());
  if (c.plane >= kLargePlane) {
    split_work(c.samples * c.count, nanoseconds_for(c.plane), [&](int64_t at, int64_t last) {
      for (; at < last; ++at) {
        table.sum_row_moments(&firsts[at], &seconds[at],
                              {terms.a + at * c.plane, terms.a_centre + at % c.count,
                               terms.b + at * c.plane, terms.b_centre + at % c.count},
                              c.plane);
      }
    });
  } else {
    const int64_t width = c.count * c.plane;
    const PoolVector<T> a_centre = repeated(terms.a_centre, c);
    const PoolVector<T> b_centre = repeated(terms.b_centre, c);
    const double each = kSamplesInBlock * nanoseconds_for(width);
    split_work(parts.samples, each, [&](int64_t block, int64_t last) {
      const int64_t end = std::min(c.samples, last * kSamplesInBlock);
      for (int64_t at = block * kSamplesInBlock; at < end; ++at) {
        const int64_t place = at / kSamplesInBlock * width;
        table.add_column_moments(
            &firsts[place], &seconds[place],
            {terms.a + at * width, a_centre.data(), terms.b + at * width, b_centre.data()}, width);
      }
    });
  }
  finish_means(first, firsts, parts, c.samples * c.plane);
  finish_means(second, seconds, parts, c.samples * c.plane);
}

template <class T>
void channel_affine(T* out, const Affine<T>& terms, const Channels& c) {
  const auto table = NormalizationKernels<T>::best();
  const auto from = [](const T* values, int64_t at) { return values ? values + at : nullptr; };
  if (c.plane >= kLargePlane) {
    split_work(c.samples * c.count, nanoseconds_for(c.plane), [&](int64_t at, int64_t last) {
      for (; at < last; ++at) {
        const int64_t channel = at % c.count;
        table.affine_row(out + at * c.plane,
                         {terms.x + at * c.plane, terms.centre + channel, terms.factor + channel,
                          terms.shift + channel, from(terms.extra, at * c.plane),
                          from(terms.extra_factor, channel)},
                         c.plane);
      }
    });
    return;
  }
  const int64_t width = c.count * c.plane;
  const PoolVector<T> centre = repeated(terms.centre, c);
  const PoolVector<T> factor = repeated(terms.factor, c);
  const PoolVector<T> shift = repeated(terms.shift, c);
  const PoolVector<T> extra_factor = repeated(terms.extra_factor, c);
  split_work(c.samples, nanoseconds_for(width), [&](int64_t at, int64_t last) {
    for (; at < last; ++at) {
      table.affine_columns(out + at * width,
                           {terms.x + at * width, centre.data(), factor.data(), shift.data(),
                            from(terms.extra, at * width), extra_factor.data()},
                           width);
    }
  });
}

template void channel_moments(float*, float*, const MomentTerms<float>&, const Channels&);
template void channel_moments(double*, double*, const MomentTerms<double>&, const Channels&);
template void channel_affine(float*, const Affine<float>&, const Channels&);
template void channel_affine(double*, const Affine<double>&, const Channels&);

}  // namespace tapegrad::kernels
