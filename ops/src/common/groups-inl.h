// Internal interface, open to grad_ops/.
// The passes that a kernel makes over a band: see Note [Bands]. Compiled once for each instruction
// set: include it after <hwy/highway.h>.
#if defined(TAPEGRAD_GROUPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_GROUPS_INL_H
#undef TAPEGRAD_GROUPS_INL_H
#else
#define TAPEGRAD_GROUPS_INL_H
#endif

#include <cstdint>
#include <cstring>

#include "ops/src/common/bands.h"
#include "ops/src/common/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

template <class T>
using VectorOf = hn::Vec<Full<T>>;

template <class T>
HWY_INLINE VectorOf<T> vector_at(const T* values) {
  return hn::LoadU(Full<T>(), values);
}

/// Several terms, or their sums.
template <class T, int kCount>
struct Vectors {
  VectorOf<T> at[kCount];

  HWY_INLINE Vectors operator+(Vectors other) const {
    TAPEGRAD_UNROLL for (int i = 0; i < kCount; ++i) other.at[i] = hn::Add(at[i], other.at[i]);
    return other;
  }
  HWY_INLINE Vectors operator-(Vectors other) const {
    TAPEGRAD_UNROLL for (int i = 0; i < kCount; ++i) other.at[i] = hn::Sub(at[i], other.at[i]);
    return other;
  }
};

/// One group of a band. A pass calls its argument with the offset, in the band's arrays, of each
/// vector; the last may overlap the one before. A value for each slice is a vector too: a slice
/// that has a group to itself has that value in every lane.
template <class T>
class Group {
 public:
  using V = VectorOf<T>;
  static constexpr int64_t kStep = kLanes<T>;

  HWY_INLINE explicit Group(const BandShape& band)
      : count_(band.count), length_(band.length), width_(band.width), end_(length_ * width_) {}

  HWY_INLINE explicit operator bool() const { return slice_ < count_; }
  HWY_INLINE void operator++() {
    slice_ += width_;
    begin_ = end_;
    end_ += length_ * width_;
  }

  /// The offset of its first element.
  HWY_INLINE int64_t begin() const { return begin_; }

  /// These take an array with a value for each slice of the band.
  HWY_INLINE V read(const T* values) const {
    if (width_ == 1) return hn::Set(Full<T>(), values[slice_]);
    if (HWY_LIKELY(slice_ + kStep <= count_)) return vector_at(values + slice_);
    T lanes[kStep] = {};
    copy_few(lanes, values + slice_, count_ - slice_);
    return vector_at(lanes);
  }

  HWY_INLINE void write(T* values, V value) const {
    if (width_ == 1) {
      values[slice_] = hn::GetLane(value);
    } else if (HWY_LIKELY(slice_ + kStep <= count_)) {
      hn::StoreU(value, Full<T>(), values + slice_);
    } else {
      T lanes[kStep];
      hn::StoreU(value, Full<T>(), lanes);
      copy_few(values + slice_, lanes, count_ - slice_);
    }
  }

  /// From an array with a value for each position in a slice, those of the vector at `offset`.
  HWY_INLINE V at_position(const T* values, int64_t offset) const {
    const auto within = static_cast<size_t>(offset - begin_);
    return width_ == 1 ? vector_at(values + within) : hn::Set(Full<T>(), values[within / kStep]);
  }

  /// Stores what `values` returns. That may read `out` at its own offset.
  template <class Values>
  HWY_INLINE void map(T* out, Values values) const {
    store(out + begin_, values);
  }

  /// Adds what `terms` returns to `sums`, which are laid out as one group.
  template <class Terms>
  HWY_INLINE void add_to(T* sums, Terms terms) const {
    store(sums, [=, first = begin_](int64_t i)
                    HWY_ATTR { return hn::Add(vector_at(sums + (i - first)), terms(i)); });
  }

