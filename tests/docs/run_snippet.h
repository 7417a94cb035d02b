#pragma once

#include <tapegrad/random.h>
#include <tapegrad/runtime.h>

#include <filesystem>

#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace test {

/// Runs a snippet in an empty folder, and undoes what it sets, so that the order does not matter.
inline void run_snippet(int (*snippet)()) {
  const TemporaryFolder folder;
  const ThreadCount threads(tg::get_num_threads());
  const tg::GeneratorState random = tg::default_generator().state();
  const std::filesystem::path previous = std::filesystem::current_path();
  std::filesystem::current_path(folder / "");
  int status = 0;
  EXPECT_NO_THROW(status = snippet());
  EXPECT_EQ(status, 0);
  std::filesystem::current_path(previous);
  tg::default_generator().set_state(random);
}

}  // namespace test
