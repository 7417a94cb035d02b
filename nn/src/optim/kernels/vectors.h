#pragma once

#include <tapegrad/tensor.h>

// Arithmetic on contiguous vectors of one length and dtype, which is Float32 or Float64. Products
// are summed in double precision, in an order that depends on the length alone.
namespace tapegrad::kernels {

double inner_product(const Tensor& x, const Tensor& y);

/// Sets `out`, which may be x or y, to `a * x + b * y`. Returns its inner product with z, in the
/// same pass over memory, or 0 if z is undefined.
double combine_vectors(const Tensor& out, double a, const Tensor& x, double b, const Tensor& y,
                       const Tensor& z = {});

}  // namespace tapegrad::kernels
