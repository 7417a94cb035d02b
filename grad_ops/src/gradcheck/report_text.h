#pragma once

#include <tapegrad/gradcheck.h>

#include <string>

namespace tapegrad {

std::string rounded_text(double value, int digits = 9);

/// "output 0 at [1] with respect to input 0 at [1]".
std::string worst_derivative_text(const GradcheckReport& report);

void add_to_diagnosis(GradcheckReport& report, const std::string& line);

}  // namespace tapegrad
