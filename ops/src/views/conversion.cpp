#include <tapegrad/tensor.h>

#include "autograd/src/tape/record.h"
#include "ops/src/maths/elementwise.h"
#include "ops/src/views/nodes.h"

namespace tapegrad {
namespace {

Tensor copy_as(const char* op, const Tensor& x, DType dtype) {
  if (is_tracing())
    return trace_with([dtype](const Tensor& y) { return copy_as("to", y, dtype); }, x);
  const OpScope scope(op, {x});
  Tensor out = converted(x, dtype);
  record<CopyNode>(out, {x});
  return out;
}

}  // namespace

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this : copy_as("to", *this, dtype);
}

Tensor Tensor::clone() const { return copy_as("clone", *this, defined() ? dtype() : DType{}); }

Tensor Tensor::contiguous() const {
  return is_contiguous() ? *this : copy_as("contiguous", *this, dtype());
}

}  // namespace tapegrad
