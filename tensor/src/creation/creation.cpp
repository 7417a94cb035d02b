#include <tapegrad/creation.h>

#include <algorithm>
#include <cstring>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_interceptor.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/write_tracking/access_watcher.h"

namespace tapegrad {
namespace {

using detail::Literal;

/// The shape that the first item at each depth suggests.
Shape shape_of(const Literal& values) {
  Shape shape;
  for (const Literal* first = &values; !first->number; first = first->items.begin()) {
    shape.push_back(static_cast<int64_t>(first->items.size()));
    if (first->items.size() == 0) break;
  }
  return shape;
}

void collect_numbers(const Literal& values, const Shape& shape, int64_t depth,
                     PoolVector<Scalar>& numbers) {
  const auto length = static_cast<int64_t>(values.items.size());
  if (depth == shape.ndim() ? !values.number : values.number || length != shape[depth]) {
    fail<ShapeError>("the braces are ragged: they start as shape ", shape, ", but depth ", depth,
                     " holds ", values.number ? "a number" : join("a list of ", length),
                     "; give all lists at one depth the same length");
  }
  if (values.number) numbers.push_back(*values.number);
  for (const Literal& item : values.items) collect_numbers(item, shape, depth + 1, numbers);
}

DType common_default_dtype(const PoolVector<Scalar>& numbers) {
  if (numbers.empty()) return get_default_dtype();
  return default_dtype(
      *std::ranges::max_element(numbers, {}, [](const Scalar& x) { return kind_of(x.dtype()); }));
}

/// `shape`, with a size of -1 worked out.
Shape shape_holding(int64_t count, const Shape& shape) {
  Shape result = shape;
  int64_t* open = std::find(result.begin(), result.end(), -1);
  if (open != result.end()) {
    *open = 1;
    *open = count / std::max<int64_t>(result.numel(), 1);
  }
  if (result.numel() != count) {
    fail<ShapeError>("got ", count, " values for shape ", shape, "; pass one for each element");
  }
  return result;
}

Tensor checked_fill(const Shape& shape, const Scalar& value, DType dtype) {
  check_fits(value, dtype);
  return kernels::filled(shape, value, dtype);
}

}  // namespace

Tensor tensor(const Literal& values, std::optional<DType> dtype) {
  const OpScope scope("tensor");
  const Shape shape = shape_of(values);
  PoolVector<Scalar> numbers;
  collect_numbers(values, shape, 0, numbers);
  Tensor out = allocate(shape, dtype.value_or(common_default_dtype(numbers)));
  for (const Scalar& number : numbers) check_fits(number, out.dtype());
  visit_dtype(out.dtype(), [&]<class T>() {
    T* next = elements<T>(out);
    for (const Scalar& number : numbers) *next++ = number.to<T>();
  });
  return out;
}

Tensor detail::copy_elements(const void* values, size_t count, DType dtype, const Shape& shape) {
  const OpScope scope("from_vector");
  Tensor out = allocate(shape_holding(static_cast<int64_t>(count), shape), dtype);
  if (count > 0) std::memcpy(bytes_of(out), values, count * element_size(dtype));
  return out;
}

Tensor empty(const Shape& shape, DType dtype) {
  const OpScope scope("empty");
  // A byte other than 0 or 1 is no bool, and merely reading it would be undefined.
  // And `recompute` needs its function to give the same bits twice.
  const bool is_cleared = dtype == DType::Bool || is_watched();
  return is_cleared ? kernels::filled(shape, false, dtype) : allocate(shape, dtype);
}

Tensor zeros(const Shape& shape, DType dtype) {
  const OpScope scope("zeros");
  return kernels::filled(shape, 0, dtype);
}

Tensor ones(const Shape& shape, DType dtype) {
  const OpScope scope("ones");
  return kernels::filled(shape, 1, dtype);
}

Tensor full(const Shape& shape, const Scalar& value, std::optional<DType> dtype) {
  const OpScope scope("full");
  return checked_fill(shape, value, dtype.value_or(default_dtype(value)));
}

Tensor empty_like(const Tensor& x, std::optional<DType> dtype) {
  const OpScope scope("empty_like", {x});
  return empty(x.shape(), dtype.value_or(x.dtype()));
}

Tensor zeros_like(const Tensor& x, std::optional<DType> dtype) {
  if (is_tracing()) return op_interceptor->full_like(x, 0, dtype.value_or(x.dtype()));
  const OpScope scope("zeros_like", {x});
  return kernels::filled(x.shape(), 0, dtype.value_or(x.dtype()));
}

Tensor ones_like(const Tensor& x, std::optional<DType> dtype) {
  if (is_tracing()) return op_interceptor->full_like(x, 1, dtype.value_or(x.dtype()));
  const OpScope scope("ones_like", {x});
  return kernels::filled(x.shape(), 1, dtype.value_or(x.dtype()));
}

Tensor full_like(const Tensor& x, const Scalar& value, std::optional<DType> dtype) {
  if (is_tracing()) return op_interceptor->full_like(x, value, dtype.value_or(x.dtype()));
  const OpScope scope("full_like", {x});
  return checked_fill(x.shape(), value, dtype.value_or(x.dtype()));
}

Tensor eye(int64_t size, DType dtype) { return eye(size, size, dtype); }

Tensor eye(int64_t rows, int64_t columns, DType dtype) {
  const OpScope scope("eye");
  Tensor out = kernels::filled({rows, columns}, 0, dtype);
  kernels::fill(alias(out, {{std::min(rows, columns)}, {columns + 1}}), 1);
  return out;
}

}  // namespace tapegrad
