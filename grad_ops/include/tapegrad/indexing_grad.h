#pragma once

#include <tapegrad/indexing.h>
#include <tapegrad/tensor.h>

#include <vector>

// The backward kernels of the indexing ops, for frameworks that keep their own tape. NAME_grad
// takes NAME's tensors, then `out_grad` with the shape and dtype of NAME's result, then the rest.
// They are differentiable themselves.
namespace tapegrad {

Tensor index_select_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad,
                         int64_t axis = 0);
Tensor gather_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad, int64_t axis = 0);
Tensor gather_nd_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad);
Tensor take_along_axis_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad,
                            int64_t axis, const TakeAlongAxisOptions& options = {});
Tensor take_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad,
                 const TakeOptions& options = {});
Tensor index_sample_grad(const Tensor& x, const Tensor& index, const Tensor& out_grad);
Tensor masked_select_grad(const Tensor& x, const Tensor& mask, const Tensor& out_grad);
Tensor embedding_grad(const Tensor& index, const Tensor& table, const Tensor& out_grad,
                      const EmbeddingOptions& options = {});

/// The gradients of a write.
struct WriteGrads {
  Tensor x_grad;
  /// Of the updates, value or values. Undefined if that was a number.
  Tensor values_grad;
};

WriteGrads scatter_grad(const Tensor& x, const Tensor& index, const Tensor& updates,
                        const Tensor& out_grad, const ScatterOptions& options = {});
WriteGrads scatter_nd_add_grad(const Tensor& x, const Tensor& index, const Tensor& updates,
                               const Tensor& out_grad);
Tensor scatter_nd_grad(const Tensor& index, const Tensor& updates, const Tensor& out_grad,
                       const Shape& shape);
WriteGrads index_add_grad(const Tensor& x, const Tensor& index, const Tensor& value,
                          const Tensor& out_grad, int64_t axis);
WriteGrads index_copy_grad(const Tensor& x, const Tensor& index, const Tensor& value,
                           const Tensor& out_grad, int64_t axis);
WriteGrads index_fill_grad(const Tensor& x, const Tensor& index, const Operand& value,
                           const Tensor& out_grad, int64_t axis);
WriteGrads index_put_grad(const Tensor& x, const std::vector<Tensor>& indices, const Operand& value,
                          const Tensor& out_grad, const IndexPutOptions& options = {});
WriteGrads masked_fill_grad(const Tensor& x, const Tensor& mask, const Operand& value,
                            const Tensor& out_grad);
WriteGrads masked_scatter_grad(const Tensor& x, const Tensor& mask, const Tensor& values,
                               const Tensor& out_grad);
WriteGrads put_along_axis_grad(const Tensor& x, const Tensor& index, const Operand& values,
                               const Tensor& out_grad, int64_t axis,
                               const PutAlongAxisOptions& options = {});

}  // namespace tapegrad
