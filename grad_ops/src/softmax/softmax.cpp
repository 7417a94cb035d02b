#include <tapegrad/arrays.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include <algorithm>

#include "autograd/src/backward/backward_step.h"
#include "grad_ops/src/softmax/kernels/softmax_grad.h"
#include "ops/src/common/float_arrays.h"
#include "ops/src/softmax/nodes.h"

namespace tapegrad {
namespace {

/// Both are contiguous.
Tensor along_last_axis(const Tensor& y, const Tensor& grad, bool logarithmic) {
  Tensor out = allocate(y.shape(), y.dtype());
  if (y.numel() == 0) return out;
  const int64_t length = y.size(-1);
  kernels::visit_float(y.dtype(), [&]<class T>() {
    const auto table = kernels::SoftmaxGradKernels<T>::best();
    const auto kernel = logarithmic ? table.log_softmax : table.softmax;
    kernels::for_each_softmax_band(y.numel() / length, length, [&](int64_t row, int64_t rows) {
      const int64_t at = row * length;
      kernel(elements<T>(out) + at, elements<T>(y) + at, elements<T>(grad) + at, rows, length);
    });
  });
  return out;
}

/// Both are contiguous.
Tensor down_columns(const Tensor& y, const Tensor& grad, int64_t axis, bool logarithmic) {
  Tensor out = allocate(y.shape(), y.dtype());
  if (y.numel() == 0) return out;
  kernels::visit_float(y.dtype(), [&]<class T>() {
    const auto kernel = kernels::SoftmaxGradKernels<T>::best().columns;
    kernels::for_each_column_band(y.shape(), axis, [&](int64_t at, kernels::ColumnBand band) {
      kernel(elements<T>(out) + at, elements<T>(y) + at, elements<T>(grad) + at, band, logarithmic);
    });
  });
  return out;
}

/// All three are contiguous.
Tensor cross_entropy_grad(const Tensor& logits, const Tensor& labels, const Tensor& grad,
                          int64_t ignore_index) {
  Tensor out = allocate(logits.shape(), logits.dtype());
  const int64_t classes = logits.size(-1);
  kernels::visit_float(out.dtype(), [&]<class T>() {
    const auto table = kernels::SoftmaxKernels<T>::best();
    kernels::for_each_softmax_band(labels.numel(), classes, [&](int64_t first, int64_t count) {
      T* row = elements<T>(out) + first * classes;
      table.softmax(row, elements<T>(logits) + first * classes, count, classes);
      for (int64_t sample = first; sample < first + count; ++sample, row += classes) {
        const int64_t label = elements<int64_t>(labels)[sample];
        if (label == ignore_index) {
          std::fill_n(row, classes, T{0});
          continue;
        }
        row[label] -= 1;
        const T factor = elements<T>(grad)[sample];
        for (int64_t i = 0; i < classes; ++i) row[i] *= factor;
      }
    });
  });
  return out;
}

}  // namespace

void SoftmaxNode::backward(BackwardStep& step) {
  const Tensor y = unpack(saved.result);
  const Tensor& grad = step.grad();
  if (thread_state.grad_enabled) {
    return step.send(0, logarithmic ? grad - exp(y) * sum(grad, axis, true)
                                    : y * (grad - sum(grad * y, axis, true)));
  }
  if (kernels::suits_columns(y.shape(), axis)) {
    return step.send(0, down_columns(kernels::as_contiguous(y), kernels::as_contiguous(grad), axis,
                                     logarithmic));
  }
  const auto swapped = [&](const Tensor& x) {
    return kernels::contiguous_swapaxes(x, axis, y.ndim() - 1);
  };
  step.send(0, swapped(along_last_axis(swapped(y), swapped(grad), logarithmic)));
}

void CrossEntropyNode::backward(BackwardStep& step) {
  const Tensor logits = unpack(saved.logits);
  const Tensor labels = unpack(saved.labels);
  if (!thread_state.grad_enabled) {
    return step.send(0, cross_entropy_grad(kernels::as_contiguous(logits), labels,
                                           kernels::as_contiguous(step.grad()), ignore_index));
  }
  const Tensor counted = labels != ignore_index;
  const Tensor counted_rows = unsqueeze(counted, -1);
  const Tensor excess = softmax(where(counted_rows, logits, 0), -1) -
                        one_hot(where(counted, labels, 0), logits.size(-1), logits.dtype());
  step.send(0, excess * where(counted_rows, unsqueeze(step.grad(), -1), 0));
}

}  // namespace tapegrad
