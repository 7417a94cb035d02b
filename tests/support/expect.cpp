#include "tests/support/expect.h"

#include <tapegrad/detail/hosting.h>
#include <tapegrad/runtime.h>

#include <cmath>
#include <complex>
#include <cstring>
#include <utility>

namespace test {
namespace {

using Wide = std::complex<double>;

bool is_near(double value, double expected, double allowed) {
  return value == expected || (std::isnan(value) && std::isnan(expected)) ||
         (std::isfinite(expected) && std::abs(value - expected) <= allowed);
}

testing::AssertionResult compare(const tg::Tensor& x, const std::vector<Wide>& expected,
                                 double tolerance) {
  if (!x.defined()) return testing::AssertionFailure() << "the tensor is undefined";
  const std::vector<Wide> values = x.to_vector<Wide>();
  if (values.size() != expected.size()) {
    return testing::AssertionFailure() << "shape " << x.shape() << " for " << expected.size();
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const double size = std::abs(expected[i]);
    const double allowed = tolerance * (1 + (std::isfinite(size) ? size : 0));
    if (!is_near(values[i].real(), expected[i].real(), allowed) ||
        !is_near(values[i].imag(), expected[i].imag(), allowed)) {
      return testing::AssertionFailure() << "element " << i << " of shape " << x.shape() << " is "
                                         << values[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_alike(const tg::Tensor& x, const tg::Tensor& expected) {
  if (!x.defined()) return testing::AssertionFailure() << "the tensor is undefined";
  if (x.shape() == expected.shape() && x.dtype() == expected.dtype()) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << x.dtype() << x.shape() << " is not " << expected.dtype() << expected.shape();
}

}  // namespace

testing::AssertionResult has_values(const tg::Tensor& x, const std::vector<double>& expected) {
  return compare(x, {expected.begin(), expected.end()}, 0);
}

testing::AssertionResult is_close(const tg::Tensor& x, const tg::Tensor& expected,
                                  double tolerance) {
  const testing::AssertionResult alike = is_alike(x, expected);
  return alike ? compare(x, expected.to_vector<Wide>(), tolerance) : alike;
}

testing::AssertionResult is_identical(const tg::Tensor& x, const tg::Tensor& expected) {
  const testing::AssertionResult alike = is_alike(x, expected);
  if (!alike || x.numel() == 0) return alike;
  const tg::Tensor a = x.detach().contiguous();
  const tg::Tensor b = expected.detach().contiguous();
  const auto bytes = static_cast<size_t>(a.numel() * tg::element_size(a.dtype()));
  if (std::memcmp(a.data<const void>(), b.data<const void>(), bytes) == 0) return alike;
  const testing::AssertionResult equal = is_close(a, b, 0);
  return equal ? testing::AssertionFailure() << "equal as doubles, but the bits differ" : equal;
}

std::vector<std::string> warnings_of(const std::function<void()>& action) {
  static std::vector<std::string> raised;
  tg::detail::set_warning_handler([](const std::string& message) { raised.push_back(message); });
  EXPECT_NO_THROW(action());
  tg::detail::set_warning_handler(nullptr);
  return std::exchange(raised, {});
}

ThreadCount::ThreadCount(int count) : previous_(tg::get_num_threads()) {
  tg::set_num_threads(count);
}

ThreadCount::~ThreadCount() { tg::set_num_threads(previous_); }

}  // namespace test
