#include <tapegrad/gradcheck.h>

#include <charconv>
#include <ostream>

#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {
namespace {

std::string rounded(double value, int digits = 9) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), value, std::chars_format::general, digits).ptr};
}

std::string describe(const char* role, const GradcheckElement& element, bool projected) {
  if (projected) return join(role, " ", element.tensor);
  return join(role, " ", element.tensor, element.index.empty() ? "" : join(" at ", element.index),
              element.imaginary ? " (imaginary part)" : "");
}

const char* headline(GradcheckVerdict verdict) {
  switch (verdict) {
    case GradcheckVerdict::Passed: return "passed";
    case GradcheckVerdict::Kink: return "failed at a kink";
    case GradcheckVerdict::WrongGradient: return "failed with a wrong gradient";
    default: return "failed with a derivative that is not finite";
  }
}

}  // namespace

std::string to_string(const GradcheckReport& report) {
  const bool second = report.order == 2;
  std::string text = join(second ? "gradgradcheck " : "gradcheck ", headline(report.verdict), ": ");
  if (report.checked == 0) return text + "there were no derivatives to compare\n";
  text +=
      join(report.checked - report.failed, " of ", report.checked, " comparisons agree\n",
           "  worst: ", report.projected ? "a random projection of " : "",
           describe(second ? "the gradient of input" : "output", report.output, report.projected),
           " with respect to ", describe("input", report.input, report.projected), "\n",
           "  analytic ", rounded(report.analytic), ", numerical ", rounded(report.numerical),
           ", tolerance ", rounded(report.tolerance, 2), "\n");
  if (report.verdict == GradcheckVerdict::Kink) {
    text += join("  the slope is ", rounded(report.left_slope, 6), " on the left and ",
                 rounded(report.right_slope, 6), " on the right\n",
                 "  the function bends or jumps within eps of this point; move the input away\n");
  } else if (report.verdict == GradcheckVerdict::NotFinite) {
    text +=
        "  keep the inputs more than eps inside the function's domain; DetectAnomalyGuard "
        "names the op that makes a NaN\n";
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) {
  return out << to_string(report);
}

}  // namespace tapegrad
