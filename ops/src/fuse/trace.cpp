#include "ops/src/fuse/trace.h"

#include <tapegrad/creation.h>

#include <algorithm>
#include <limits>
#include <string_view>
#include <unordered_map>

#include "ops/src/fuse/loop_recorder.h"
#include "ops/src/fuse/recipe.h"
#include "tensor/src/core/default_dtype.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Why an op cannot be traced, and what to do instead.
const char* objection_to(std::string_view op) {
  const auto is_among = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), op) != names.end();
  };
  if (is_among({"item", "to_vector", "to_string", "numpy", "allclose", "array_equal"})) {
    return "reads values, and a traced tensor has none; choose with where(), or read the result of "
           "the fused call";
  }
  if (op.starts_with("rand") || is_among({"bernoulli", "multinomial", "dropout"})) {
    return "draws random numbers; draw them outside, and pass them as an input";
  }
  if (is_among({"tensor", "from_vector", "from_blob", "empty", "zeros", "ones", "full"})) {
    return "makes a tensor; use a plain number or full_like(), or pass the tensor as an input";
  }
  if (op.ends_with('_')) return "works in place; use the op that returns a new tensor";
  return "is not an element-wise function of tensors; call it before or after the fused function";
}

class Tracer final : public OpInterceptor {
 public:
  explicit Tracer(TensorSpan inputs) {
    for (const Tensor& input : inputs) {
      inputs_.push_back(InputKind::of(input));
      add_value(input.shape(), input.dtype());
    }
  }

  void run(const ElementwiseFunction& f) {
    const CountedTracer counted;
    const CallbackScope callback;
    const ScopedValue<OpInterceptor*> intercepting(op_interceptor, this);
    const ScopedValue not_lowering(loop_recorder, nullptr);
    const ScopedValue recording(thread_state.grad_enabled, true);
    const ScopedValue unwatched(thread_state.detect_anomaly, false);
    const TensorList results = f(std::vector<Tensor>(values_));
    if (results.tensors().size() != 1) {
      throw ValueError(join(caller_, ": its function returned ", results.tensors().size(),
                            " tensors; it needs to return one, so fuse a function for each"));
    }
    const Tensor& result = results.tensors()[0];
    output_ = value_of(result);
    if (output_ < inputs_.size()) output_ = value_of(result.clone());
  }

  bool has_escaped() const {
    return std::any_of(values_.begin(), values_.end(), [](const Tensor& x) {
      return header_of(x).refs.count() > 1 || is_storage_shared(x);
    });
  }

  std::shared_ptr<const Recipe> finish() {
    return std::make_shared<const Recipe>(std::move(inputs_), std::move(ops_), output_);
  }

  Tensor add_op(const ElementwiseOp& op, kernels::Inputs operands, bool is_recorded) {
    const ScopedValue<OpInterceptor*> really(op_interceptor, nullptr);
    const ScopedValue unprofiled(thread_state.in_backward_rule, true);
    TracedOp traced{op};
    Tensor stand_ins[kernels::kMaxInputs];
    Shape shape;
    for (size_t i = 0; i < operands.size(); ++i) {
      const kernels::Input& operand = operands.begin()[i];
      if (operand.tensor == nullptr) {
        traced.operands[i].number = *operand.number;
        continue;
      }
      const ScopedValue name(thread_state.op, caller_);
      traced.operands[i].value = value_of(*operand.tensor);
      stand_ins[i] = InputKind::of(*operand.tensor).stand_in();
      shape = broadcast_shapes(shape, operand.tensor->shape());
    }
    // The op itself says what dtype it gives, or why it takes no such operands.
    const auto operand = [&](size_t i) {
      return stand_ins[i].defined() ? Operand(stand_ins[i]) : Operand(traced.operands[i].number);
    };
    const DType dtype = op.call(op.captures, operand(0), operand(1), operand(2)).dtype();
    traced.is_differentiable = is_recorded && is_differentiable(dtype);
    ops_.push_back(traced);
    return add_value(shape, dtype);
  }

