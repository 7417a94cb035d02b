#include <tapegrad/arrays.h>
#include <tapegrad/indexing.h>

#include <algorithm>
#include <atomic>

#include "autograd/src/tape/record.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

/// As contiguous Int64.
Tensor checked_labels(const char* name, const Tensor& x) {
  if (is_differentiable(x.dtype())) {
    fail<DTypeError>(name, " is ", x.dtype(), "; it needs an integer dtype such as Int32 or Int64");
  }
  return x.dtype() == DType::Int64 && x.is_contiguous() ? x : kernels::copy_of(x, DType::Int64);
}

/// Read as unsigned, so that a negative label is the highest. 0 if there are none.
uint64_t highest_label(const int64_t* labels, int64_t count) {
  std::atomic<uint64_t> result = 0;
  split_work(count, 0.3, [&](int64_t first, int64_t last) {
    // Subtraction vectorises where a maximum does not, and few blocks hold a new highest.
    constexpr int64_t kBlock = 256;
    uint64_t highest = 0;
    for (; first < last; first += kBlock) {
      const int64_t end = std::min(first + kBlock, last);
      uint64_t excess = 0;
      for (int64_t i = first; i < end; ++i) {
        const auto label = static_cast<uint64_t>(labels[i]);
        excess |= label | (highest - label);
      }
      for (int64_t i = first; excess >> 63 != 0 && i < end; ++i) {
        highest = std::max(highest, static_cast<uint64_t>(labels[i]));
      }
    }
    uint64_t known = result;
    while (known < highest && !result.compare_exchange_weak(known, highest)) {
    }
  });
  return result;
}

/// Where the bins are few, each thread counts its share of the labels apart.
Tensor count_labels(const int64_t* labels, int64_t count, int64_t bins) {
  Tensor out = kernels::filled({bins}, 0, DType::Int64);
  const int64_t most = count / 8 / std::max<int64_t>(bins, 4096);
  const int64_t parts = most < 2 ? 1 : std::min<int64_t>(most, available_threads());
  // The gap keeps the parts in cache lines of their own.
  const int64_t stride = bins + 8;
  PoolVector<int64_t> others(static_cast<size_t>((parts - 1) * stride));
  auto* totals = elements<int64_t>(out);
  split_work(parts, kSerialNanoseconds, [&](int64_t first, int64_t last) {
    int64_t* counts = first == 0 ? totals : others.data() + first * stride - bins;
    const int64_t* end = labels + count * last / parts;
    for (const int64_t* label = labels + count * first / parts; label < end; ++label)
      ++counts[*label];
  });
  for (int64_t part = 1; part < parts; ++part) {
    const int64_t* counts = others.data() + part * stride - bins;
    for (int64_t bin = 0; bin < bins; ++bin) totals[bin] += counts[bin];
  }
  return out;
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
    T* rows = elements<T>(out);
    split_work(count, 1,
               [rows, label, classes, value = *elements<T>(one)](int64_t first, int64_t last) {
                 for (int64_t i = first; i < last; ++i) rows[i * classes + label[i]] = value;
               });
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
  const auto highest = static_cast<int64_t>(highest_label(bin, count));
  if (highest < 0) {
    const int64_t* bad = std::find_if(bin, bin + count, [](int64_t label) { return label < 0; });
    fail<IndexError>("x[", bad - bin, "] is ", *bad, "; bins start at 0");
  }
  const int64_t last = std::max(options.minlength - 1, count > 0 ? highest : -1);
  // INT64_MAX + 1 would overflow here. Clamped, the size is still refused as too large.
  const Shape shape{std::min(last, INT64_MAX - 1) + 1};
  if (weights.defined()) {
    const DType dtype = is_differentiable(weights.dtype()) ? weights.dtype() : DType::Int64;
    return index_add(kernels::filled(shape, 0, dtype), indices, 0, weights.to(dtype));
  }
  return count_labels(bin, count, shape[0]);
}

}  // namespace tapegrad
