#include "ops/src/fuse/kernels/chain.h"

#include <algorithm>

#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/fuse/kernels/chain.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Enough to pay for choosing a link's op, in half of AVX2's registers.
constexpr int kChainVectors = 8;

template <int kVectors, class V, class Read>
HWY_INLINE void apply_link(Chain::Op op, V (&x)[kVectors], const Read& read) {
  const auto each = [&](const auto& combine) HWY_ATTR {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) x[v] = combine(x[v], read(v));
  };
  using Op = Chain::Op;
  if (op == Op::Multiply) return each([](V a, V b) HWY_ATTR { return hn::Mul(a, b); });
  if (op == Op::Load) return each([](V, V b) HWY_ATTR { return b; });
  if (op == Op::Add) return each([](V a, V b) HWY_ATTR { return hn::Add(a, b); });
  if (op == Op::Subtract) return each([](V a, V b) HWY_ATTR { return hn::Sub(a, b); });
  if (op == Op::SubtractFrom) return each([](V a, V b) HWY_ATTR { return hn::Sub(b, a); });
  if (op == Op::Divide) return each([](V a, V b) HWY_ATTR { return hn::Div(a, b); });
  each([](V a, V b) HWY_ATTR { return hn::Div(b, a); });
}

/// `count` fills a vector. The vectors of a short tile overlap, which is safe in place since a link
/// loads or stores them all.
template <int kVectors, class D>
HWY_INLINE void run_tiles(D d, const Chain& chain, std::byte* const* slots, int64_t count) {
  using T = hn::TFromD<D>;
  constexpr auto kWidth = static_cast<int64_t>(hn::MaxLanes(D()));
  const Chain::Link* const links = chain.links.data();
  const Chain::Link* const end = links + chain.links.size();
  for (int64_t first = 0, size = 0; first < count; first += size) {
    const int64_t left = count - first;
    size = left <= kVectors * kWidth ? left : std::min(kVectors * kWidth, left - kWidth);
    int64_t at[kVectors];
    hn::Vec<D> x[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      at[v] = first + std::min(v * kWidth, size - kWidth);
      x[v] = hn::Zero(d);
    }
    for (const Chain::Link* link = links; link != end; ++link) {
      T* const data = reinterpret_cast<T*>(slots[link->slot]);
      if (link->op == Chain::Op::Store) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) hn::StoreU(x[v], d, data + at[v]);
      } else if (link->is_single) {
        const auto value = hn::Set(d, *data);
        apply_link(link->op, x, [&](int) HWY_ATTR { return value; });
      } else {
        apply_link(link->op, x, [&](int v) HWY_ATTR { return hn::LoadU(d, data + at[v]); });
      }
    }
  }
}

template <class T>
void run_chain(const Chain& chain, std::byte* const* slots, int64_t count) {
  const hn::ScalableTag<T> d;
  if (count >= static_cast<int64_t>(hn::Lanes(d))) {
    run_tiles<kChainVectors>(d, chain, slots, count);
  } else {
    run_tiles<1>(hn::CappedTag<T, 1>(), chain, slots, count);
  }
}

/// Only eight terms at a time are added in their own type. The compiler vectorises the lanes.
template <class T>
void sum_block(void* out, const void* const* inputs, int64_t count) {
  constexpr int64_t kWidth = 16;
  const T* terms = static_cast<const T*>(inputs[0]);
  double lanes[kWidth] = {};
  for (; count >= 8 * kWidth; count -= 8 * kWidth, terms += 8 * kWidth) {
#pragma GCC unroll 1
    for (int64_t i = 0; i < kWidth; ++i) {
      const auto pair = [&](int64_t row) HWY_ATTR {
        return terms[row * kWidth + i] + terms[(row + 1) * kWidth + i];
      };
      lanes[i] += (pair(0) + pair(2)) + (pair(4) + pair(6));
    }
  }
  for (; count >= kWidth; count -= kWidth, terms += kWidth) {
#pragma GCC unroll 1
    for (int64_t i = 0; i < kWidth; ++i) lanes[i] += terms[i];
  }
  double rest = 0;
#pragma GCC unroll 1
  for (int64_t i = 0; i < count; ++i) rest += terms[i];
  for (int64_t half = kWidth / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  *static_cast<double*>(out) = lanes[0] + rest;
}

decltype(Chain::run) chain_runner(bool is_wide) {
  return is_wide ? run_chain<double> : run_chain<float>;
}

ContiguousLoop block_summer(bool is_wide) { return is_wide ? sum_block<double> : sum_block<float>; }

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(chain_runner);
HWY_EXPORT(block_summer);

Chain::Chain(DType dtype) : run(TAPEGRAD_DISPATCH(chain_runner)(dtype == DType::Float64)) {}

ContiguousLoop sum_loop_for(DType dtype) {
  return TAPEGRAD_DISPATCH(block_summer)(dtype == DType::Float64);
}

}  // namespace tapegrad::kernels
#endif