  void refuse(const char* op) const override {
    throw ValueError(join(caller_, ": its function calls ", op, ", which ", objection_to(op)));
  }

  Tensor full_like(const Tensor& x, const Scalar& value, DType dtype) override {
    const ElementwiseOp op([dtype](const Operand& like, const Operand& number, const Operand&) {
      return tapegrad::full_like(like.tensor(), number.number(), dtype);
    });
    return add_op(op, {x, value}, false);
  }

 private:
  /// A value is one element, repeated. It is a NaN, in case it is read through a pointer.
  Tensor add_value(const Shape& shape, DType dtype) {
    const Tensor element = kernels::filled({}, std::numeric_limits<double>::quiet_NaN(), dtype);
    values_.push_back(alias(element, {shape, filled_shape(shape.ndim(), 0)}));
    by_address_[bytes_of(element)] = values_.size() - 1;
    return values_.back();
  }

  size_t value_of(const Tensor& x) {
    if (!x.defined())
      throw ValueError(join(
          caller_, ": its function uses or returns an undefined tensor; assign it a value first"));
    const auto found = by_address_.find(bytes_of(x));
    if (found == by_address_.end()) {
      throw ValueError(join(caller_, ": its function uses a ", x.dtype(), " tensor of shape ",
                            x.shape(),
                            " that it was not given; pass it as an input instead of capturing it"));
    }
    const size_t value = found->second;
    if (is_same_tensor(x, values_[value])) return value;
    // Views are refused, so only `detach` can have made it.
    add_op(ElementwiseOp([copy = &Tensor::clone](const Operand& a, const Operand&, const Operand&) {
             return (a.tensor().*copy)();
           }),
           {Tensor(values_[value])}, false);
    return values_.size() - 1;
  }

  const char* caller_ = thread_state.op != nullptr ? thread_state.op : "fuse";
  std::vector<InputKind> inputs_;
  std::vector<TracedOp> ops_;
  size_t output_ = 0;
  std::vector<Tensor> values_;
  std::unordered_map<const std::byte*, size_t> by_address_;
};

}  // namespace

Tensor trace_op(const ElementwiseOp& op, kernels::Inputs operands) {
  return static_cast<Tracer*>(op_interceptor)->add_op(op, operands, thread_state.grad_enabled);
}

Tensor trace_op(Tensor (*op)(const Tensor&), const Tensor& x) { return trace_with(op, x); }

Tensor trace_op(Tensor (*op)(const Operand&, const Operand&), const Operand& a, const Operand& b) {
  return trace_op(
      ElementwiseOp([op](const Operand& p, const Operand& q, const Operand&) { return op(p, q); }),
      {a, b});
}

Tensor trace_op(Tensor (*op)(const Tensor&, const Operand&, const Operand&), const Tensor& x,
                const Operand& a, const Operand& b) {
  return trace_op(ElementwiseOp([op](const Operand& p, const Operand& q, const Operand& r) {
                    return op(p.tensor(), q, r);
                  }),
                  {x, a, b});
}

std::shared_ptr<const Recipe> trace_recipe(const ElementwiseFunction& f, TensorSpan inputs,
                                           void (*collect_garbage)()) {
  const PinnedDefaultDType pinned(get_default_dtype());
  Tracer tracer(inputs);
  tracer.run(f);
  if (collect_garbage != nullptr && tracer.has_escaped()) collect_garbage();
  if (tracer.has_escaped()) {
    throw ValueError(
        "fuse: its function kept a traced tensor, which has no values and must not escape; return "
        "what you need, and keep the result of the fused call");
  }
  return tracer.finish();
}

void detail::refuse_if_tracing(const char* op) {
  if (is_tracing()) op_interceptor->refuse(op);
}

}  // namespace tapegrad
