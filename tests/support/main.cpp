#include <gtest/gtest.h>
#include <tbb/global_control.h>

int main(int argc, char** argv) {
  // Lets tests ask for more threads than the machine has cores.
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, 16);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
