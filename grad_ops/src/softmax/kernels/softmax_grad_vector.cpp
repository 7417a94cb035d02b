#include <limits>

#include "grad_ops/src/softmax/kernels/softmax_grad.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grad_ops/src/softmax/kernels/softmax_grad_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/softmax/kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// Whether subtracting these from a finite number cannot overflow.
template <class T>
HWY_INLINE bool are_safe_sums(VectorOf<T> sums) {
  constexpr T kMost = std::numeric_limits<T>::max() * std::numeric_limits<T>::epsilon() / 4;
  return hn::AllTrue(Full<T>(), hn::Lt(hn::Abs(sums), hn::Set(Full<T>(), kMost)));
}

template <class T>
bool softmax_grad_band(const Band<T>& band) {
  const auto limit = hn::Set(Full<T>(), kDominantShare);
  const T* y = band.x;
  const T* grad = band.grad;
  bool safe = true;
  for (Group<T> group(band); group; ++group) {
    const auto sums = group.template sums<3, false>([=](int64_t i) HWY_ATTR {
      band.fetch_grad(i);
      const auto share = vector_at(y + i);
      const auto dominates = hn::Gt(share, limit);
      const auto product = hn::Mul(share, vector_at(grad + i));
      return Vectors<T, 3>{product, hn::IfThenZeroElse(dominates, product),
                           hn::IfThenZeroElse(dominates, share)};
    });
    const auto expected = sums.at[0];
    const auto of_dominant = hn::MulSub(expected, sums.at[2], sums.at[1]);
    safe &= are_safe_sums<T>(expected) && are_safe_sums<T>(of_dominant);
    group.map(band.out, [=](int64_t i) HWY_ATTR {
      const auto share = vector_at(y + i);
      return hn::IfThenElse(hn::Gt(share, limit), of_dominant,
                            hn::Mul(share, hn::Sub(vector_at(grad + i), expected)));
    });
  }
  return safe;
}

template <class T>
bool log_softmax_grad_band(const Band<T>& band) {
  const Full<T> d;
  // The logarithm of a kDominantShare, or near enough.
  const auto limit = hn::Set(d, kDominantShare - 1);
  const T* y = band.x;
  const T* grad = band.grad;
  bool safe = true;
  for (Group<T> group(band); group; ++group) {
    const auto sums = group.template sums<3, false>([=](int64_t i) HWY_ATTR {
      const auto logs = vector_at(y + i);
      const auto is_minor = hn::Le(logs, limit);
      const auto g = vector_at(grad + i);
      return Vectors<T, 3>{g, hn::IfThenElseZero(is_minor, g), hn::IfThenZeroElse(is_minor, logs)};
    });
    const auto total = sums.at[0];
    const auto minor_shares = hn::Neg(vector_maths::SplitExp<Full<T>>(sums.at[2]).growth());
    const auto of_dominant = hn::MulSub(total, minor_shares, sums.at[1]);
    safe &= are_safe_sums<T>(total) && are_safe_sums<T>(of_dominant);
    const Lowering<T> times_total(hn::Abs(total));
    const auto sign = hn::And(total, hn::SignBit(d));
    group.map(band.out, [=](int64_t i) HWY_ATTR {
      band.fetch_x(i);
      band.fetch_grad(i);
      const auto logs = vector_at(y + i);
      const auto expected = hn::Xor(times_total(lifted_exp<T>(logs)), sign);
      return hn::IfThenElse(hn::Gt(logs, limit), of_dominant,
                            hn::Sub(vector_at(grad + i), expected));
    });
  }
  return safe;
}

template <class T>
void scaled_exponentials(const Band<T>& band, const T* largest, const T* factors,
                         const T* offsets) {
  const Full<T> d;
  const T* x = band.x;
  for (Group<T> group(band); group; ++group) {
    const auto shift = group.read(largest);
    const auto factor = group.read(factors);
    const auto offset = offsets != nullptr ? group.read(offsets) : hn::Zero(d);
    const auto is_silent = hn::Eq(factor, hn::Zero(d));
    const Lowering<T> times_factor(hn::Abs(factor));
    const auto sign = hn::And(factor, hn::SignBit(d));
    group.map(band.out, [=](int64_t i) HWY_ATTR {
      const auto shifted = hn::Sub(vector_at(x + i), shift);
      const auto lifted = lifted_exp<T>(shifted, hn::Or(is_silent, vanishes_in_exp<T>(shifted)));
      return hn::Sub(hn::Xor(times_factor(lifted), sign), offset);
    });
  }
}

template <class T>
constexpr SoftmaxGradKernels<T> kSoftmaxGradKernels{softmax_grad_band, log_softmax_grad_band,
                                                    scaled_exponentials};

void list_softmax_grad_kernels(SoftmaxGradKernels<float>* narrow,
                               SoftmaxGradKernels<double>* wide) {
  if (narrow != nullptr) *narrow = kSoftmaxGradKernels<float>;
  if (wide != nullptr) *wide = kSoftmaxGradKernels<double>;
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_softmax_grad_kernels);
TAPEGRAD_DEFINE_BEST(SoftmaxGradKernels, list_softmax_grad_kernels);

}  // namespace tapegrad::kernels
#endif
