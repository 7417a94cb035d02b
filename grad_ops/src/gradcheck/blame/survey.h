#pragma once

#include <functional>

#include "grad_ops/src/gradcheck/probe.h"
#include "tensor/src/diagnostics/witness.h"

namespace tapegrad {

/// One recorded call of a custom op. Its tensors are copies.
struct CustomCall {
  const char* name;
  CallSite site;
  std::vector<Tensor> inputs;
  /// Empty unless its backward ran.
  std::vector<Tensor> incoming = {};
  std::vector<Tensor> outgoing = {};
  /// The function itself ran that backward, and recorded it.
  bool is_differentiated_twice = false;
};

/// One run of a hook that changed its gradient.
struct HookChange {
  const char* op;
  CallSite site;
  Tensor before, after;
};

/// A tracked tensor's values, used without their history.
struct Cut {
  /// The call that took them, or the op that ran unrecorded.
  std::string how;
  /// The op that made them.
  std::string source;
  CallSite site;
  Tensor values;
  /// Whether a later call can be handed these values again.
  bool can_freeze;
};

/// Calls the probe's function once, and lists what users' code did to its gradient.
class Survey final : private Witness {
 public:
  /// Gets each call's number, before its forward.
  using CallVisitor = std::function<void(size_t, const CustomOp&, const std::vector<Tensor>&)>;
  /// Gets each cut's number, and gives other values for it or an undefined tensor.
  using Substitute = std::function<Tensor(size_t)>;

  Survey(const Probe& probe, Direction moves, double factor, CallVisitor visit = nullptr,
         Substitute substitute = nullptr);

  /// Adds what a backward pass does, from the outputs `of` to one input or all.
  void run_backward(Direction of, const TensorRange* input);

  Reals values() const;

  std::vector<CustomCall> calls;
  std::vector<HookChange> hooks;
  std::vector<Cut> cuts;

 private:
  int64_t on_custom_call(const CustomOp& op, const char* name, const std::vector<Tensor>& inputs,
                         CallSite site) override;
  void on_custom_incoming(int64_t call, const std::vector<Tensor>& gradients) override;
  void on_custom_outgoing(int64_t call, const std::vector<Tensor>& gradients) override;
  void on_hook(const char* op, CallSite site, const Tensor& before, const Tensor& after) override;
  Tensor on_unrecorded_read(const char* how, const Tensor& x) override;
  void on_unrecorded_op(const char* op, const Tensor& x) override;

  bool add_cut(std::string how, const Tensor& x, bool can_freeze);

  const Probe& probe_;
  CallVisitor visit_;
  Substitute substitute_;
  bool is_in_function_ = true;
  /// A custom op's forward reads these without their history, as it should.
  std::vector<Tensor> latest_inputs_;
  /// Users' code may hold a pointer into a tensor that it was given a substitute for.
  std::vector<Tensor> replaced_;
  Probe::Call call_;
};

}  // namespace tapegrad
