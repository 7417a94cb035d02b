// distributed_tests RANKS [host]: with `host`, this program starts and ends MPI itself.

#include <gtest/gtest.h>
#include <mpi.h>
#include <tapegrad/distributed.h>

#include <string>

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const bool is_host = argc > 2;
  if (is_host) MPI_Init(&argc, &argv);
  // This one outlives MPI_Finalize, as a World in a host's `main` would.
  const tapegrad::distributed::World world;
  const int ranks = argc > 1 ? std::stoi(argv[1]) : 1;
  const int status = world.size() == ranks ? RUN_ALL_TESTS() : 1;
  if (is_host) MPI_Finalize();
  return status;
}
