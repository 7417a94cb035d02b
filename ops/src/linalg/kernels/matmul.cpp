#include "ops/src/linalg/kernels/matmul.h"

#include <algorithm>

#include "ops/src/common/float_arrays.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// The factor as a stack of matrices; a vector gets a new axis of size one at `new_axis`.
Tensor as_stack(Factor factor, int64_t new_axis) {
  Layout layout = layout_of(factor.tensor);
  if (layout.shape.ndim() == 1) {
    layout.shape = with_axis_inserted(layout.shape, new_axis, 1);
    layout.strides = with_axis_inserted(layout.strides, new_axis, 0);
  } else if (factor.transposed) {
    std::swap(layout.shape[-1], layout.shape[-2]);
    std::swap(layout.strides[-1], layout.strides[-2]);
  }
  return alias(factor.tensor, std::move(layout));
}

/// The usual case, which needs no views.
Tensor multiply_matrices(Factor a, Factor b, const Tensor& bias) {
  const int64_t rows = a.tensor.size(a.transposed ? 1 : 0);
  const int64_t depth = a.tensor.size(a.transposed ? 0 : 1);
  const int64_t columns = b.tensor.size(b.transposed ? 0 : 1);
  Tensor out = allocate({rows, columns}, a.tensor.dtype());
  visit_float(out.dtype(), [&]<class T>() {
    const auto matrix = [](Factor x) {
      const Matrix<T> plain{elements<T>(x.tensor), x.tensor.strides()[0], x.tensor.strides()[1]};
      return x.transposed ? plain.transposed() : plain;
    };
    gemm<T>({rows, columns, depth, matrix(a), matrix(b), elements<T>(out), columns,
             elements_or_null<T>(bias)});
  });
  return out;
}

template <class T>
void multiply_stacks(T* out, const Shape& batch, const Tensor& a, const Tensor& b, const T* bias) {
  const int64_t rows = a.size(-2);
  const int64_t depth = a.size(-1);
  const int64_t columns = b.size(-1);
  const auto multiply_range = [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at) {
      gemm<T>({rows, columns, depth, matrix_at<T>(a, batch, at), matrix_at<T>(b, batch, at),
               out + at * rows * columns, columns, bias});
    }
  };
  const int64_t count = batch.numel();
  const double each = gemm_nanoseconds<T>(rows, columns, depth);
  if (each > 10 * kSerialNanoseconds && count < 4 * available_threads()) {
    multiply_range(0, count);
  } else {
    split_work(count, each + 50, multiply_range);
  }
}

/// When b is a single matrix, a's batch axes merge into its rows if the strides allow, which gives
/// one product.
Tensor with_batch_as_rows(const Tensor& a) {
  const int64_t depth = a.size(-1);
  std::optional<Layout> rows = reshaped(layout_of(a), {a.numel() / depth, depth});
  return rows ? alias(a, std::move(*rows)) : a;
}

void multiply_others(const Tensor& out, const Shape& batch, const Tensor& a, const Tensor& b) {
  const DType wide = is_complex(out.dtype()) ? DType::Complex128 : DType::Int64;
  const auto widened = [&](const Tensor& x) {
    Tensor stack = allocate(batch + Shape{x.size(-2), x.size(-1)}, wide);
    copy(stack, x);
    return stack;
  };
  const Tensor products = allocate(out.shape(), wide);
  matmul_on_eigen(products, widened(a), widened(b));
  copy(out, products);
}

}  // namespace

Tensor matmul(Factor a, Factor b, const Tensor& bias) {
  const DType dtype = a.tensor.dtype();
  if (is_floating(dtype) && a.tensor.ndim() == 2 && b.tensor.ndim() == 2 && a.tensor.numel() > 0 &&
      b.tensor.numel() > 0) {
    return multiply_matrices(a, b, bias);
  }
  Tensor left = as_stack(a, 0);
  const Tensor right = as_stack(b, 1);
  const auto batch_of = [](const Tensor& x) { return subshape(x.shape(), 0, x.ndim() - 2); };
  Shape batch = broadcast_shapes(batch_of(left), batch_of(right));
  Shape shape = batch;
  if (a.tensor.ndim() > 1) shape.push_back(left.size(-2));
  if (b.tensor.ndim() > 1) shape.push_back(right.size(-1));
  Tensor out = allocate(shape, dtype);
  if (out.numel() == 0) return out;
  if (left.size(-1) == 0) {
    bias.defined() ? copy(out, bias) : fill(out, 0);
    return out;
  }
  if (right.ndim() == 2) {
    left = with_batch_as_rows(left);
    batch = batch_of(left);
  }
  if (!is_floating(dtype)) {
    multiply_others(out, batch, left, right);
    return out;
  }
  visit_float(dtype, [&]<class T>() {
    multiply_stacks(elements<T>(out), batch, left, right, elements_or_null<T>(bias));
  });
  return out;
}

}  // namespace tapegrad::kernels
