// Internal interface, open to autograd/, grad_ops/src/gradcheck/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>
#include <vector>

namespace tapegrad {

class CustomOp;

/// Sees each place where users' code has a hand in a gradient, while a failed gradient check looks
/// for the cause: see Note [Blame] in grad_ops/.
class Witness {
 public:
  /// Just before a recorded call's forward. Returns a number for the call.
  virtual int64_t on_custom_call(const CustomOp& op, const char* name,
                                 const std::vector<Tensor>& inputs, CallSite site) = 0;
  /// Before and after that call's backward, which may overwrite the gradients that it is given.
  virtual void on_custom_incoming(int64_t call, const std::vector<Tensor>& gradients) = 0;
  virtual void on_custom_outgoing(int64_t call, const std::vector<Tensor>& gradients) = 0;

  virtual void on_hook(const char* op, CallSite site, const Tensor& before,
                       const Tensor& after) = 0;

  /// `how` takes the values of the tracked x without their history. Returns others to take
  /// instead, or an undefined tensor.
  virtual Tensor on_unrecorded_read(const char* how, const Tensor& x) = 0;
  /// The tracked x is an argument of an op that is not being recorded.
  virtual void on_unrecorded_op(const char* op, const Tensor& x) = 0;

 protected:
  ~Witness() = default;
};

/// Whoever sets it also raises `op_tracer_count`, so that ops report to it.
inline constinit thread_local Witness* witness = nullptr;

}  // namespace tapegrad
