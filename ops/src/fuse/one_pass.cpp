#include "ops/src/fuse/one_pass.h"

#include <algorithm>
#include <bit>

#include "ops/src/fuse/loop_recorder.h"
#include "ops/src/fuse/program.h"
#include "tensor/src/core/default_dtype.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

// A parameter that keeps changing must not fill the memory with programs.
constexpr size_t kMostPrograms = 64;
// From this many elements on, a program that is used once pays for its lowering.
constexpr int64_t kWorthLowering = 1 << 14;

}  // namespace

struct OnePass::Lowered {
  std::vector<InputKind> inputs;
  uint64_t parameter;
  DType default_dtype;
  Program program;
};

void OnePass::run(FunctionRef<TensorList(In)> function, In inputs, std::span<Tensor> outputs,
                  double parameter) {
  const ScopedValue unrecorded(thread_state.grad_enabled, false);
  const auto try_program = [&] {
    Shape shape;
    for (const Tensor& x : inputs) widen_to_hold(shape, x);
    const auto run = [&](const Program& program) {
      return program.fits() && program.run(shape, inputs, outputs);
    };
    const auto bits = std::bit_cast<uint64_t>(parameter);
    const DType default_dtype = get_default_dtype();
    size_t known = 0;
    const Lowered* found = programs_.find([&](const Lowered& lowered) {
      ++known;
      return lowered.parameter == bits && lowered.default_dtype == default_dtype &&
             InputKind::match(lowered.inputs, inputs);
    });
    if (found != nullptr) return run(found->program);
    if (known >= kMostPrograms && shape.numel() < kWorthLowering) return false;
    const PinnedDefaultDType pinned(default_dtype);
    Lowered lowered = {{}, bits, default_dtype, {}};
    for (const Tensor& x : inputs) lowered.inputs.push_back(InputKind::of(x));
    lowered.program = lower(function, lowered.inputs, {});
    return run(known < kMostPrograms ? programs_.add(std::move(lowered)).program : lowered.program);
  };
  if (!is_lowering() && try_program()) return;

  const TensorList results = function(inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& result = results.tensors()[i];
    if (!outputs[i].defined() || is_lowering()) {
      outputs[i] = result;
    } else if (!is_same_tensor(outputs[i], result)) {
      kernels::copy(outputs[i], result);
    }
  }
}

}  // namespace tapegrad
