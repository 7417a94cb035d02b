#pragma once

#include <tapegrad/gradcheck.h>
#include <tapegrad/nn/module.h>

namespace tapegrad {

/// Checks `function`, which uses `module`, for its inputs and for each parameter that requires
/// grad; in the report those follow the inputs. During each call the parameters and buffers are
/// copies in the options' dtype and the default generator has the same state, so BatchNorm and
/// Dropout can be checked in training mode. All is restored afterwards, even if the function
/// throws.
[[nodiscard]] GradcheckReport gradcheck(nn::Module& module, const GradcheckFunction& function,
                                        const TensorList& inputs,
                                        const GradcheckOptions& options = {});

/// The same for `layer(x)`.
[[nodiscard]] GradcheckReport gradcheck(nn::Layer& layer, const Tensor& x,
                                        const GradcheckOptions& options = {});

}  // namespace tapegrad
