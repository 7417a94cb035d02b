#include "nn/src/optim/kernels/vectors.h"

#include <algorithm>
#include <numeric>

#include "tensor/src/core/raw.h"
#include "tensor/src/loops/simd.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nn/src/optim/kernels/vectors.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D, class T>
HWY_INLINE hn::Vec<D> load_doubles(D d, const T* from) {
  if constexpr (std::is_same_v<T, double>) {
    return hn::LoadU(d, from);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

template <class T>
double sum_products(const T* x, const T* y, int64_t count) {
  const hn::ScalableTag<double> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  hn::Vec<decltype(d)> sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  int64_t i = 0;
  while (i + 4 * lanes <= count) {
    for (auto& sum : sums) {
      sum = hn::MulAdd(load_doubles(d, x + i), load_doubles(d, y + i), sum);
      i += lanes;
    }
  }
  const auto all = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
  double total = hn::GetLane(hn::SumOfLanes(d, all));
  for (; i < count; ++i) total += static_cast<double>(x[i]) * static_cast<double>(y[i]);
  return total;
}

template <class T>
void add_multiples(T* out, T a, const T* x, T b, const T* y, int64_t count) {
  const auto add_at = [=](auto d, int64_t i) HWY_ATTR {
    const auto second = hn::Mul(hn::Set(d, b), hn::LoadU(d, y + i));
    hn::StoreU(hn::MulAdd(hn::Set(d, a), hn::LoadU(d, x + i), second), d, out + i);
  };
  const hn::ScalableTag<T> wide;
  const auto lanes = static_cast<int64_t>(hn::Lanes(wide));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) add_at(wide, i);
  for (; i < count; ++i) add_at(hn::CappedTag<T, 1>(), i);
}

/// The sum of `run(begin, count)` over blocks that stay in the first-level cache.
template <class Run>
double sum_over_blocks(int64_t length, const Run& run) {
  constexpr int64_t kBlock = 1024;
  constexpr double kNanosecondsPerBlock = 250;
  if (length <= kBlock) return run(int64_t{0}, length);
  PoolVector<double> sums(static_cast<size_t>(ceil_div(length, kBlock)));
  split_work(std::ssize(sums), kNanosecondsPerBlock, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      sums[static_cast<size_t>(i)] = run(i * kBlock, std::min(kBlock, length - i * kBlock));
    }
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

template <class T>
double inner_product_as(const Tensor& x, const Tensor& y) {
  return sum_over_blocks(x.numel(),
                         [x = elements<T>(x), y = elements<T>(y)](int64_t at, int64_t count) {
                           return sum_products(x + at, y + at, count);
                         });
}

template <class T>
double combine_as(const Tensor& out, double a, const Tensor& x, double b, const Tensor& y,
                  const Tensor& z) {
  return sum_over_blocks(
      x.numel(), [a, b, out = elements<T>(out), x = elements<T>(x), y = elements<T>(y),
                  z = elements_or_null<T>(z)](int64_t at, int64_t count) {
        add_multiples(out + at, static_cast<T>(a), x + at, static_cast<T>(b), y + at, count);
        return z != nullptr ? sum_products(out + at, z + at, count) : 0;
      });
}

double inner_product_of(const Tensor& x, const Tensor& y) {
  return (x.dtype() == DType::Float32 ? inner_product_as<float> : inner_product_as<double>)(x, y);
}

double combination_of(const Tensor& out, double a, const Tensor& x, double b, const Tensor& y,
                      const Tensor& z) {
  return (x.dtype() == DType::Float32 ? combine_as<float> : combine_as<double>)(out, a, x, b, y, z);
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(inner_product_of);
HWY_EXPORT(combination_of);

double inner_product(const Tensor& x, const Tensor& y) {
  return TAPEGRAD_DISPATCH(inner_product_of)(x, y);
}

double combine_vectors(const Tensor& out, double a, const Tensor& x, double b, const Tensor& y,
                       const Tensor& z) {
  return TAPEGRAD_DISPATCH(combination_of)(out, a, x, b, y, z);
}

}  // namespace tapegrad::kernels
#endif
