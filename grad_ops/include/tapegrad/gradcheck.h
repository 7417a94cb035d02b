#pragma once

#include <tapegrad/autograd.h>
#include <tapegrad/tensor.h>

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>
#include <vector>

namespace tapegrad {

/// Maps the inputs to a `Tensor` or a `std::vector<Tensor>`.
using GradcheckFunction = std::function<TensorList(const std::vector<Tensor>&)>;

struct GradcheckOptions {
  /// The step of the central differences.
  double eps = 1e-6;
  /// A derivative passes within `atol + rtol * |numerical|`, plus the differences' own rounding.
  double atol = 1e-6;
  double rtol = 1e-4;
  /// Compares random projections of the Jacobian instead of every derivative: a few calls for each
  /// input.
  bool fast = false;
  /// Seeds the check's own generator. The default generator is not drawn from.
  uint64_t seed = 0;
};

/// From best to worst.
enum class GradcheckVerdict {
  Passed,
  /// The one-sided slopes disagree, so there is no derivative here to compare with.
  Kink,
  /// The function is smooth here, and backward gives another slope.
  WrongGradient,
  /// A derivative is NaN or infinite.
  NotFinite,
};

/// One element of one of a function's inputs or outputs.
struct GradcheckElement {
  /// The position in the list of inputs or outputs; -1 if nothing was compared.
  int64_t tensor = -1;
  /// The element's coordinates.
  Shape index = {};
  /// For a complex element, which part is meant.
  bool imaginary = false;
};

/// The outcome, and the derivative that came out worst.
struct GradcheckReport {
  GradcheckVerdict verdict = GradcheckVerdict::Passed;
  /// How many derivatives, or projections of them, were compared, and how many failed.
  int64_t checked = 0;
  int64_t failed = 0;

  GradcheckElement input = {};
  GradcheckElement output = {};
  /// From backward, and from central differences.
  double analytic = 0;
  double numerical = 0;
  /// The one-sided slopes.
  double left_slope = 0;
  double right_slope = 0;
  /// How far `analytic` may be from `numerical`.
  double tolerance = 0;
  /// The values belong to a random projection, so the elements' coordinates are empty.
  bool projected = false;
  /// 1 from `gradcheck`; 2 from `gradgradcheck`, where "output i" is the gradient of input i, and
  /// the gradients of the function's outputs follow its inputs as further inputs.
  int order = 1;

  explicit operator bool() const noexcept { return verdict == GradcheckVerdict::Passed; }
};

std::string to_string(const GradcheckReport& report);
std::ostream& operator<<(std::ostream& out, const GradcheckReport& report);

/// Compares backward with finite differences for every floating or complex input, on Float64 or
/// Complex128 copies. Other inputs pass through. No tensor's stored gradient changes.
[[nodiscard]] GradcheckReport gradcheck(const GradcheckFunction& function, const TensorList& inputs,
                                        const GradcheckOptions& options = {});

/// The same for second derivatives: `gradcheck` of the function's backward.
[[nodiscard]] GradcheckReport gradgradcheck(const GradcheckFunction& function,
                                            const TensorList& inputs,
                                            const GradcheckOptions& options = {});

}  // namespace tapegrad
