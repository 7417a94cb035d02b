#include <algorithm>
#include <cmath>

#include "ops/src/kernels/softmax.h"
#include "tensor/src/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/kernels/softmax_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/src/kernels/rows-inl.h"
#include "ops/src/kernels/vector_maths-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

using tapegrad::HWY_NAMESPACE::exp_of;

/// `out` may be x. All rows go through at once, so short ones still fill the vectors.
template <class T>
HWY_NOINLINE void exponentiate(T* out, const T* x, int64_t count) {
  const Full<T> d;
  const int64_t whole = count & -kLanes<T>;
  for (int64_t i = 0; i < whole; i += kLanes<T>)
    hn::StoreU(exp_of(d, hn::LoadU(d, x + i)), d, out + i);
  if (whole == count) return;
  T tail[kLanes<T>] = {};
  std::copy(x + whole, x + count, tail);
  hn::StoreU(exp_of(d, hn::LoadU(d, tail)), d, tail);
  std::copy_n(tail, count - whole, out + whole);
}

/// Writes `exp(x - largest)` for each row, and passes that largest element to `note(row, largest)`.
template <class T, class Note>
HWY_INLINE void shifted_exponentials(T* out, const T* x, int64_t rows, int64_t length, Note note) {
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t at = row * length;
    const T largest = extreme_of_row<true>(x + at, length);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Sub(hn::LoadU(d, x + at + i), hn::Set(d, largest)), d, out + at + i);
    });
    note(row, largest);
  }
  exponentiate(out, out, rows * length);
}

template <class T>
void softmax_rows(T* out, const T* x, int64_t rows, int64_t length) {
  shifted_exponentials(out, x, rows, length, [](int64_t, T) {});
  for (T* row = out; row != out + rows * length; row += length) {
    const T factor = 1 / sum_row(row, length);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(hn::Mul(hn::LoadU(d, row + i), hn::Set(d, factor)), d, row + i);
    });
  }
}

template <class T>
void log_softmax_rows(T* out, const T* x, int64_t rows, int64_t length) {
  constexpr int64_t kBatch = 64;
  T largest[kBatch];
  for (; rows > 0; rows -= kBatch) {
    const int64_t count = std::min(kBatch, rows);
    shifted_exponentials(out, x, count, length,
                         [&](int64_t row, T value) { largest[row] = value; });
    for (int64_t row = 0; row < count; ++row, out += length, x += length) {
      const T shift = largest[row];
      const T log_sum = std::log(sum_row(out, length));
      // Two subtractions, because a large shift would swallow the logarithm.
      for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
        const auto shifted = hn::Sub(hn::LoadU(d, x + i), hn::Set(d, shift));
        hn::StoreU(hn::Sub(shifted, hn::Set(d, log_sum)), d, out + i);
      });
    }
  }
}

template <class T>
void softmax_grad_rows(T* out, const T* y, const T* grad, int64_t rows, int64_t length) {
  for (int64_t at = 0; at < rows * length; at += length) {
    const T expected = dot_row(y + at, grad + at, length);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto excess = hn::Sub(hn::LoadU(d, grad + at + i), hn::Set(d, expected));
      hn::StoreU(hn::Mul(hn::LoadU(d, y + at + i), excess), d, out + at + i);
    });
  }
}

template <class T>
void log_softmax_grad_rows(T* out, const T* y, const T* grad, int64_t rows, int64_t length) {
  exponentiate(out, y, rows * length);
  for (int64_t at = 0; at < rows * length; at += length) {
    const T total = sum_row(grad + at, length);
    for_lanes<T>(length, [=](auto d, int64_t i) HWY_ATTR {
      const auto share = hn::LoadU(d, out + at + i);
      hn::StoreU(hn::NegMulAdd(share, hn::Set(d, total), hn::LoadU(d, grad + at + i)), d,
                 out + at + i);
    });
  }
}

template <class T>
void list_for(SoftmaxKernels<T>* table) {
  if (table == nullptr) return;
  *table = {softmax_rows<T>, log_softmax_rows<T>, softmax_grad_rows<T>, log_softmax_grad_rows<T>};
}

void list_softmax_kernels(SoftmaxKernels<float>* narrow, SoftmaxKernels<double>* wide) {
  list_for(narrow);
  list_for(wide);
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
