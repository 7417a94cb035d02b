#include "tests/growth/instructions.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#else
#define CALLGRIND_ZERO_STATS
#define CALLGRIND_DUMP_STATS
#endif

namespace test {

void Instructions::SetUp() {
  if (std::getenv("TAPEGRAD_TEST_COUNTS") == nullptr) GTEST_SKIP() << "run growth_instructions";
}

int64_t Instructions::count(const std::function<void()>& work) {
  CALLGRIND_ZERO_STATS;
  work();
  CALLGRIND_DUMP_STATS;
  static int dumps = 0;
  const std::string path = std::getenv("TAPEGRAD_TEST_COUNTS") + ("." + std::to_string(++dumps));
  std::ifstream dump(path);
  std::filesystem::remove(path);
  for (std::string line; std::getline(dump, line);) {
    if (line.starts_with("summary:")) return std::stoll(line.substr(line.find(' ')));
  }
  throw std::runtime_error("callgrind wrote no count to " + path);
}

testing::AssertionResult Instructions::grows_linearly(const std::function<void(int64_t)>& job,
                                                      int64_t size) {
  job(2);  // What happens only at first use is not counted.
  const int64_t small = count([&] { job(size); });
  const int64_t large = count([&] { job(8 * size); });
  return testing::AssertionResult(large < 10 * small) << small << ", then " << large;
}

}  // namespace test
