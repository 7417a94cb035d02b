#include <limits>
#include <type_traits>

#include "ops/src/reductions/kernels/reduce.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/reductions/kernels/reduce_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/common/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// With two `kParts`, each pair of lanes is a complex factor.
template <ReduceOp kHow, class T, int kParts = 1>
class Reducer {
 public:
  static void run(const ReduceBlocks& blocks) {
    const auto [from, to, count, length, width, row_step, block_step, continues] = blocks;
    const T* x = static_cast<const T*>(from);
    T* out = static_cast<T*>(to);
    const bool is_packed = width == row_step && length * width >= kWidth;
    if (is_packed && kWidth % width == 0 && !continues) {
      for (int64_t at = 0; at < count; ++at) {
        store_halved(Full<T>(), row(x + at * block_step, length * width), out + at * width, width);
      }
    } else if (width >= kWidth) {
      for (int64_t at = 0; at < count; ++at) {
        columns(out + at * width, x + at * block_step, length, width, row_step, continues);
      }
    } else if (is_packed && length >= 4 * kWidth) {
      for (int64_t at = 0; at < count; ++at) {
        narrow_columns(out + at * width, x + at * block_step, length, width, continues);
      }
    } else {
      one_at_a_time(blocks);
    }
  }

 private:
  using enum ReduceOp;
  using One = hn::CappedTag<T, kParts>;
  static constexpr int64_t kWidth = kLanes<T>;
  static constexpr bool kAdds =
      kHow == Sum || kHow == SumOfSquares || kHow == SumOfSizes || kHow == Count;

  template <class D>
  static HWY_INLINE hn::Vec<D> identity(D d) {
    using Limits = std::numeric_limits<T>;
    if constexpr (kAdds) {
      return hn::Zero(d);
    } else if constexpr (kParts == 2) {
      return hn::OddEven(hn::Zero(d), hn::Set(d, 1));
    } else if constexpr (kHow == Product) {
      return hn::Set(d, 1);
    } else if constexpr (Limits::has_infinity) {
      return hn::Set(d, kHow == Min ? Limits::infinity() : -Limits::infinity());
    } else {
      return hn::Set(d, kHow == Min ? Limits::max() : Limits::min());
    }
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> term(D d, const T* x) {
    const auto values = hn::LoadU(d, x);
    if constexpr (kHow == SumOfSquares) return hn::Mul(values, values);
    if constexpr (kHow == SumOfSizes) return hn::Abs(values);
    if constexpr (kHow == Count)
      return hn::IfThenZeroElse(hn::Eq(values, hn::Zero(d)), hn::Set(d, 1));
    return values;
  }

  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    if constexpr (kAdds) {
      return hn::Add(a, b);
#if HWY_TARGET != HWY_SCALAR
    } else if constexpr (kParts == 2) {
      const hn::DFromV<V> d;
      const auto crossed = hn::Mul(hn::Reverse2(d, a), hn::DupOdd(b));
      return hn::MulAdd(a, hn::DupEven(b), hn::OddEven(crossed, hn::Neg(crossed)));
#endif
    } else if constexpr (kHow == Product) {
      return hn::Mul(a, b);
    } else if constexpr (std::is_integral_v<T>) {
      return kHow == Min ? hn::Min(a, b) : hn::Max(a, b);
    } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
      // x86 returns the second operand if either is NaN, and a mask of all ones is a NaN too.
      return hn::Or(kHow == Min ? hn::Min(b, a) : hn::Max(b, a),
                    hn::VecFromMask(hn::DFromV<V>(), hn::IsNaN(b)));
#else
      return hn::IfThenElse(hn::Or(kHow == Min ? hn::Lt(b, a) : hn::Gt(b, a), hn::IsNaN(b)), b, a);
#endif
    }
  }

  /// Combines `result` with the terms at `count` places that are `step` apart.
  template <class D>
  static HWY_INLINE hn::Vec<D> fold(D d, hn::Vec<D> result, const T* x, int64_t count,
                                    int64_t step) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      const T* at = x + i * step;
      result = combine(result, combine(combine(term(d, at), term(d, at + step)),
                                       combine(term(d, at + 2 * step), term(d, at + 3 * step))));
    }
    for (int64_t rest = 0; rest < (count & 3); ++rest) {
      result = combine(result, term(d, x + (i + rest) * step));
    }
    return result;
  }

  /// Folds at least a vector's worth of contiguous elements into one vector.
  static HWY_INLINE hn::Vec<Full<T>> row(const T* x, int64_t length) {
    const Full<T> d;
    // The last vector overlaps the one before.
    const int64_t whole = (length - 1) / kWidth;
    auto lanes = term(d, x + length - kWidth);
    if constexpr (kHow != Max && kHow != Min) {
      const auto repeated = hn::FirstN(d, static_cast<size_t>(-length & (kWidth - 1)));
      lanes = hn::IfThenElse(repeated, identity(d), lanes);
    }
    // Sums of sums keep the rounding error small.
    constexpr int64_t kChain = 128;
    for (int64_t i = 0; i < whole; i += kChain) {
      lanes =
          combine(lanes, fold(d, identity(d), x + i * kWidth, HWY_MIN(kChain, whole - i), kWidth));
    }
    return lanes;
  }

  /// Combines the halves of `lanes` until `width` of them are left, and stores those.
  template <class D>
  static HWY_INLINE void store_halved(D d, hn::Vec<D> lanes, T* out,
                                      [[maybe_unused]] int64_t width) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(D()));
                  kCount > kParts) {
      if (width < kCount) {
        const hn::Half<D> half;
        return store_halved(half, combine(hn::LowerHalf(half, lanes), hn::UpperHalf(half, lanes)),
                            out, width);
      }
    }
