#pragma once

#include <tapegrad/autograd.h>

#include <vector>

namespace tapegrad {

/// `f(inputs)`, without the tensors that its ops save: backward runs f again to get them, with the
/// same random numbers. Tensors that f captures get their gradients too.
///
///     for (auto& block : blocks) {
///       x = recompute([&block](const auto& in) { return block(in[0]); }, x)[0];
///     }
///
/// f is kept until then, so what it captures by reference must live as long. It must give the same
/// results again, and may write only to tensors that it makes. Under NoGradGuard this just calls f.
std::vector<Tensor> recompute(TensorListFunction f, const TensorList& inputs);

}  // namespace tapegrad
