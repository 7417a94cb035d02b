#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/sorting.h>
#include <tapegrad/views.h>

#include <utility>

#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/sorting/kernels/search.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

/// As in a comparison, a number is rounded to the dtype of a floating tensor, and otherwise exact.
Tensor sought_beside(const Operand& operand, const Operand& other) {
  if (operand.is_tensor()) return operand.tensor();
  const Scalar& number = operand.number();
  if (other.is_tensor() && is_differentiable(other.tensor().dtype())) {
    return kernels::filled({}, number, result_dtype(other, number));
  }
  const bool is_short =
      !is_differentiable(number.dtype()) && number.to<int64_t>() == number.to<int32_t>();
  return kernels::filled({}, number, is_short ? DType::Int32 : number.dtype());
}

/// Complex numbers that are ordered as x's elements are: the nearest Float64, and what that misses.
Tensor with_rounding_errors(const Tensor& x) {
  if (x.dtype() != DType::Int64) return x.to(DType::Complex128);
  const Tensor low = x & 0xFFFF;
  const Tensor nearest = x.to(DType::Float64);
  const Tensor error = ((x - low).to(DType::Float64) - nearest) + low.to(DType::Float64);
  return nearest + error * std::complex<double>(0, 1);
}

/// Both in one dtype that the kernels take, with no two numbers rounded together.
std::pair<Tensor, Tensor> exactly_comparable(const Tensor& a, const Tensor& b) {
  DType dtype = compute_dtype(promote_types(a.dtype(), b.dtype()));
  if (is_complex(dtype)) {
    dtype = DType::Complex128;
  } else if (!is_floating(dtype)) {
    dtype = promote_types(dtype, DType::Int32);
  } else if (const Tensor& x = is_floating(a.dtype()) ? b : a;
             x.dtype() == DType::Int32 || x.dtype() == DType::Int64) {
    dtype = DType::Float64;
    if (!kernels::is_within(x.to(dtype), {.most = 0x1p53 - 1})) {
      return {with_rounding_errors(a), with_rounding_errors(b)};
    }
  }
  return {a.to(dtype), b.to(dtype)};
}

Tensor in_order_of(const Tensor& x, const Tensor& sorter) {
  if (!is_integer(sorter.dtype())) {
    fail<DTypeError>("sorter is ", sorter.dtype(), "; it needs integers, such as argsort gives");
  }
  check_shape_if_defined("sorter", sorter, x.shape());
  return index_select(x, sorter.to(promote_types(sorter.dtype(), DType::Int32)));
}

}  // namespace

Tensor searchsorted(const Tensor& sorted, const Operand& values,
                    const SearchsortedOptions& options) {
  const auto& [side, sorter] = options;
  const OpScope scope("searchsorted", {sorted, values, if_defined(sorter)});
  if (sorted.ndim() != 1) {
    fail<ShapeError>("sorted has shape ", sorted.shape(), "; it needs one axis");
  }
  if (side != SearchSide::Left && side != SearchSide::Right) {
    fail<ValueError>("side is ", static_cast<int>(side), "; use Left or Right");
  }
  const Unrecorded unrecorded;
  const auto [table, sought] = exactly_comparable(
      sorter.defined() ? in_order_of(sorted, sorter) : sorted, sought_beside(values, sorted));
  return kernels::places_in_sorted(table, sought, side);
}

Tensor isin(const Operand& elements, const Operand& test_elements, const IsinOptions& options) {
  const OpScope scope("isin", {elements, test_elements});
  const Unrecorded unrecorded;
  const auto [sought, members] = exactly_comparable(sought_beside(elements, test_elements),
                                                    sought_beside(test_elements, elements));
  Tensor table = flatten(members);
  // One pass is less than a sort.
  if (sought.numel() == 1) table = masked_select(table, table == flatten(sought));
  return kernels::is_in_sorted(sort(table), sought, options.invert);
}

}  // namespace tapegrad
