#include "ops/src/softmax/kernels/softmax.h"

#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include <atomic>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/softmax/nodes.h"

namespace tapegrad {
namespace {

/// Sets `dominated` if it meets a `kDominantShare`, as do the next two.
Tensor along_last_axis(const Tensor& x, bool logarithmic, std::atomic<bool>& dominated) {
  Tensor out = allocate(x.shape(), x.dtype());
  if (x.numel() == 0) return out;
  const int64_t length = x.size(-1);
  kernels::visit_float(x.dtype(), [&]<class T>() {
    const auto table = kernels::SoftmaxKernels<T>::best();
    const auto kernel = logarithmic ? table.log_softmax : table.softmax;
    kernels::for_each_softmax_band(x.numel() / length, length, [&](int64_t row, int64_t rows) {
      if (kernel(elements<T>(out) + row * length, elements<T>(x) + row * length, rows, length) &&
          !dominated) {
        dominated = true;
      }
    });
  });
  return out;
}

/// x is contiguous.
Tensor down_columns(const Tensor& x, int64_t axis, bool logarithmic, std::atomic<bool>& dominated) {
  Tensor out = allocate(x.shape(), x.dtype());
  if (x.numel() == 0) return out;
  kernels::visit_float(x.dtype(), [&]<class T>() {
    const auto kernel = kernels::SoftmaxKernels<T>::best().columns;
    kernels::for_each_column_band(x.shape(), axis, [&](int64_t at, kernels::ColumnBand band) {
      if (kernel(elements<T>(out) + at, elements<T>(x) + at, band, logarithmic)) dominated = true;
    });
  });
  return out;
}

Tensor along_axis(const Tensor& x, int64_t axis, bool logarithmic, std::atomic<bool>& dominated) {
  if (kernels::suits_columns(x.shape(), axis))
    return down_columns(kernels::as_contiguous(x), axis, logarithmic, dominated);
  const int64_t last = x.ndim() - 1;
  const Tensor rows =
      along_last_axis(kernels::contiguous_swapaxes(x, axis, last), logarithmic, dominated);
  return kernels::contiguous_swapaxes(rows, axis, last);
}

Tensor normalized(const char* op, const Tensor& x, int64_t axis, bool logarithmic) {
  const OpScope scope(op, {x});
  axis = checked_axis(axis, x.shape(), std::max<int64_t>(x.ndim(), 1));
  if (x.ndim() == 0) return squeeze(normalized(op, unsqueeze(x, 0), 0, logarithmic)).clone();
  const DType dtype = float_if_integral(checked_real(x.dtype()));
  const Tensor wide = to_compute_dtype(x, dtype);
  std::atomic<bool> dominated = false;
  const Tensor out = along_axis(wide, axis, logarithmic, dominated);
  if (auto* node = record<SoftmaxNode>(out, {wide}, axis, logarithmic, dominated.load()))
    node->saved.result.save_result(out);
  return out.to(dtype);
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t axis) { return normalized("softmax", x, axis, false); }

Tensor log_softmax(const Tensor& x, int64_t axis) {
  return normalized("log_softmax", x, axis, true);
}

}  // namespace tapegrad
