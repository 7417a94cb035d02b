#include <tapegrad/maths.h>

#include "ops/src/maths/elementwise.h"
#include "ops/src/maths/nodes.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

Tensor lerp(const Operand& start, const Operand& end, const Operand& weight) {
  if (is_tracing()) {
    const auto call = [op = &lerp](const Operand& a, const Operand& b, const Operand& w) {
      return op(a, b, w);
    };
    return trace_op(ElementwiseOp(call), {start, end, weight});
  }
  const OpScope scope("lerp", {start, end, weight});
  const DType dtype = float_if_integral(result_dtype({start, end, weight}));
  DType wide = dtype;
  for (const Operand* x : {&start, &end, &weight}) wide = dtype_that_holds(*x, wide);
  Tensor out = compute(maths().lerp[wide], dtype, {start, end, weight});
  if (auto* node = record<LerpNode>(out, {start, end, weight}, compute_dtype(wide))) {
    const auto save = [&](SavedTensor& as, const Operand& x) {
      as.save(x.is_tensor() ? x.tensor() : kernels::filled({}, x.number(), node->wide));
    };
    if (node->tracks(0) || node->tracks(1)) save(node->saved.weight, weight);
    if (node->tracks(2)) {
      save(node->saved.start, start);
      save(node->saved.end, end);
    }
  }
  return out;
}

}  // namespace tapegrad
