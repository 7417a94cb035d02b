#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <tapegrad/runtime.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <thread>

namespace test {

/// Ends a process that hangs.
inline constexpr unsigned kAlarmSeconds = 60;

/// Runs `body` in a forked child. Gives 0 if it returned true, and else the child's wait status.
inline int status_of_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(kAlarmSeconds / 3);
    // An exception must not take the child back into the test program.
    [&]() noexcept { std::_Exit(body() ? 0 : 1); }();
  }
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  return status;
}

/// Runs `body`, which may use EXPECT, in a new run of this program that has not yet called the
/// library. That run then exits normally.
inline void in_new_process(const std::function<void()>& body) {
  const auto run = [&] {
    alarm(kAlarmSeconds);
    body();
    const testing::TestResult& result =
        *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int part = 0; part < result.total_part_count(); ++part) {
      std::fputs(result.GetTestPartResult(part).message(), stderr);
    }
    std::exit(result.Failed() ? 1 : 0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

/// Whether `count` threads work on one call at once.
inline bool runs_on_threads(int count, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  std::atomic<int> inside = 0;
  std::atomic<bool> met = false;
  tapegrad::parallel_for(count, 1, [&](int64_t, int64_t) {
    if (++inside == count) met = true;
    while (!met && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    --inside;
  });
  return met;
}

}  // namespace test
