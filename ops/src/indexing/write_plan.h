// Internal interface, open to grad_ops/src/indexing/.
#pragma once

#include <tapegrad/indexing.h>

#include <optional>
#include <vector>

#include "tensor/src/indexing/selection.h"

// Checks the arguments of the named writes. The op, its in-place twin and its public gradient all
// work from one plan.
namespace tapegrad {

struct WritePlan {
  Ref<Selection> selection;
  Reduce reduce = Reduce::Assign;
  bool include_self = true;
  /// The part of the values that is used, as a layout in a contiguous copy of them; all of them if
  /// not set. It broadcasts to the selection's shape.
  std::optional<Layout> values_part = std::nullopt;

  /// That part, as a tensor of x's dtype.
  Tensor used_values(const Operand& values, DType dtype) const;
};

WritePlan plan_scatter(const Tensor& x, const Tensor& index, const Tensor& updates,
                       const ScatterOptions& options);
WritePlan plan_scatter_nd_add(const Shape& shape, DType dtype, const Tensor& index,
                              const Tensor& updates);
/// index_add and index_copy.
WritePlan plan_index_write(const Tensor& x, const Tensor& index, int64_t axis, const Tensor& value,
                           Reduce reduce);
WritePlan plan_index_fill(const Tensor& x, const Tensor& index, int64_t axis, const Operand& value);
WritePlan plan_index_put(const Tensor& x, const std::vector<Tensor>& indices, const Operand& value,
                         const IndexPutOptions& options);
WritePlan plan_masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& values);
WritePlan plan_put_along_axis(const Tensor& x, const Tensor& index, const Operand& values,
                              int64_t axis, const PutAlongAxisOptions& options);

/// Checks masked_fill's arguments, and returns the shape of its result.
Shape masked_fill_shape(const Tensor& x, const Tensor& mask, const Operand& value);

/// `values` as a tensor of `dtype` that broadcasts to `shape`, without extra leading axes of size
/// one. Throws ShapeError, or DTypeError for a number that does not fit.
Tensor fitted_values(const Operand& values, const Shape& shape, DType dtype);

}  // namespace tapegrad
