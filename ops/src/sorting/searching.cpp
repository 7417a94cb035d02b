#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/sorting.h>
#include <tapegrad/views.h>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/common/scaling.h"
#include "ops/src/indexing/positions.h"
#include "ops/src/sorting/kernels/search.h"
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

/// A dtype that the kernels take, and in which no two numbers are rounded together. If there is
/// none, the operands are replaced by complex ones in the same order.
DType make_comparable(Tensor& a, Tensor& b) {
  const DType dtype = compute_dtype(promote_types(a.dtype(), b.dtype()));
  if (is_complex(dtype)) return DType::Complex128;
  if (!is_floating(dtype)) return promote_types(dtype, DType::Int32);
  const Tensor& x = is_floating(a.dtype()) ? b : a;
  if (x.dtype() != DType::Int32 && x.dtype() != DType::Int64) return dtype;
  const Tensor& floats = is_floating(a.dtype()) ? a : b;
  // Only where both are huge can a rounded integer pass or meet a float.
  const auto is_small = [](const Tensor& y) {
    return kernels::is_within(y.to(DType::Float64), {.most = 0x1p53 - 1});
  };
  const bool is_shorter = x.numel() < floats.numel();
  if (x.dtype() == DType::Int32 || is_small(is_shorter ? x : floats) ||
      is_small(is_shorter ? floats : x)) {
    return DType::Float64;
  }
  a = with_rounding_errors(a);
  b = with_rounding_errors(b);
  return DType::Complex128;
}

/// As contiguous Int64.
Tensor checked_sorter(const Tensor& sorter, int64_t length) {
  if (!sorter.defined()) return sorter;
  if (!is_integer(sorter.dtype())) {
    fail<DTypeError>("sorter is ", sorter.dtype(), "; it needs integers, such as argsort gives");
  }
  check_shape_if_defined("sorter", sorter, {length});
  if (length > 0 && (min(sorter).item<int64_t>() < 0 || max(sorter).item<int64_t>() >= length)) {
    fail<IndexError>(describe_out_of_range("sorter", sorter, 0, length),
                     "; pass what argsort gives");
  }
  return kernels::as_contiguous(sorter, DType::Int64);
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
  const Tensor order = checked_sorter(sorter, sorted.numel());
  Tensor table = sorted;
  Tensor sought = sought_beside(values, sorted);
  const DType dtype = make_comparable(table, sought);
  // A few values are not worth a copy of the table.
  const bool needs_copy = order.defined() || table.dtype() != dtype || !table.is_contiguous();
  if (needs_copy && sought.numel() < table.numel() / 1024) {
    return kernels::places_by_probing(table, order, sought.to(dtype), side);
  }
  if (order.defined()) table = index_select(table, order);
  return kernels::places_in_sorted(table.to(dtype), sought.to(dtype), side);
}

Tensor isin(const Operand& elements, const Operand& test_elements, const IsinOptions& options) {
  const OpScope scope("isin", {elements, test_elements});
  const Unrecorded unrecorded;
  Tensor sought = sought_beside(elements, test_elements);
  Tensor table = flatten(sought_beside(test_elements, elements));
  const DType dtype = make_comparable(sought, table);
  sought = sought.to(dtype);
  table = table.to(dtype);
  // One pass is less than a sort.
  if (sought.numel() == 1) table = masked_select(table, table == flatten(sought));
  return kernels::is_in_sorted(sort(table), sought, options.invert);
}

}  // namespace tapegrad
