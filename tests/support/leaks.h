#pragma once

#include <gtest/gtest.h>
#include <tapegrad/runtime.h>

namespace test {

/// A fixture whose tests fail if they leave a byte or a node of the library's alive.
class LeakChecked : public testing::Test {
 protected:
  void TearDown() override {
    const tapegrad::MemoryStats after = tapegrad::memory_stats();
    EXPECT_EQ(after.live_bytes, before_.live_bytes) << "bytes leaked";
    EXPECT_EQ(after.live_nodes, before_.live_nodes) << "nodes leaked";
  }

 private:
  tapegrad::MemoryStats before_ = tapegrad::memory_stats();
};

}  // namespace test
