// Internal interface, open to grad_ops/src/derivatives/.
#pragma once

#include <tapegrad/custom_op.h>

#include <memory>
#include <vector>

#include "autograd/src/tape/node.h"

namespace tapegrad {

struct detail::CustomDefinition {
  const char* name;
  CustomFunction forward;
  CustomFunction backward;
  CustomOpOptions options;
  CallSite site;
};

struct detail::CustomContextAccess {
  static std::vector<bool>& needs_grad(CustomContext& context) { return context.needs_grad_; }
  static constexpr auto kForHigherDerivative = &CustomContext::for_higher_derivative_;
};

/// One call of a custom op. If it has several outputs, each has a node that leads to this one.
class CustomOpNode final : public ListNode {
 public:
  CustomOpNode(std::shared_ptr<const detail::CustomDefinition> definition, CustomContext& context,
               const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);

  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  void for_each_saved(SavedVisitor visit) override {
    for (SavedTensor& tensor : saved_) visit(tensor);
  }

  Edge edge_of_output(size_t output);

  /// The number that a Witness gave this call, if one saw it.
  int64_t witnessed_call = -1;

 private:
  using Tensors = std::vector<Tensor>;

  // What a saved tensor is, if it is not the output of that number.
  static constexpr int64_t kInput = -1;
  static constexpr int64_t kOther = -2;

  struct Operand {
    Shape shape;
    DType dtype;
  };

  void save_all(const Tensors& tensors, const Tensors& inputs, const Tensors& outputs);
  CustomContext context_for(FunctionRef<bool(int64_t)> needs_grad);
  /// Runs the backward or the jvp, and tells if a higher derivative would miss a part of it.
  Tensors call_rule(const CustomFunction& rule, CustomContext& context, const Tensors& incoming);
  Tensors call_unrecorded(const CustomFunction& rule, CustomContext& context,
                          const Tensors& incoming);
  void warn_of_unrecorded(const char* rule) const;

  Tensors output_gradients(BackwardStep& step) const;
  void check_gradients(const Tensors& gradients, const CustomContext& context);

  // These and `jvp` are defined in grad_ops/.
  /// Gives only the gradients that are needed, and warns of nothing.
  Tensors bare_backward(CustomContext context, const Tensors& incoming);
  void apply_strong_zeros(Tensors& gradients, const CustomContext& context, BackwardStep& step);
  Tensors checked_tangents(Tensors tangents) const;
  /// Each gives, for each tangent of the batch, those of the outputs.
  std::vector<Tensors> tangents_from_jvp(ForwardStep& step);
  std::vector<Tensors> tangents_from_backward(ForwardStep& step);

  std::shared_ptr<const detail::CustomDefinition> definition_;
  std::any state_;
  PoolVector<SavedTensor> saved_;
  PoolVector<int64_t> roles_;
  PoolVector<Operand> outputs_;
  /// Only if there is a jvp, which gets zeros for an input that is constant.
  PoolVector<Operand> inputs_;
  bool saved_an_intermediate_ = false;
};

}  // namespace tapegrad
