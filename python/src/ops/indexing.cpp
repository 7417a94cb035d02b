// The named indexing ops, their in-place twins and their backward kernels.

#include <tapegrad/indexing.h>
#include <tapegrad/indexing_grad.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

template <>
inline constexpr const char* kTakes<TakeMode> = "TakeMode";

TakeMode read(Argument argument, As<TakeMode>) {
  return static_cast<TakeMode>(read_choice(argument, {"raise", "wrap", "clip"}));
}

namespace {

TensorTuple pair(const WriteGrads& grads) {
  return {"WriteGrads", {grads.x_grad, grads.values_grad}};
}

/// For a backward kernel that has no options.
template <auto Kernel, class... Parameters>
TensorTuple paired(Parameters... arguments) {
  return pair(Kernel(arguments...));
}

void bind_reads(const Binder& bind) {
  bind.op("index_select(x, index, axis=0)",
          "Picks the slices of x along axis that the 1-D index lists.", index_select);
  bind.op("gather(x, index, axis=0)",
          "index_select for an index of shape [N] or [N, 1]; a 0-d index drops the axis. PyTorch's "
          "gather is take_along_axis.",
          gather);
  bind.op("gather_nd(x, index)", "Picks a slice for each tuple along the last axis of index.",
          gather_nd);
  bind.op("take_along_axis(x, index, axis, broadcast=True)",
          "For axis 1: out[i][j] = x[i][index[i][j]].",
          [](In x, In index, int64_t axis, bool broadcast) {
            return take_along_axis(x, index, axis, {broadcast});
          });
  bind.op("take(x, index, mode='raise')", "Picks from flattened x, in the shape of index.",
          [](In x, In index, TakeMode mode) { return take(x, index, {mode}); });
  bind.op("index_sample(x, index)", "out[b][k] = x[b][index[b][k]].", index_sample);
  bind.op("masked_select(x, mask)", "The elements where mask is true, in row-major order.",
          masked_select);
  bind.op("nonzero(x)", "The coordinates of the elements that are not zero: [count, rank].",
          nonzero);
  bind.op("embedding(index, table, padding_idx=None)", "The rows of table that index lists.",
          [](In index, In table, std::optional<int64_t> padding_idx) {
            return embedding(index, table, {padding_idx});
          });
}

void bind_writes(const Binder& bind) {
  bind.op(
      "scatter(x, index, updates, overwrite=True)",
      "Replaces the rows that index lists. Without overwrite they are zeroed, then summed into.",
      [](In x, In index, In updates, bool overwrite) {
        return scatter(x, index, updates, {overwrite});
      });
  bind.op("scatter_(x, index, updates, overwrite=True)", "scatter, in place.",
          [](In x, In index, In updates, bool overwrite, CallSite site) {
            return scatter_(x, index, updates, {overwrite}, site);
          });
  bind.op("scatter_nd_add(x, index, updates)", "Adds updates to the slices that gather_nd reads.",
          scatter_nd_add);
  bind.op("scatter_nd_add_(x, index, updates)", "scatter_nd_add, in place.", scatter_nd_add_);
  bind.op("scatter_nd(index, updates, shape)", "scatter_nd_add onto zeros.", scatter_nd);
  bind.op("index_add(x, index, axis, value)", "Adds value to the slices that index_select reads.",
          index_add);
  bind.op("index_add_(x, index, axis, value)", "index_add, in place.", index_add_);
  bind.op("index_copy(x, index, axis, value)", "Overwrites the slices that index_select reads.",
          index_copy);
  bind.op("index_copy_(x, index, axis, value)", "index_copy, in place.", index_copy_);
  bind.op("index_fill(x, index, axis, value)", "Fills the slices that index_select reads.",
          index_fill);
  bind.op("index_fill_(x, index, axis, value)", "index_fill, in place.", index_fill_);
  bind.op("index_put(x, indices, value, accumulate=False)",
          "Writes value where integer or bool tensors for the leading axes point.",
          [](In x, const Tensors& indices, const Operand& value, bool accumulate) {
            return index_put(x, indices, value, {accumulate});
          });
  bind.op("index_put_(x, indices, value, accumulate=False)", "index_put, in place.",
          [](In x, const Tensors& indices, const Operand& value, bool accumulate, CallSite site) {
            return index_put_(x, indices, value, {accumulate}, site);
          });
  bind.op("masked_fill(x, mask, value)", "Puts value where mask is true.", masked_fill);
  bind.op("masked_fill_(x, mask, value)", "masked_fill, in place.", masked_fill_);
  bind.op("masked_scatter(x, mask, values)",
          "Puts the elements of values, in row-major order, where mask is true.", masked_scatter);
  bind.op("masked_scatter_(x, mask, values)", "masked_scatter, in place.", masked_scatter_);
  bind.op(
      "put_along_axis(x, index, values, axis, reduce='assign', include_self=True, broadcast=True)",
      "For axis 1: combines values[i][j] into x[i][index[i][j]].",
      [](In x, In index, const Operand& values, int64_t axis, Reduce reduce, bool include_self,
         bool broadcast) {
        return put_along_axis(x, index, values, axis, {reduce, include_self, broadcast});
      });
  bind.op(
      "put_along_axis_(x, index, values, axis, reduce='assign', include_self=True, broadcast=True)",
      "put_along_axis, in place.",
      [](In x, In index, const Operand& values, int64_t axis, Reduce reduce, bool include_self,
         bool broadcast, CallSite site) {
        return put_along_axis_(x, index, values, axis, {reduce, include_self, broadcast}, site);
      });
}

void bind_read_gradients(const Binder& bind) {
  const char* doc = "The gradient of the tensor read from, given that of the op's result.";
  bind.function("index_select_grad(x, index, out_grad, axis=0)", doc, index_select_grad);
  bind.function("gather_grad(x, index, out_grad, axis=0)", doc, gather_grad);
  bind.function("gather_nd_grad(x, index, out_grad)", doc, gather_nd_grad);
  bind.function("take_along_axis_grad(x, index, out_grad, axis, broadcast=True)", doc,
                [](In x, In index, In out_grad, int64_t axis, bool broadcast) {
                  return take_along_axis_grad(x, index, out_grad, axis, {broadcast});
                });
  bind.function("take_grad(x, index, out_grad, mode='raise')", doc,
                [](In x, In index, In out_grad, TakeMode mode) {
                  return take_grad(x, index, out_grad, {mode});
                });
  bind.function("index_sample_grad(x, index, out_grad)", doc, index_sample_grad);
  bind.function("masked_select_grad(x, mask, out_grad)", doc, masked_select_grad);
  bind.function("embedding_grad(index, table, out_grad, padding_idx=None)", doc,
                [](In index, In table, In out_grad, std::optional<int64_t> padding_idx) {
                  return embedding_grad(index, table, out_grad, {padding_idx});
                });
}

void bind_write_gradients(const Binder& bind) {
  const char* doc = "The gradients of x and of the values written, given that of the op's result.";
  bind.function("scatter_grad(x, index, updates, out_grad, overwrite=True) -> WriteGrads", doc,
                [](In x, In index, In updates, In out_grad, bool overwrite) {
                  return pair(scatter_grad(x, index, updates, out_grad, {overwrite}));
                });
  bind.function("scatter_nd_add_grad(x, index, updates, out_grad) -> WriteGrads", doc,
                paired<scatter_nd_add_grad, In, In, In, In>);
  bind.function("scatter_nd_grad(index, updates, out_grad, shape)",
                "The gradient of updates, given that of scatter_nd's result.", scatter_nd_grad);
  bind.function("index_add_grad(x, index, value, out_grad, axis) -> WriteGrads", doc,
                paired<index_add_grad, In, In, In, In, int64_t>);
  bind.function("index_copy_grad(x, index, value, out_grad, axis) -> WriteGrads", doc,
                paired<index_copy_grad, In, In, In, In, int64_t>);
  bind.function("index_fill_grad(x, index, value, out_grad, axis) -> WriteGrads", doc,
                paired<index_fill_grad, In, In, const Operand&, In, int64_t>);
  bind.function(
      "index_put_grad(x, indices, value, out_grad, accumulate=False) -> WriteGrads", doc,
      [](In x, const Tensors& indices, const Operand& value, In out_grad, bool accumulate) {
        return pair(index_put_grad(x, indices, value, out_grad, {accumulate}));
      });
  bind.function("masked_fill_grad(x, mask, value, out_grad) -> WriteGrads", doc,
                paired<masked_fill_grad, In, In, const Operand&, In>);
  bind.function("masked_scatter_grad(x, mask, values, out_grad) -> WriteGrads", doc,
                paired<masked_scatter_grad, In, In, In, In>);
  bind.function(
      "put_along_axis_grad(x, index, values, out_grad, axis, reduce='assign', include_self=True, "
      "broadcast=True) -> WriteGrads",
      doc,
      [](In x, In index, const Operand& values, In out_grad, int64_t axis, Reduce reduce,
         bool include_self, bool broadcast) {
        return pair(put_along_axis_grad(x, index, values, out_grad, axis,
                                        {reduce, include_self, broadcast}));
      });
}

}  // namespace

void bind_indexing(const Binder& bind) {
  bind_reads(bind);
  bind_writes(bind);
  bind_read_gradients(bind);
  bind_write_gradients(bind);
}

}  // namespace tapegrad::python
