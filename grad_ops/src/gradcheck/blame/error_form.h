#pragma once

#include <string>

#include "grad_ops/src/gradcheck/differences/findings.h"

namespace tapegrad {

/// If `found` is `right` times a constant, or zeros, says so. Otherwise empty.
std::string describe_scaling(std::span<const double> found, std::span<const double> right);

/// What a wrong gradient looks like, to follow "the gradient": "has the wrong sign", say. Empty if
/// it has no simple form.
std::string describe_error(const Probe& probe, const Findings& findings);

}  // namespace tapegrad
