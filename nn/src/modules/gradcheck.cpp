#include <tapegrad/nn/gradcheck.h>
#include <tapegrad/random.h>

#include <utility>

#include "autograd/src/tape/leaf_edits.h"
#include "nn/src/modules/cast_with_layout.h"
#include "nn/src/modules/module_access.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {
namespace {

using detail::ModuleAccess;
using detail::TensorSlot;

bool is_checked(const TensorSlot& slot) {
  return slot.is_parameter && slot.tensor->requires_grad();
}

DType checked_dtype(DType dtype, DType real) {
  return is_differentiable(dtype) ? of_same_kind(dtype, real) : dtype;
}

/// Swaps a module's tensors for copies in the check's dtype. The destructor restores them, and the
/// state of the default generator.
class CheckedStateGuard {
 public:
  /// `parameters` points to the values for the parameters that are checked, in order.
  CheckedStateGuard(const nn::Module& module, const Tensor* parameters, DType real) {
    for (const TensorSlot& slot : ModuleAccess::slots(module)) {
      handles_.emplace_back(slot.tensor, *slot.tensor);
    }
    // What a report calls these copies.
    const OpScope scope("parameter");
    for (const TensorSlot& slot : ModuleAccess::distinct_slots(module)) {
      const Tensor& original = *slot.tensor;
      const Tensor values = is_checked(slot) ? *parameters++ : original.detach();
      swaps_.emplace_back(
          original, cast_with_layout(original, values, checked_dtype(original.dtype(), real)));
    }
    swap_all();
  }
  CheckedStateGuard(const CheckedStateGuard&) = delete;
  CheckedStateGuard& operator=(const CheckedStateGuard&) = delete;

  ~CheckedStateGuard() {
    swap_all();
    // A forward pass may have assigned a new tensor to a buffer.
    for (const auto& [slot, handle] : handles_) *slot = handle;
    default_generator().set_state(random_state_);
  }

 private:
  void swap_all() const noexcept {
    for (const auto& [original, copy] : swaps_) swap_contents(original, copy);
  }

  GeneratorState random_state_ = default_generator().state();
  std::vector<std::pair<Tensor*, Tensor>> handles_;
  std::vector<std::pair<Tensor, Tensor>> swaps_;
};

}  // namespace

GradcheckReport gradcheck(nn::Module& module, const GradcheckFunction& function,
                          const TensorList& inputs, const GradcheckOptions& options) {
  if (!function) throw ValueError("gradcheck: the function is empty; pass a callable");
  std::vector<Tensor> arguments = inputs.tensors();
  const auto input_count = static_cast<int64_t>(arguments.size());
  for (const TensorSlot& slot : ModuleAccess::distinct_slots(module)) {
    if (is_checked(slot)) arguments.push_back(*slot.tensor);
  }
  const auto run_on_copies = [&](const std::vector<Tensor>& given) {
    const CheckedStateGuard guard(module, given.data() + input_count, options.dtype);
    std::vector<Tensor> outputs = function({given.begin(), given.begin() + input_count}).tensors();
    // An output may be a parameter or a view of one, which is about to be swapped back.
    for (Tensor& output : outputs) {
      if (output.defined()) output = output.clone();
    }
    return outputs;
  };
  return gradcheck(run_on_copies, arguments, options);
}

GradcheckReport gradcheck(nn::Layer& layer, const Tensor& x, const GradcheckOptions& options) {
  return gradcheck(
      layer, [&](const std::vector<Tensor>& inputs) { return layer(inputs[0]); }, x, options);
}

}  // namespace tapegrad
