#include <limits>

#include "ops/src/reductions/kernels/slices.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/reductions/kernels/slices_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/groups-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

template <bool kLargest, class T>
void find_extreme_offsets(const Band<T>& band, T* offsets) {
  const Full<T> d;
  const T* x = band.x;
  // Each element is ranked by its offset, less this once if it is the extreme and twice if NaN.
  const auto lead = hn::Set(d, 0x1p16);
  const auto lanes = hn::Iota(d, 0);
  for (Group<T> group(band); group; ++group) {
    const auto best =
        group.template extreme<kLargest>([=](int64_t i) HWY_ATTR { return vector_at(x + i); });
    const auto rank = group.template extreme<false>([=, first = group.begin()](int64_t i) HWY_ATTR {
      const auto values = vector_at(x + i);
      const auto ahead =
          hn::IfThenElse(hn::Eq(values, values), hn::IfThenElseZero(hn::Eq(values, best), lead),
                         hn::Add(lead, lead));
      return hn::Sub(hn::Add(hn::Set(d, static_cast<T>(i - first)), lanes), ahead);
    });
    const auto offset = hn::Add(rank, lead);
    group.write(offsets, hn::Add(offset, hn::IfThenElseZero(hn::Lt(offset, hn::Zero(d)), lead)));
  }
}

template <class T>
struct FloatFormat {
  static constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  static constexpr T kBias = std::numeric_limits<T>::max_exponent - 1;
  /// A small whole number that is added to this appears in the low bits.
  static constexpr T kWhole = 1 / std::numeric_limits<T>::epsilon();
};

/// Brings each normal number to a magnitude in [1, 2), and adds what that takes to `exponents`.
template <class T>
HWY_INLINE void move_exponents(VectorOf<T>& values, VectorOf<T>& exponents) {
  using Format = FloatFormat<T>;
  const Full<T> d;
  const hn::RebindToUnsigned<Full<T>> du;
  const auto field = hn::Set(d, std::numeric_limits<T>::infinity());
  const auto power = hn::And(values, field);
  const auto is_normal = hn::And(hn::Gt(power, hn::Zero(d)), hn::Lt(power, field));
  const auto whole = hn::Set(d, Format::kWhole);
  const auto biased =
      hn::Or(hn::BitCast(d, hn::ShiftRight<Format::kFractionBits>(hn::BitCast(du, power))), whole);
  exponents = hn::Add(
      exponents,
      hn::IfThenElseZero(is_normal, hn::Sub(biased, hn::Set(d, Format::kWhole + Format::kBias))));
  values = hn::IfThenElse(is_normal, hn::Or(hn::Xor(values, power), hn::Set(d, 1)), values);
}

template <class T>
void multiply_band(const Band<T>& band, T* values, T* exponents) {
  constexpr int64_t kStep = kLanes<T>;
  const Full<T> d;
  const auto one = hn::Set(d, 1);
  const auto four_at = [](const T* x) HWY_ATTR {
    return hn::Mul(hn::Mul(vector_at(x), vector_at(x + kStep)),
                   hn::Mul(vector_at(x + 2 * kStep), vector_at(x + 3 * kStep)));
  };
  const int64_t size = band.length * band.width;
  const auto repeated = hn::FirstN(d, static_cast<size_t>(-size & (kStep - 1)));
  for (Group<T> group(band); group; ++group) {
    const T* x = band.x + group.begin();
    auto product = hn::IfThenElse(repeated, one, vector_at(x + size - kStep));
    auto exponent = hn::Zero(d);
    int64_t i = 0;
    for (; i + 8 * kStep < size; i += 8 * kStep) {
      product = hn::Mul(product, hn::Mul(four_at(x + i), four_at(x + i + 4 * kStep)));
      move_exponents<T>(product, exponent);
    }
    for (; i + kStep < size; i += kStep) product = hn::Mul(product, vector_at(x + i));
    move_exponents<T>(product, exponent);
    if (band.width == 1) {
      T lanes[kStep];
      hn::StoreU(product, d, lanes);
      TAPEGRAD_UNROLL for (int64_t half = kStep / 2; half > 0; half /= 2) {
        for (int64_t lane = 0; lane < half; ++lane) lanes[lane] *= lanes[lane + half];
      }
      product = hn::Set(d, lanes[0]);
      exponent = hn::SumOfLanes(d, exponent);
      move_exponents<T>(product, exponent);
    }
    group.write(values, product);
    group.write(exponents, exponent);
  }
}

template <class T>
void apply_exponents(T* out, const T* values, const T* exponents, int64_t count) {
  using Format = FloatFormat<T>;
  const Full<T> d;
  const auto clamped = [&](auto exponent) HWY_ATTR {
    return hn::Min(hn::Max(exponent, hn::Set(d, 1 - Format::kBias)), hn::Set(d, Format::kBias));
  };
  const auto power_of = [&](auto exponent) HWY_ATTR {
    const auto biased = hn::Add(exponent, hn::Set(d, Format::kWhole + Format::kBias));
    return hn::BitCast(d, hn::ShiftLeft<Format::kFractionBits>(
                              hn::BitCast(hn::RebindToUnsigned<Full<T>>(), biased)));
  };
  for (Group<T> group(one_value_each<T>(count)); group; ++group) {
    // Three steps take even a subnormal value across the whole range.
    auto value = group.read(values);
    auto left = group.read(exponents);
    for (int i = 0; i < 3; ++i) {
      const auto step = clamped(left);
      value = hn::Mul(value, power_of(step));
      left = hn::Sub(left, step);
    }
    group.write(out, value);
  }
}

template <class T>
constexpr SliceKernels<T> kSliceKernels{find_extreme_offsets<true>, find_extreme_offsets<false>,
                                        multiply_band, apply_exponents};

void list_slice_kernels(SliceKernels<float>* narrow, SliceKernels<double>* wide) {
  if (narrow != nullptr) *narrow = kSliceKernels<float>;
  if (wide != nullptr) *wide = kSliceKernels<double>;
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(list_slice_kernels);
TAPEGRAD_DEFINE_BEST(SliceKernels, list_slice_kernels);

}  // namespace tapegrad::kernels
#endif
