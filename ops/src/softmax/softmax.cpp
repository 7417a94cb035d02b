#include "ops/src/softmax/kernels/softmax.h"

#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/softmax/nodes.h"

namespace tapegrad {
namespace {

Tensor normalized(const char* op, const Tensor& x, int64_t axis, bool logarithmic,
                  bool rounds = true) {
  const OpScope scope(op, {x});
  axis = checked_axis(axis, x.shape(), std::max<int64_t>(x.ndim(), 1));
  if (x.ndim() == 0) return squeeze(normalized(op, unsqueeze(x, 0), 0, logarithmic)).clone();
  const Tensor scores = x.to(float_if_integral(checked_real(x.dtype())));
  Tensor out = allocate(x.shape(), rounds ? scores.dtype() : compute_dtype(scores.dtype()));
  if (x.numel() > 0) {
    kernels::visit_float(compute_dtype(out.dtype()), [&]<class T>() {
      const auto table = kernels::SoftmaxKernels<T>::best();
      kernels::Bands(scores, kernels::slices_of(x.shape(), axis, axis + 1), dtype_of<T>)
          .run<T>(out, {}, kernels::kSoftmaxNanoseconds<T>,
                  logarithmic ? table.log_softmax : table.softmax);
    });
  }
  if (auto* node = record<SoftmaxNode>(out, {scores}, axis, logarithmic)) {
    is_half(out.dtype()) ? node->saved.x.save(scores) : node->saved.result.save_result(out);
  }
  return out;
}

}  // namespace

Tensor unrounded_log_softmax(const Tensor& x, int64_t axis) {
  return normalized("log_softmax", x, axis, true, false);
}

Tensor softmax(const Tensor& x, int64_t axis) { return normalized("softmax", x, axis, false); }

Tensor log_softmax(const Tensor& x, int64_t axis) {
  return normalized("log_softmax", x, axis, true);
}

}  // namespace tapegrad