#endif
    hn::StoreU(lanes, d, out);
  }

  static HWY_NOINLINE void columns(T* out, const T* x, int64_t length, int64_t width, int64_t step,
                                   bool continues) {
    const Full<T> d;
    // A few rows at a time, since the hardware prefetcher follows only so many.
    const int64_t rows_at_once = width * int64_t{sizeof(T)} > 256 ? 8 : 64;
    const int64_t last = width - kWidth;
    for (int64_t first = 0; first < length; first += rows_at_once, continues = true) {
      const int64_t rows = HWY_MIN(rows_at_once, length - first);
      // The last vector overlaps the one before, so it must not start from that one's results.
      const auto before_last = continues ? hn::LoadU(d, out + last) : identity(d);
      for (int64_t i = 0; i < width; i += kWidth) {
        const int64_t at = HWY_MIN(i, last);
        const auto before = at == last || !continues ? before_last : hn::LoadU(d, out + at);
        hn::StoreU(fold(d, before, x + first * step + at, rows, step), d, out + at);
      }
    }
  }

  /// Contiguous rows that do not fill a vector are taken `kWidth` at a time, as one wide row.
  static HWY_NOINLINE void narrow_columns(T* out, const T* x, int64_t length, int64_t width,
                                          bool continues) {
    const One d;
    T wide[kWidth * kWidth];
    columns(wide, x, length / kWidth, kWidth * width, kWidth * width, false);
    const int64_t done = length & -kWidth;
    one_at_a_time({x + done * width, out, 1, length - done, width, width, 0, continues});
    for (int64_t i = 0; i < width; i += kParts) {
      auto result = hn::LoadU(d, out + i);
      for (int64_t at = i; at < kWidth * width; at += width) {
        result = combine(result, hn::LoadU(d, wide + at));
      }
      hn::StoreU(result, d, out + i);
    }
  }

  /// Gives the bits that `columns` does.
  static HWY_NOINLINE void one_at_a_time(const ReduceBlocks& blocks) {
    const auto [from, to, count, length, width, row_step, block_step, continues] = blocks;
    const One d;
    for (int64_t at = 0; at < count; ++at) {
      for (int64_t i = 0; i < width; i += kParts) {
        T* out = static_cast<T*>(to) + at * width + i;
        auto result = continues ? hn::LoadU(d, out) : identity(d);
        if (length > 0) {
          result =
              fold(d, result, static_cast<const T*>(from) + at * block_step + i, length, row_step);
        }
        hn::StoreU(result, d, out);
      }
    }
  }
};

template <class T>
ReduceKernel extreme_reducer(ReduceOp how) {
  return how == ReduceOp::Max ? Reducer<ReduceOp::Max, T>::run : Reducer<ReduceOp::Min, T>::run;
}

template <class T>
ReduceKernel float_reducer(ReduceOp how, bool has_parts) {
  switch (how) {
    case ReduceOp::Sum: return Reducer<ReduceOp::Sum, T>::run;
    case ReduceOp::SumOfSquares: return Reducer<ReduceOp::SumOfSquares, T>::run;
    case ReduceOp::SumOfSizes: return Reducer<ReduceOp::SumOfSizes, T>::run;
    case ReduceOp::Count: return Reducer<ReduceOp::Count, T>::run;
    case ReduceOp::Product:
      if (!has_parts) return Reducer<ReduceOp::Product, T>::run;
      if constexpr (kLanes < T >> 1) return Reducer<ReduceOp::Product, T, 2>::run;
      return nullptr;
    default: return extreme_reducer<T>(how);
  }
}

ReduceKernel find_reducer(ReduceOp how, DType dtype) {
  switch (dtype) {
    case DType::Float32: return float_reducer<float>(how, false);
    case DType::Float64: return float_reducer<double>(how, false);
    case DType::Complex64: return float_reducer<float>(how, true);
    case DType::Complex128: return float_reducer<double>(how, true);
    case DType::Int32: return extreme_reducer<int32_t>(how);
    case DType::Int64:
      if (how == ReduceOp::Count) return Reducer<ReduceOp::Count, uint64_t>::run;
      // Unsigned arithmetic wraps where signed would overflow.
      return how == ReduceOp::Sum ? Reducer<ReduceOp::Sum, uint64_t>::run
                                  : extreme_reducer<int64_t>(how);
    default: return extreme_reducer<uint8_t>(how);
  }
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(find_reducer);

ReduceKernel vector_reduce_kernel(ReduceOp how, DType dtype) {
  return TAPEGRAD_DISPATCH(find_reducer)(how, dtype);
}

}  // namespace tapegrad::kernels
#endif
