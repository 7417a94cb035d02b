#include <tapegrad/arrays.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/views/view.h"
#include "ops/src/common/operands.h"

namespace tapegrad {
namespace {

/// What is to be joined to one end of x. A 0-d tensor fills one slice, and is promoted as a number.
Tensor checked_end(const char* name, const Tensor& end, const Tensor& x, int64_t axis) {
  Shape shape = x.shape();
  shape[axis] = end.ndim() == x.ndim() ? end.size(axis) : 1;
  if (end.ndim() == 0) return broadcast_to(end.to(fitting_dtype({x, end})), shape);
  if (end.shape() != shape) {
    fail<ShapeError>(name, " has shape ", end.shape(), "; it needs no axes, or x's shape, ",
                     x.shape(), ", with any size along axis ", axis);
  }
  return end;
}

}  // namespace

Tensor diff(const Tensor& x, int64_t n, int64_t axis, const DiffOptions& options) {
  const auto& [first, last] = options;
  const OpScope scope("diff", {x, if_defined(first), if_defined(last)});
  if (n < 0) fail<ValueError>("n is ", n, "; pass 0 or more");
  if (x.ndim() == 0)
    fail<ShapeError>("got a 0-d tensor; it needs an axis to take differences along");
  axis = checked_axis(axis, x.shape());
  std::vector<Tensor> parts;
  if (first.defined()) parts.push_back(checked_end("prepend", first, x, axis));
  parts.push_back(x);
  if (last.defined()) parts.push_back(checked_end("append", last, x, axis));
  if (n == 0) return x.clone();

  Tensor out = parts.size() > 1 ? concat(parts, axis) : x;
  const auto part = [&](int64_t start, int64_t length) {
    return make_view(out,
                     [&](const Layout& whole) { return narrowed(whole, axis, start, length); });
  };
  if (n >= out.size(axis) || out.numel() == 0) {
    return part(0, std::max<int64_t>(out.size(axis) - n, 0)).clone();
  }
  for (; n > 0; --n) {
    const int64_t length = out.size(axis) - 1;
    out = (out.dtype() == DType::Bool ? not_equal : subtract)(part(1, length), part(0, length));
  }
  return out;
}

}  // namespace tapegrad
