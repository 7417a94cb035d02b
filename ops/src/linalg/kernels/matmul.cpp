#include "ops/src/linalg/kernels/matmul.h"

#include <algorithm>

#include "ops/src/common/float_arrays.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/half_casts.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Like `visit_dtype`, with the type in which a floating or complex dtype is multiplied.
template <class Visit>
void visit_product_type(DType dtype, const Visit& visit) {
  if (dtype == DType::Complex64) return visit.template operator()<std::complex<float>>();
  if (dtype == DType::Complex128) return visit.template operator()<std::complex<double>>();
  visit_float(compute_dtype(dtype), visit);
}

/// The factor as a stack of matrices; a vector gets a new axis of size one at `new_axis`.
Tensor as_stack(Factor factor, int64_t new_axis) {
  if (factor.tensor.ndim() > 1 && !factor.transposed) return factor.tensor;
  Layout layout = layout_of(factor.tensor);
  if (layout.shape.ndim() == 1) {
    layout.shape = with_axis_inserted(layout.shape, new_axis, 1);
    layout.strides = with_axis_inserted(layout.strides, new_axis, 0);
  } else {
    std::swap(layout.shape[-1], layout.shape[-2]);
    std::swap(layout.strides[-1], layout.strides[-2]);
  }
  return alias(factor.tensor, std::move(layout));
}

Shape stack_shape(const Tensor& x) { return subshape(x.shape(), 0, x.ndim() - 2); }

/// What all the products of one call have in common. Their results are contiguous.
template <class T>
Product<T> common_product(int64_t rows, int64_t columns, int64_t depth, Factor a, Factor b,
                          const Tensor& bias) {
  Product<T> p{rows, columns, depth, {}, {}, nullptr, columns, elements_or_null<T>(bias)};
  p.conjugate_a = a.conjugated;
  p.conjugate_b = b.conjugated;
  return p;
}

/// Computes the matrix at one position of `out`.
template <class T>
[[gnu::noinline]] void multiply_into(const Tensor& out, int64_t position, Product<T>& p) {
  std::byte* to = bytes_of(out) + position * p.rows * p.columns * element_size(out.dtype());
  if constexpr (std::is_same_v<T, float>) {
    if (is_half(out.dtype())) return gemm_rounded(p, to, out.dtype());
  }
  p.out = reinterpret_cast<T*>(to);
  gemm(p);
}

/// The usual case, which needs no views.
Tensor multiply_matrices(Factor a, Factor b, const Tensor& bias) {
  const int64_t rows = a.tensor.size(a.transposed ? 1 : 0);
  const int64_t depth = a.tensor.size(a.transposed ? 0 : 1);
  const int64_t columns = b.tensor.size(b.transposed ? 0 : 1);
  Tensor out = allocate({rows, columns}, a.tensor.dtype());
  const auto matrix = [](Factor x) {
    const AnyMatrix plain(bytes_of(x.tensor), x.tensor.strides()[0], x.tensor.strides()[1],
                          x.tensor.dtype());
    return x.transposed ? plain.transposed() : plain;
  };
  visit_product_type(out.dtype(), [&]<class T>() {
    Product<T> p = common_product<T>(rows, columns, depth, a, b, bias);
    p.a = matrix(a);
    p.b = matrix(b);
    multiply_into(out, 0, p);
  });
  return out;
}

/// Threads share out the products, unless those are so few and large that each is shared out.
void split_products(int64_t count, double nanoseconds_each, RangeBody body) {
  if (nanoseconds_each > 20 * kSerialNanoseconds && count < 4 * available_threads()) {
    body(int64_t{0}, count);
  } else {
    split_work(count, nanoseconds_each, body);
  }
}

/// The last axes of the batch, as far as both operands cross them in equal steps.
Series innermost_series(const Shape& batch, const Tensor& a, const Tensor& b) {
  Series series;
  for (int64_t back = 1; back <= batch.ndim(); ++back) {
    const auto step = [=](const Tensor& x) {
      return back > x.ndim() - 2 || x.size(-2 - back) == 1 ? 0 : x.strides()[-2 - back];
    };
    if (series.count == 1) {
      series = {1, step(a), step(b)};
    } else if (batch[-back] > 1 && (step(a) != series.count * series.a_step ||
                                    step(b) != series.count * series.b_step)) {
      break;
    }
    series.count *= batch[-back];
  }
  return series;
}

