#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>

namespace test {

/// For work that can grow without allocating. It runs under callgrind, which counts exactly.
class Instructions : public testing::Test {
 protected:
  void SetUp() override;

  static int64_t count(const std::function<void()>& work);

  /// Eight times the size may take ten times the instructions, which allows for a logarithm.
  static testing::AssertionResult grows_linearly(const std::function<void(int64_t)>& job,
                                                 int64_t size);
};

}  // namespace test
