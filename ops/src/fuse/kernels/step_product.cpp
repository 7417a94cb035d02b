#include "ops/src/fuse/kernels/step_product.h"

#include <algorithm>

#include "ops/src/common/float_arrays.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::kernels {
namespace {

// From this many time steps on, a rearranged copy of the matrix pays for itself.
constexpr int64_t kWorthCopying = 8;
constexpr int64_t kMostCachedBytes = 1 << 20;
// Fewer rows leave the multipliers idle.
constexpr int64_t kFewestRows = 4;
constexpr int64_t kFewestColumns = 32;

AnyMatrix matrix_in(const Tensor& x) {
  return {bytes_of(x), x.strides()[0], x.strides()[1], x.dtype()};
}

}  // namespace

StepProduct::StepProduct(const Tensor& to, const Tensor& matrix, const Tensor& bias, int64_t steps)
    : rows_(to.size(1)),
      columns_(to.size(2)),
      depth_(matrix.size(0)),
      steps_(steps),
      result_(to.dtype()),
      matrix_(matrix),
      bias_(bias) {
  if (steps < kWorthCopying) return;
  if (!is_half(matrix.dtype()) && rows_ >= 2 * kFewestRows && columns_ >= kFewestColumns &&
      matrix.numel() * element_size(matrix.dtype()) <= kMostCachedBytes) {
    visit_float(result_, [&]<class T>() { pack<T>(); });
  } else if (!matrix.is_contiguous()) {
    matrix_ = copy_of(matrix);
  }
}

template <class T>
void StepProduct::pack() {
  const GemmKernels<T> kernels = GemmKernels<T>::best();
  const int64_t width = kernels.panel_columns;
  panels_ = filled({depth_, ceil_div(columns_, width) * width}, 0, result_);
  T* panel = elements<T>(panels_);
  for (int64_t k = 0; k < depth_; k += kDepthBlock) {
    const int64_t depth = std::min(kDepthBlock, depth_ - k);
    for (int64_t column = 0; column < columns_; column += width, panel += depth * width) {
      kernels.copy_matrix(panel, width, matrix_in(matrix_).from(k, column), depth,
                          std::min(width, columns_ - column));
    }
  }
}

void StepProduct::share_rows(RangeBody run_steps) const {
  if (!panels_.defined()) return run_steps(0, rows_);
  const int64_t parts = std::min<int64_t>(available_threads(), rows_ / kFewestRows);
  const double each = gemm_nanoseconds<float>(rows_ / parts, columns_, depth_);
  split_work(parts, each * static_cast<double>(steps_), [&](int64_t first, int64_t last) {
    run_steps(first * rows_ / parts, last * rows_ / parts);
  });
}

template <class T>
Product<T> StepProduct::product(std::byte* to, const std::byte* from) const {
  return {.rows = rows_,
          .columns = columns_,
          .depth = depth_,
          .a = {from, depth_, 1, matrix_.dtype()},
          .b = matrix_in(matrix_),
          .out = reinterpret_cast<T*>(to),
          .out_row_step = columns_,
          .bias = elements_or_null<T>(bias_),
          .accumulate = !bias_.defined()};
}

template <class T>
void StepProduct::multiply(std::byte* to, const std::byte* from, int64_t first,
                           int64_t last) const {
  Product<T> p = product<T>(to, from);
  if (!panels_.defined()) return gemm(p);
  const GemmKernels<T> kernels = GemmKernels<T>::best();
  const AnyMatrix a = p.a;
  p.rows = last - first;
  p.out += first * columns_;
  for (int64_t k = 0; k < depth_; k += kDepthBlock) {
    p.depth = std::min(kDepthBlock, depth_ - k);
    p.a = a.from(first, k);
    p.b = matrix_in(panels_).from(k, 0);
    kernels.by_packed(p);
    p.bias = nullptr;
    p.accumulate = true;
  }
}

void StepProduct::run(std::byte* to, const std::byte* from, int64_t first, int64_t last) const {
  if (is_half(result_)) return gemm_rounded(product<float>(nullptr, from), to, result_);
  visit_float(result_, [&]<class T>() { multiply<T>(to, from, first, last); });
}

}  // namespace tapegrad::kernels
