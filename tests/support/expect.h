#pragma once

#include <gtest/gtest.h>
#include <tapegrad/tensor.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

namespace tg = tapegrad;

namespace test {

/// x's elements in row-major order are exactly these; NaN equals NaN.
testing::AssertionResult has_values(const tg::Tensor& x, const std::vector<double>& expected);

/// The same shape and dtype, and each element within `tolerance * (1 + |expected|)`.
testing::AssertionResult is_close(const tg::Tensor& x, const tg::Tensor& expected,
                                  double tolerance);

/// The same shape, dtype and bits.
testing::AssertionResult is_identical(const tg::Tensor& x, const tg::Tensor& expected);

/// `action` throws an `ErrorType` whose message holds each of `parts`.
template <class ErrorType>
testing::AssertionResult throws(const std::function<void()>& action,
                                std::initializer_list<std::string> parts = {}) {
  try {
    action();
  } catch (const ErrorType& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos) {
        return testing::AssertionFailure() << "'" << part << "' is not in: " << message;
      }
    }
    return testing::AssertionSuccess();
  } catch (const std::exception& error) {
    return testing::AssertionFailure() << "threw another type: " << error.what();
  }
  return testing::AssertionFailure() << "did not throw";
}

/// The warnings that `action` raises, repeats included.
std::vector<std::string> warnings_of(const std::function<void()>& action);

/// Sets the thread count until the end of the scope.
class ThreadCount {
 public:
  explicit ThreadCount(int count);
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount();

 private:
  int previous_;
};

}  // namespace test
