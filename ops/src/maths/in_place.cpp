#include <tapegrad/maths.h>

#include "autograd/src/views/view.h"
#include "autograd/src/views/write.h"
#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/maths/elementwise.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

void check_broadcasts(const Input& value, const Tensor& x) {
  if (value.tensor == nullptr || value.tensor->shape() == x.shape()) return;
  if (!broadcasts_to(value.tensor->shape(), x.shape())) {
    fail<ShapeError>("got an operand of shape ", value.tensor->shape(),
                     "; it needs to broadcast to the destination's shape ", x.shape());
  }
}

/// The loop that computes in `dtype`, once x is known to be able to take its result.
const kernels::ElementLoop& loop_for(const Tensor& x, const ElementKernel& kernel, DType dtype,
                                     Inputs operands) {
  if (is_higher_kind(dtype, x.dtype())) {
    fail<DTypeError>("the result is ", dtype, ", which the ", x.dtype(),
                     " destination cannot hold; use the out-of-place op, or convert with to()");
  }
  for (const Input& operand : operands) check_broadcasts(operand, x);
  return kernel[dtype];
}

bool overlaps(const Operand& value, const Tensor& x) {
  return value.is_tensor() && may_share_memory(value.tensor(), x);
}

/// An operand that can be read while x is written: a copy, if it overlaps x other than element for
/// element.
class Unaliased {
 public:
  Unaliased(const Operand& value, const Tensor& x) : input_(value) {
    if (!overlaps(value, x) || is_same_elements(value.tensor(), x)) return;
    copy_ = kernels::copy_of(value.tensor());
    input_ = copy_;
  }
  Unaliased(const Unaliased&) = delete;
  Unaliased& operator=(const Unaliased&) = delete;

  const Input& input() const { return input_; }

 private:
  static bool is_same_elements(const Tensor& a, const Tensor& b) {
    return bytes_of(a) == bytes_of(b) && a.dtype() == b.dtype() && a.shape() == b.shape() &&
           a.strides() == b.strides();
  }

  Tensor copy_;
  Input input_;
};

/// x = loop(x, value), straight into x.
void update(const Tensor& x, const kernels::ElementLoop& loop, const Operand& value, CallSite site,
            Ref<WriteNode> node = nullptr) {
  const Unaliased operand(value, x);
  write_in_place(x, nullptr, std::move(node), value, site, [&] {
    kernels::map(loop, x, {x, operand.input()});
  });
}

/// `x *= value` and `x /= value`. The out-of-place op gets clones of the operands that it saves and
/// that the write would overwrite.
Tensor scale(const Tensor& x, const Operand& value, const kernels::ElementLoop& loop,
             Tensor (*op)(const Operand&, const Operand&), CallSite site) {
  if (!check_write(x, {value})) {
    update(x, loop, value, site);
    return x;
  }
  const Tensor before = is_recorded({value}) ? x.clone() : x;
  const Tensor result = overlaps(value, x) ? op(before, value.tensor().clone()) : op(before, value);
  assign(x, nullptr, result, site);
  return x;
}

}  // namespace

Tensor add_(const Tensor& x, const Operand& value, CallSite site) {
  const OpScope scope("add_", {x, value});
  const auto& loop = loop_for(x, maths().add, result_dtype(x, value), {value});
  update(x, loop, value, site, check_write(x, {value}) ? make_ref<AddToNode>() : nullptr);
  return x;
}

Tensor subtract_(const Tensor& x, const Operand& value, CallSite site) {
  const OpScope scope("subtract_", {x, value});
  const auto& loop = loop_for(x, maths().subtract, result_dtype(x, value), {value});
  const bool recorded = check_write(x, {value});
  if (is_recorded({value})) return add_(x, -value.tensor(), site);
  update(x, loop, value, site, recorded ? make_ref<AddToNode>() : nullptr);
  return x;
}

Tensor multiply_(const Tensor& x, const Operand& value, CallSite site) {
  const OpScope scope("multiply_", {x, value});
  const DType dtype = dtype_that_holds(value, result_dtype(x, value));
  return scale(x, value, loop_for(x, maths().multiply, dtype, {value}), multiply, site);
}

Tensor divide_(const Tensor& x, const Operand& value, CallSite site) {
  const OpScope scope("divide_", {x, value});
  const DType dtype = dtype_that_holds(value, float_if_integral(result_dtype(x, value)));
  return scale(x, value, loop_for(x, maths().divide, dtype, {value}), divide, site);
}

Tensor clip_(const Tensor& x, const Operand& low, const Operand& high, CallSite site) {
  const OpScope scope("clip_", {x, low, high});
  const auto& loop = loop_for(x, maths().clip, fitting_dtype({x, low, high}), {low, high});
  if (check_write(x, {low, high})) {
    assign(x, nullptr, clip(x, low, high), site);
    return x;
  }
  const Unaliased lower(low, x);
  const Unaliased upper(high, x);
  const Passed least(lower.input(), x.dtype());
  const Passed most(upper.input(), x.dtype());
  write_in_place(x, nullptr, nullptr, {}, site, [&] { kernels::map(loop, x, {x, least, most}); });
  return x;
}

Tensor relu_(const Tensor& x, CallSite site) {
  const OpScope scope("relu_", {x});
  const auto& loop = maths().relu[x.dtype()];
  if (check_write(x, {})) {
    assign(x, nullptr, relu(x), site);
  } else {
    write_in_place(x, nullptr, nullptr, {}, site, [&] { kernels::map(loop, x, {x}); });
  }
  return x;
}

Tensor fill_(const Tensor& x, const Operand& value, CallSite site) {
  const OpScope scope("fill_", {x, value});
  if (!value.is_tensor()) {
    check_fits(value.number(), x.dtype());
    assign(x, nullptr, value, site);
  } else if (value.tensor().numel() == 1) {
    assign(x, nullptr, reshape_or_copy(value.tensor(), {}), site);
  } else {
    fail<ShapeError>("got a value of shape ", value.tensor().shape(),
                     "; it needs one element, so use copy_ for more");
  }
  return x;
}

Tensor copy_(const Tensor& x, const Tensor& source, CallSite site) {
  const OpScope scope("copy_", {x, source});
  check_broadcasts(source, x);
  assign(x, nullptr, source, site);
  return x;
}

const Tensor& Tensor::operator+=(const InPlaceOperand& value) const& {
  add_(*this, value, value.site());
  return *this;
}

const Tensor& Tensor::operator-=(const InPlaceOperand& value) const& {
  subtract_(*this, value, value.site());
  return *this;
}

const Tensor& Tensor::operator*=(const InPlaceOperand& value) const& {
  multiply_(*this, value, value.site());
  return *this;
}

const Tensor& Tensor::operator/=(const InPlaceOperand& value) const& {
  divide_(*this, value, value.site());
  return *this;
}

}  // namespace tapegrad
