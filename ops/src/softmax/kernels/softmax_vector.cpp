#include "ops/src/softmax/kernels/softmax.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/softmax/kernels/softmax_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/softmax/kernels/softmax-inl.h"

// Each step is a pass of its own over the band, which lets the processor overlap the groups.
HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// A NaN that this misses still reaches its whole slice, through the sum.
template <class T>
HWY_NOINLINE void find_largest_scores(const Band<T>& band, T* largest) {
  const T* x = band.x;
  for (Group<T> group(band); group; ++group) {
    group.write(largest,
                group.template extreme<true>([=](int64_t i) HWY_ATTR { return vector_at(x + i); }));
  }
}

template <class T>
void softmax_band(const Band<T>& band) {
  const Full<T> d;
  const T* x = band.x;
  T* out = band.out;
  T largest[BandShape::kMostSlices];
  T factors[BandShape::kMostSlices];
  find_largest_scores(band, largest);
  for (Group<T> group(band); group; ++group) {
    const auto shift = group.read(largest);
    const auto total = group.template sum<false>([=](int64_t i) HWY_ATTR {
      band.fetch_x(i);
      band.fetch_out(i);
      const auto lifted = lifted_exp<T>(hn::Sub(vector_at(x + i), shift));
      hn::StoreU(lifted, d, out + i);
      return lifted;
    });
    group.write(factors, hn::Div(hn::Set(d, kLift<T>), total));
  }
  for (Group<T> group(band); group; ++group) {
    const Lowering<T> share_of(group.read(factors));
    group.map(out, [=](int64_t i) HWY_ATTR { return share_of(vector_at(out + i)); });
  }
}

template <class T>
HWY_NOINLINE void sum_exponentials(const Band<T>& band, ExponentialSums<T> sums) {
  const Full<T> d;
  const auto one = hn::Set(d, 1);
  const T* x = band.x;
  find_largest_scores(band, sums.largest);
  for (Group<T> group(band); group; ++group) {
    const auto largest = group.read(sums.largest);
    const auto totals = group.template sums<2, false>([=](int64_t i) HWY_ATTR {
      band.fetch_x(i);
      band.fetch_out(i);
      const auto values = vector_at(x + i);
      const auto is_largest = hn::Eq(values, largest);
      const auto shifted = hn::Sub(values, largest);
      return Vectors<T, 2>{lifted_exp<T>(shifted, hn::Or(is_largest, vanishes_in_exp<T>(shifted))),
                           hn::IfThenElseZero(is_largest, one)};
    });
    group.write(sums.rest,
                hn::MulAdd(totals.at[0], hn::Set(d, 1 / kLift<T>), hn::Sub(totals.at[1], one)));
  }
}

template <class T>
HWY_NOINLINE void log_totals(T* out, ExponentialSums<T> sums, int64_t count) {
  const Full<T> d;
  for (Group<T> group(one_value_each<T>(count)); group; ++group) {
    const auto largest = group.read(sums.largest);
    const auto rest = group.read(sums.rest);
    const auto nan_or_zero = hn::Add(hn::Sub(largest, largest), hn::Sub(rest, rest));
    group.write(out, hn::Add(tapegrad::HWY_NAMESPACE::finite_log1p_of(d, rest), nan_or_zero));
  }
}

template <class T>
void log_softmax_band(const Band<T>& band) {
  const T* x = band.x;
  T largest[BandShape::kMostSlices];
  T logs[BandShape::kMostSlices];
  sum_exponentials<T>(band, {largest, logs});
  log_totals<T>(logs, {largest, logs}, band.count);
  for (Group<T> group(band); group; ++group) {
    const auto shift = group.read(largest);
    const auto log_total = group.read(logs);
    // Two subtractions, because adding the logarithm to a large shift would round it away.
    group.map(band.out, [=](int64_t i) HWY_ATTR {
      return hn::Sub(hn::Sub(vector_at(x + i), shift), log_total);
    });
  }
}

template <class T>
void mean_gaps(const Band<T>& band, const T* largest, T* gaps) {
  const T* x = band.x;
  const auto part = hn::Set(Full<T>(), 1 / static_cast<T>(band.length));
  for (Group<T> group(band); group; ++group) {
    const auto top = group.read(largest);
    group.write(gaps, group.template sum<false>([=](int64_t i) HWY_ATTR {
      return hn::Mul(hn::Sub(top, vector_at(x + i)), part);
    }));
  }
}

template <class T>
constexpr SoftmaxKernels<T> kSoftmaxKernels{softmax_band, log_softmax_band, sum_exponentials,
                                            mean_gaps, log_totals};

void list_softmax_kernels(SoftmaxKernels<float>* narrow, SoftmaxKernels<double>* wide) {
  if (narrow != nullptr) *narrow = kSoftmaxKernels<float>;
  if (wide != nullptr) *wide = kSoftmaxKernels<double>;
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_softmax_kernels);
TAPEGRAD_DEFINE_BEST(SoftmaxKernels, list_softmax_kernels);

}  // namespace tapegrad::kernels
#endif
