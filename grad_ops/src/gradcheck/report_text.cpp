#include "grad_ops/src/gradcheck/report_text.h"

#include <charconv>
#include <cmath>
#include <ostream>

#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {
namespace {

std::string describe(const char* role, const GradcheckElement& element, bool projected) {
  if (projected) return join(role, " ", element.tensor);
  return join(role, " ", element.tensor, element.index.empty() ? "" : join(" at ", element.index),
              element.imaginary ? " (imaginary part)" : "");
}

const char* headline(const GradcheckReport& report) {
  switch (report.verdict) {
    case GradcheckVerdict::Passed:
      return report.checked == 0 ? "passed, but NOTHING WAS CHECKED" : "passed";
    case GradcheckVerdict::Kink: return "failed at a kink";
    case GradcheckVerdict::WrongGradient: return "failed with a wrong gradient";
    case GradcheckVerdict::Inconclusive: return "is inconclusive";
    default: return "failed with a derivative that is not finite";
  }
}

std::string comparisons_text(const GradcheckReport& report) {
  if (report.checked == 0) return "there were no derivatives to compare\n";
  std::string text =
      join(report.checked - report.failed, " of ", report.checked, " comparisons agree\n",
           "  worst: ", worst_derivative_text(report), "\n", "  analytic ",
           rounded_text(report.analytic), ", numerical ", rounded_text(report.numerical),
           ", tolerance ", rounded_text(report.tolerance, 2), "\n");
  if (report.verdict == GradcheckVerdict::Kink) {
    text += join("  the slope is ", rounded_text(report.left_slope, 6), " on the left and ",
                 rounded_text(report.right_slope, 6), " on the right\n",
                 "  the function bends or jumps within eps of this point; move the input away\n");
  } else if (report.verdict == GradcheckVerdict::NotFinite && report.diagnosis.empty()) {
    text +=
        "  keep the inputs more than eps inside the function's domain; DetectAnomalyGuard "
        "names the op that makes a NaN\n";
  } else if (report && report.sensitivity > 0) {
    text += join("  fast mode would have seen an error of ", rounded_text(report.sensitivity, 2),
                 " or more in any one derivative\n");
  }
  return text;
}

}  // namespace

std::string rounded_text(double value, int digits) {
  if (std::isnan(value)) return "nan";
  char text[32];
  return {text, std::to_chars(text, std::end(text), value, std::chars_format::general, digits).ptr};
}

std::string worst_derivative_text(const GradcheckReport& report) {
  const char* output = report.order == 2 ? "the gradient of input" : "output";
  return join(report.projected ? "a random projection of " : "",
              describe(output, report.output, report.projected), " with respect to ",
              describe("input", report.input, report.projected));
}

void add_to_diagnosis(GradcheckReport& report, const std::string& line) {
  report.diagnosis += report.diagnosis.empty() ? line : "\n" + line;
}

std::string to_string(const GradcheckReport& report) {
  std::string text = join(report.order == 2 ? "gradgradcheck " : "gradcheck ", headline(report),
                          ": ", comparisons_text(report));
  if (report.diagnosis.empty()) return text;
  text += "  ";
  for (const char letter : report.diagnosis) {
    text += letter == '\n' ? "\n  " : std::string(1, letter);
  }
  return text + "\n";
}

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) {
  return out << to_string(report);
}

}  // namespace tapegrad
