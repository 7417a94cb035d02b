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
  /// The step of the central differences. Any other value than this one is used as given.
  double eps = 1e-6;
  /// A derivative passes within `atol + rtol * |numerical|`, plus the differences' own error.
  /// While `atol` has this value, an adaptive check applies it only to slopes lost in the noise.
  double atol = 1e-6;
  double rtol = 1e-4;
  /// Compares random projections of the Jacobian instead of every derivative: a few calls for each
  /// input.
  bool fast = false;
  /// Seeds the check's own generator. The default generator is not drawn from.
  uint64_t seed = 0;
  /// Searches for each input's step, measures the noise, and looks for the faulty op. Without it,
  /// there is one step and one tolerance for all.
  bool adaptive = true;
  /// Float64, or Float32 for kernels that have no other type. Complex inputs follow it.
  DType dtype = DType::Float64;
};

enum class GradcheckVerdict {
  Passed,
  /// The one-sided slopes disagree, so there is no derivative here to compare with.
  Kink,
  /// The function is smooth here, and backward gives another slope.
  WrongGradient,
  /// A derivative is NaN or infinite.
  NotFinite,
  /// Differences cannot tell a right gradient from a wrong one here.
  Inconclusive,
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

  /// The op whose backward is wrong, and as "file:line" where a custom op was called or a hook
  /// registered. Empty if no single op is at fault.
  std::string op = {};
  std::string site = {};
  /// What the error looks like and what causes it, or why the check says little. A line for each.
  std::string diagnosis = {};
  /// In fast mode: an error of this size in any one derivative would have been seen.
  double sensitivity = 0;

  explicit operator bool() const noexcept { return verdict == GradcheckVerdict::Passed; }
};

std::string to_string(const GradcheckReport& report);
std::ostream& operator<<(std::ostream& out, const GradcheckReport& report);

/// Compares backward with finite differences for every floating or complex input, on copies in the
/// options' dtype. Other inputs pass through. No tensor's stored gradient changes.
[[nodiscard]] GradcheckReport gradcheck(const GradcheckFunction& function, const TensorList& inputs,
                                        const GradcheckOptions& options = {});

/// The same for second derivatives: `gradcheck` of the function's backward.
[[nodiscard]] GradcheckReport gradgradcheck(const GradcheckFunction& function,
                                            const TensorList& inputs,
                                            const GradcheckOptions& options = {});

}  // namespace tapegrad
