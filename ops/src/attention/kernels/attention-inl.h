// Internal interface, open to grad_ops/src/attention/.
// What attention's forward and backward kernels share.
// Compiled once for each instruction set: include it after <hwy/highway.h>.
#if defined(TAPEGRAD_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_ATTENTION_INL_H
#undef TAPEGRAD_ATTENTION_INL_H
#else
#define TAPEGRAD_ATTENTION_INL_H
#endif

#include <algorithm>

#include "ops/src/attention/kernels/attention.h"
#include "ops/src/common/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {

template <class T>
using Columns = hn::CappedTag<T, kQueryUnit>;

/// The sum of `term(key)`, in blocks, which keep the error of a long sum small.
template <class D, class Term>
HWY_INLINE hn::Vec<D> sum_keys(D d, int64_t keys, Term term) {
  constexpr int64_t kBlock = 64;
  auto total = hn::Zero(d);
  for (int64_t first = 0; first < keys; first += kBlock) {
    auto sum = hn::Zero(d);
    const int64_t last = std::min(keys, first + kBlock);
    for (int64_t key = first; key < last; ++key) sum = hn::Add(sum, term(key));
    total = hn::Add(total, sum);
  }
  return total;
}

}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
