#include "grad_ops/src/derivatives/recorded_call.h"

#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>

#include "autograd/src/tape/record.h"
#include "tensor/src/diagnostics/warn.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Whether this thread is running a function that is to be differentiated.
constinit thread_local bool is_in_recorded_call = false;

void check_real(const char* what, const Tensor& x) {
  if (!is_complex(x.dtype())) return;
  fail<DTypeError>(
      what, " is ", x.dtype(),
      "; it needs real numbers, so keep the real and imaginary parts apart, or use jvp");
}

RecordedCall record_real_call(const TensorFunction& f, const Tensor& x) {
  if (!f) fail<ValueError>("f is empty; pass a callable");
  check_real("x", x);
  if (!is_floating(x.dtype())) {
    fail<DTypeError>("x is ", x.dtype(), "; it needs a floating dtype, so convert with to()");
  }
  RecordedCall call = record_call([&](const std::vector<Tensor>& in) { return f(in[0]); }, {x});
  check_real("f's output", call.outputs[0]);
  return call;
}

}  // namespace

DerivativeScope::DerivativeScope(const char* name, bool create_graph, bool gives_values)
    : name_(thread_state.op, name), recording_(thread_state.grad_enabled, create_graph) {
  if (gives_values && is_in_recorded_call && was_recording_ && !create_graph) {
    warn(
        "it is called inside a function that is being differentiated, which takes its result for a "
        "constant; pass {.create_graph = true} if it has that option, or call it under NoGradGuard "
        "if a constant is meant");
  }
}

RecordedCall record_call(const TensorListFunction& f, const std::vector<Tensor>& inputs) {
  if (!f) fail<ValueError>("f is empty; pass a callable");
  const bool keeps_history = thread_state.grad_enabled;
  const ScopedValue recording(thread_state.grad_enabled, true);
  std::vector<Tensor> copies;
  PoolVector<Edge> sources;
  for (Tensor x : inputs) {
    if (is_differentiable(x.dtype()) && !(keeps_history && is_tracked(x))) {
      x = x.detach().requires_grad_();
    }
    const ScopedValue unwatched(thread_state.detect_anomaly, false);
    // No leaf, so that f may write to it.
    copies.push_back(x.clone());
    sources.push_back(edge_of(copies.back()));
  }
  std::vector<Tensor> outputs;
  {
    const CallbackScope callback;
    const PreserveSavedGuard preserve;
    const ScopedValue inside(is_in_recorded_call, true);
    outputs = f(copies).tensors();
  }
  if (!std::ranges::all_of(outputs, &Tensor::defined)) {
    fail<ValueError>("f returned an undefined tensor; return its result");
  }
  LinearMap derivative(std::move(sources), edges_of(outputs));
  return {std::move(outputs), std::move(derivative)};
}

JacobianMap::JacobianMap(const TensorFunction& f, const Tensor& x)
    : JacobianMap(x, record_real_call(f, x)) {}

JacobianMap::JacobianMap(const Tensor& x, RecordedCall call)
    : input_shape_(x.shape()),
      output_shape_(call.outputs[0].shape()),
      input_dtype_(x.dtype()),
      output_dtype_(call.outputs[0].dtype()),
      dtype_(promote_types(input_dtype_, output_dtype_)),
      derivative_(std::move(call.derivative)) {}

DType JacobianMap::seed_dtype(JacobianMode mode) const {
  return mode == JacobianMode::Forward || !is_floating(output_dtype_) ? input_dtype_
                                                                      : output_dtype_;
}

Tensor JacobianMap::apply(JacobianMode mode, const Tensor& seeds) {
  const Shape batch = {seeds.size(0)};
  const bool is_forward = mode == JacobianMode::Forward;
  const Tensor found = is_forward ? derivative_.push({reshape(seeds, batch + input_shape_)})[0]
                                  : derivative_.pull({reshape(seeds, batch + output_shape_)})[0];
  const Shape shape = {batch[0], is_forward ? rows() : columns()};
  return found.defined() ? reshape(found, shape)
                         : broadcast_view(kernels::filled({}, 0, dtype_), shape);
}

TensorFunction gradient_function(const TensorFunction& f) {
  if (!f) fail<ValueError>("f is empty; pass a callable");
  return [&f, name = current_op()](const Tensor& x) {
    const Tensor y = f(x.clone());
    {
      const ScopedValue op(thread_state.op, name);
      if (y.numel() != 1) {
        fail<ShapeError>("f's output has shape ", y.shape(),
                         "; it needs one number, so reduce it with sum(), or nest two jacobians");
      }
      check_real("f's output", y);
    }
    const Tensor gradient =
        is_tracked(y)
            ? grad(y, x, {.create_graph = true, .allow_unused = true, .strong_zero = true})[0]
            : Tensor();
    return gradient.defined() ? gradient : kernels::filled(x.shape(), 0, x.dtype());
  };
}

Tensor identity_rows(int64_t first, int64_t count, int64_t size, DType dtype) {
  Tensor rows = kernels::filled({count, size}, 0, dtype);
  kernels::fill(alias(rows, {{count}, {size + 1}, first}), 1);
  return rows;
}

void check_fits_in_memory(double bytes, const std::string& what, const char* remedy) {
  if (bytes <= static_cast<double>(machine_memory())) return;
  fail<OutOfMemoryError>(what, " needs ", static_cast<int64_t>(std::ceil(bytes / 1e9)),
                         " GB, and this process may use ",
                         static_cast<int64_t>(machine_memory() / 1'000'000), " MB; ", remedy);
}

}  // namespace tapegrad