/// `gemm_small` for 16-bit matrices of no more than `kSmallSide` rows, a few at a time.
void multiply_small_halves(Product<float> p, const Series& series, std::byte* out) {
  constexpr int64_t kSpace = 8 * kSmallSide * kSmallSide;
  float space[3][kSpace];
  const auto copy_matrix = GemmKernels<float>::best().copy_matrix;
  const AnyMatrix a = p.a, b = p.b;
  const int64_t a_size = p.rows * p.depth, b_size = p.depth * p.columns, size = p.rows * p.columns;
  const int64_t most = kSpace / std::max({a_size, b_size, size});
  for (int64_t first = 0; first < series.count; first += most) {
    const int64_t count = std::min(most, series.count - first);
    const auto widened = [&](float* to, AnyMatrix m, int64_t step, int64_t rows, int64_t columns) {
      m.data += first * step * element_size(m.dtype);
      if ((m.row_step == columns && m.column_step == 1) ||
          (m.row_step == 1 && m.column_step == rows)) {
        // A dense matrix is one row, and so is a dense series of them.
        const int64_t lines = step == rows * columns ? 1 : count;
        copy_matrix(to, rows * columns, {m.data, step, 1, m.dtype}, lines,
                    count / lines * rows * columns);
        return AnyMatrix(to, m.row_step, m.column_step);
      }
      for (int64_t at = 0; at < count; ++at) {
        const AnyMatrix item(m.data + at * step * element_size(m.dtype), m.row_step, m.column_step,
                             m.dtype);
        copy_matrix(to + at * rows * columns, columns, item, rows, columns);
      }
      return AnyMatrix(to, columns, 1);
    };
    p.a = widened(space[0], a, series.a_step, p.rows, p.depth);
    p.b = widened(space[1], b, series.b_step, p.depth, p.columns);
    p.out = space[2];
    gemm_small(p, {count, a_size, b_size});
    half_casts(a.dtype).round(out + first * size * element_size(a.dtype),
                              reinterpret_cast<std::byte*>(p.out), count * size);
  }
}

template <class T>
void multiply_small_series(const Tensor& out, int64_t position, Product<T>& p,
                           const Series& series) {
  std::byte* to = bytes_of(out) + position * p.rows * p.columns * element_size(out.dtype());
  if (out.dtype() == dtype_of<T>) {
    p.out = reinterpret_cast<T*>(to);
    gemm_small(p, series);
  } else if constexpr (std::is_same_v<T, float>) {
    multiply_small_halves(p, series, to);
  }
}

template <class T>
void multiply_dot_series(const Tensor& out, int64_t position, Product<T> p, Series series) {
  const int64_t size = element_size(out.dtype());
  std::byte* to = bytes_of(out) + position * size;
  if (out.dtype() == dtype_of<T>) {
    p.out = reinterpret_cast<T*>(to);
    return gemm_dots(p, series);
  }
  T sums[256];
  p.out = sums;
  for (int64_t left = series.count; left > 0; left -= series.count) {
    series.count = std::min<int64_t>(left, std::ssize(sums));
    gemm_dots(p, series);
    half_casts(out.dtype()).round(to, reinterpret_cast<std::byte*>(sums), series.count);
    to += series.count * size;
    p.a.data += series.count * series.a_step * size;
    p.b.data += series.count * series.b_step * size;
  }
}

template <class T>
void multiply_stacks(const Tensor& out, const Shape& batch, const Tensor& a, const Tensor& b,
                     const Product<T>& common) {
  const Series whole = innermost_series(batch, a, b);
  const bool are_small = !kIsComplex<T> && batch.numel() > 1 && common.rows <= kSmallSide &&
                         is_small(common.columns, common.depth);
  // A few long ones are better off with all the threads each.
  const bool are_dots = !kIsComplex<T> && !are_small && batch.numel() >= 8 && common.rows == 1 &&
                        common.columns == 1 && common.bias == nullptr && a.strides()[-1] == 1 &&
                        b.strides()[-2] == 1 && common.depth <= 65'536;
  const bool in_series = are_small || are_dots;
  const int64_t size = element_size(a.dtype());
  const double each = are_dots ? 0.02 * static_cast<double>(size * common.depth)
                               : gemm_nanoseconds<T>(common.rows, common.columns, common.depth);
  split_products(batch.numel(), each + (in_series ? 5 : 50), [&](int64_t at, int64_t last) {
    Product<T> p = common;
    for (Series series = whole; at < last; at += series.count) {
      series.count = std::min(last - at, whole.count - at % whole.count);
      p.a = any_matrix_at(a, batch, at);
      p.b = any_matrix_at(b, batch, at);
      if constexpr (!kIsComplex<T>) {
        if (are_small) multiply_small_series(out, at, p, series);
        if (are_dots) multiply_dot_series(out, at, p, series);
      }
      for (int64_t i = 0; !in_series && i < series.count; ++i) {
        if (i > 0) p.a.data += series.a_step * size;
        if (i > 0) p.b.data += series.b_step * size;
        multiply_into(out, at + i, p);
      }
    }
  });
}