  /// The largest or smallest in each slice. Where there is a NaN, it may be any element.
  template <bool kLargest, class Values>
  HWY_INLINE V extreme(Values values) const {
    const auto pick = [](V a, V b) HWY_ATTR { return kLargest ? hn::Max(a, b) : hn::Min(a, b); };
    V best = values(end_ - kStep);
    int64_t i = begin_;
    for (; i + 4 * kStep < end_; i += 4 * kStep) {
      best = pick(best, pick(pick(values(i), values(i + kStep)),
                             pick(values(i + 2 * kStep), values(i + 3 * kStep))));
    }
    for (; i + kStep < end_; i += kStep) best = pick(best, values(i));
    if (width_ > 1) return best;
    const Full<T> d;
    return hn::Set(d, hn::GetLane(kLargest ? hn::MaxOfLanes(d, best) : hn::MinOfLanes(d, best)));
  }

  /// The sums, in each slice, of the `Vectors` that `terms` returns. Terms that are slow to compute
  /// gain nothing from being unrolled. The error hardly grows with the length.
  template <int kCount, bool kUnrolls = true, class Terms>
  HWY_INLINE Vectors<T, kCount> sums(Terms terms) const {
    constexpr int64_t kStride = (kUnrolls ? 4 : 1) * kStep;
    const Full<T> d;
    Vectors<T, kCount> sum;
    TAPEGRAD_UNROLL for (V& lanes : sum.at) lanes = hn::Zero(d);
    Vectors<T, kCount> total = sum;
    int64_t i = begin_;
    while (true) {
      const int64_t block_end = HWY_MIN(end_, i + 32 * kStride);
      for (; i + kStride <= block_end; i += kStride) {
        if constexpr (kUnrolls) {
          sum =
              sum + ((terms(i) + terms(i + kStep)) + (terms(i + 2 * kStep) + terms(i + 3 * kStep)));
        } else {
          sum = sum + terms(i);
        }
      }
      if (block_end == end_) break;
      // What this addition rounds away starts the next block.
      const Vectors<T, kCount> next = total + sum;
      sum = sum - (next - total);
      // An infinite total loses nothing, and must not turn into NaN.
      TAPEGRAD_UNROLL for (V& lanes : sum.at) lanes =
          hn::IfThenElseZero(hn::IsFinite(lanes), lanes);
      total = next;
    }
    for (; i < end_; i += kStep) {
      const int64_t at = HWY_MIN(i, end_ - kStep);
      const auto repeated = hn::FirstN(d, static_cast<size_t>(i - at));
      Vectors<T, kCount> rest = terms(at);
      TAPEGRAD_UNROLL for (V& lanes : rest.at) lanes = hn::IfThenZeroElse(repeated, lanes);
      sum = sum + rest;
    }
    total = total + sum;
    if (width_ == 1) {
      TAPEGRAD_UNROLL for (V& lanes : total.at) lanes = hn::SumOfLanes(d, lanes);
    }
    return total;
  }

  template <bool kUnrolls = true, class Term>
  HWY_INLINE V sum(Term term) const {
    return sums<1, kUnrolls>([=](int64_t i) HWY_ATTR { return Vectors<T, 1>{term(i)}; }).at[0];
  }

 private:
  template <class Values>
  HWY_INLINE void store(T* to, Values values) const {
    const int64_t last = end_ - begin_ - kStep;
    const V last_values = values(begin_ + last);
    for (int64_t i = 0; i < last; i += kStep) hn::StoreU(values(begin_ + i), Full<T>(), to + i);
    hn::StoreU(last_values, Full<T>(), to + last);
  }

  static HWY_NOINLINE void copy_few(T* to, const T* from, int64_t count) {
    std::memcpy(to, from, static_cast<size_t>(count) * sizeof(T));
  }

  int64_t count_;
  int64_t length_;
  int64_t width_;
  int64_t slice_ = 0;
  int64_t begin_ = 0;
  int64_t end_;
};

/// For work on the values that `count` slices have given: their groups `read` and `write` a vector.
template <class T>
HWY_INLINE BandShape one_value_each(int64_t count) {
  return {0, count, 0, 0, 1, kLanes<T>};
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
