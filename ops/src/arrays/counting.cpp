#include <tapegrad/arrays.h>
#include <tapegrad/indexing.h>

#include <algorithm>

#include "autograd/src/tape/record.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// A contiguous Int64 copy.
Tensor checked_labels(const char* name, const Tensor& x) {
  if (is_differentiable(x.dtype())) {
    fail<DTypeError>(name, " is ", x.dtype(), "; it needs an integer dtype such as Int32 or Int64");
  }
  return kernels::copy_of(x, DType::Int64);
}

}  // namespace

Tensor one_hot(const Tensor& labels, int64_t classes, DType dtype) {
  const OpScope scope("one_hot", {labels});
  const Tensor indices = checked_labels("labels", labels);
  if (classes < 0) fail<ShapeError>("classes is ", classes, "; pass the number of classes");
  const auto* label = elements<int64_t>(indices);
  const int64_t count = indices.numel();
  for (int64_t i = 0; i < count; ++i) {
    if (label[i] >= 0 && label[i] < classes) continue;
    fail<IndexError>("label ", i, " in row-major order is ", label[i], ", outside [0, ", classes,
                     ")");
  }
  Tensor out = kernels::filled(labels.shape() + Shape{classes}, 0, dtype);
  const Tensor one = kernels::filled({}, 1, dtype);
  visit_element_size(dtype, [&]<class T>() {
    const T value = *elements<T>(one);
    T* rows = elements<T>(out);
    for (int64_t i = 0; i < count; ++i) rows[i * classes + label[i]] = value;
  });
  return out;
}

Tensor bincount(const Tensor& x, const BincountOptions& options) {
  const Tensor& weights = options.weights;
  const OpScope scope("bincount", {x, weights.defined() ? Argument(weights) : Argument()});
  const Tensor indices = checked_labels("x", x);
  if (x.ndim() != 1) fail<ShapeError>("x has shape ", x.shape(), "; it needs one axis: flatten it");
  if (weights.defined() && weights.shape() != x.shape()) {
    fail<ShapeError>("weights has shape ", weights.shape(), "; it needs x's, ", x.shape());
  }
  if (options.minlength < 0)
    fail<ShapeError>("minlength is ", options.minlength, "; use 0 or more");
  const auto* bin = elements<int64_t>(indices);
  const int64_t count = indices.numel();
  int64_t last = options.minlength - 1;
  for (int64_t i = 0; i < count; ++i) {
    if (bin[i] < 0) fail<IndexError>("x[", i, "] is ", bin[i], "; bins start at 0");
    last = std::max(last, bin[i]);
  }
  // INT64_MAX + 1 would overflow here. Clamped, the size is still refused as too large.
  const Shape shape{std::min(last, INT64_MAX - 1) + 1};
  if (weights.defined()) {
    const DType dtype = is_differentiable(weights.dtype()) ? weights.dtype() : DType::Int64;
    return index_add(kernels::filled(shape, 0, dtype), indices, 0, weights.to(dtype));
  }
  Tensor out = kernels::filled(shape, 0, DType::Int64);
  auto* counts = elements<int64_t>(out);
  for (int64_t i = 0; i < count; ++i) ++counts[bin[i]];
  return out;
}

}  // namespace tapegrad