/// When b is a single matrix, a's batch axes merge into its rows if the strides allow, which gives
/// one product.
Tensor with_batch_as_rows(const Tensor& a) {
  if (a.ndim() == 2) return a;
  const int64_t depth = a.size(-1);
  std::optional<Layout> rows = reshaped(layout_of(a), {a.numel() / depth, depth});
  return rows ? alias(a, std::move(*rows)) : a;
}

}  // namespace

[[gnu::noinline]] AnyMatrix any_matrix_at(const Tensor& x, const Shape& batch, int64_t position) {
  const int64_t* sizes = x.shape().end() - 2;
  const int64_t* strides = x.strides().end() - 2;
  int64_t offset = 0;
  for (int64_t back = 1; back <= x.ndim() - 2; ++back) {
    if (sizes[-back] != 1) offset += position % sizes[-back] * strides[-back];
    position /= batch.end()[-back];
  }
  return {bytes_of(x) + offset * element_size(x.dtype()), strides[0], strides[1], x.dtype()};
}

Tensor matmul(Factor a, Factor b, const Tensor& bias) {
  const DType dtype = a.tensor.dtype();
  if (is_differentiable(dtype) && a.tensor.ndim() == 2 && b.tensor.ndim() == 2 &&
      a.tensor.numel() > 0 && b.tensor.numel() > 0) {
    return multiply_matrices(a, b, bias);
  }
  Tensor left = as_stack(a, 0);
  const Tensor right = as_stack(b, 1);
  Shape batch = broadcast_shapes(stack_shape(left), stack_shape(right));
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
    batch = stack_shape(left);
  }
  if (!is_differentiable(dtype)) {
    integer_matmul(out, batch, left, right);
    return out;
  }
  visit_product_type(dtype, [&]<class T>() {
    multiply_stacks(out, batch, left, right,
                    common_product<T>(left.size(-2), right.size(-1), left.size(-1), a, b, bias));
  });
  return out;
}

Tensor summed_matmul(Factor a, Factor b, const Shape& shape) {
  const Tensor left = as_stack(a, 0);
  const Tensor right = as_stack(b, 1);
  const Shape batch = broadcast_shapes(stack_shape(left), stack_shape(right));
  Tensor out = allocate(shape, compute_dtype(left.dtype()));
  const int64_t sums = stack_shape(out).numel();
  const int64_t terms = batch.numel() / sums;
  // The kept axes count the sums, and the others their terms.
  const auto position_of = [&](int64_t sum, int64_t term) {
    int64_t position = 0;
    for (int64_t back = 1, step = 1; back <= batch.ndim(); step *= batch[-back++]) {
      int64_t& count = back <= shape.ndim() - 2 && shape[-2 - back] > 1 ? sum : term;
      position += count % batch[-back] * step;
      count /= batch[-back];
    }
    return position;
  };
  visit_product_type(out.dtype(), [&]<class T>() {
    const Product<T> common = common_product<T>(shape[-2], shape[-1], left.size(-1), a, b, {});
    const double each = gemm_nanoseconds<T>(common.rows, common.columns, common.depth);
    split_products(sums, each * static_cast<double>(terms), [&](int64_t sum, int64_t last) {
      for (Product<T> p = common; sum < last; ++sum) {
        for (int64_t term = 0; term < terms; ++term) {
          p.a = any_matrix_at(left, batch, position_of(sum, term));
          p.b = any_matrix_at(right, batch, position_of(sum, term));
          p.accumulate = term > 0;
          multiply_into(out, sum, p);
        }
      }
    });
  });
  return out;
}

}  // namespace tapegrad::kernels
