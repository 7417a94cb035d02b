#include <tapegrad/linalg.h>
#include <tapegrad/views.h>

#include <complex>
#include <type_traits>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/linalg/nodes.h"
#include "ops/src/linalg/vectors.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/strided_loop.h"

namespace tapegrad {
namespace {

using kernels::plain_product;

/// All three hold T, and their vectors lie along `axis`, which is negative.
template <class T>
void cross_vectors(const Tensor& out, const Tensor& a, const Tensor& b, int64_t axis) {
  const auto firsts = [=](const Tensor& x) {
    return alias(x, narrowed(layout_of(x), x.ndim() + axis, 0, 1));
  };
  const int64_t o = out.strides()[axis], p = a.strides()[axis], q = b.strides()[axis];
  for_each_tile({firsts(out), firsts(a), firsts(b)}, 0.4 * sizeof(T), [=](const Tile tile) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      for (int64_t i = 0; i < tile.columns; ++i) {
        T* to = tile.row<T>(0, row) + i * tile.step[0];
        const T* u = tile.row<T>(1, row) + i * tile.step[1];
        const T* v = tile.row<T>(2, row) + i * tile.step[2];
        const T u0 = u[0], u1 = u[p], u2 = u[2 * p], v0 = v[0], v1 = v[q], v2 = v[2 * q];
        to[0] = plain_product(u1, v2) - plain_product(u2, v1);
        to[o] = plain_product(u2, v0) - plain_product(u0, v2);
        to[2 * o] = plain_product(u0, v1) - plain_product(u1, v0);
      }
    }
  });
}

auto cross_kernel_for(DType dtype) {
  switch (dtype) {
    case DType::Float32: return cross_vectors<float>;
    case DType::Float64: return cross_vectors<double>;
    case DType::Complex64: return cross_vectors<std::complex<float>>;
    case DType::Complex128: return cross_vectors<std::complex<double>>;
    // It wraps where a signed type would overflow, and gives the same bits.
    default: return cross_vectors<uint64_t>;
  }
}

/// x with `rank` axes, and its vectors still along `axis`, which is not negative.
Tensor with_vectors_aligned(const Tensor& x, int64_t axis, int64_t rank) {
  if (x.ndim() == rank) return x;
  const int64_t moved = rank - x.ndim() + axis;
  return transpose(reshape(x, filled_shape(rank - x.ndim(), 1) + x.shape()),
                   with_axis_inserted(with_axis_removed(counting(0, rank), moved), axis, moved));
}

}  // namespace

Tensor cross(const Tensor& a, const Tensor& b, int64_t axis) {
  const OpScope scope("cross", {a, b});
  const Shape batch = batch_of_vectors(a, b, axis);
  if (a.size(axis) != 3) {
    fail<ShapeError>("got shapes ", a.shape(), " and ", b.shape(), "; axis ", axis,
                     " needs size 3");
  }
  const DType dtype = promoted_dtype({a, b});
  if (dtype == DType::Bool)
    fail<DTypeError>("got Bool, which has no differences; convert it first");
  const int64_t rank = batch.ndim() + 1;
  if (axis >= 0) {
    return cross(with_vectors_aligned(a, axis, rank), with_vectors_aligned(b, axis, rank),
                 axis - rank);
  }
  const DType wide = is_differentiable(dtype) ? compute_dtype(dtype) : DType::Int64;
  const auto widened = [=](const Tensor& x) {
    return x.dtype() == wide ? x : kernels::copy_of(x, wide);
  };
  Tensor out = allocate(with_axis_inserted(batch, rank + axis, 3), wide);
  cross_kernel_for(wide)(out, widened(a), widened(b), axis);
  out = out.to(dtype);
  if (auto* node = record<CrossNode>(out, {a, b}, axis)) node->save_factors(a, b);
  return out;
}

}  // namespace tapegrad
