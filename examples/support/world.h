#pragma once

#ifdef TAPEGRAD_WITH_MPI

#include <tapegrad/distributed.h>

namespace example {
using World = tapegrad::distributed::World;
}  // namespace example

#else

#include <tapegrad/nn.h>

#include <cstdlib>
#include <stdexcept>

namespace example {

/// Stands in for tapegrad::distributed::World in a build without MPI: there is one rank.
struct World {
  World() {
    // Each process would train alone, and all would write the same files.
    if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) {
      throw std::runtime_error("to run under mpirun, build with -DTAPEGRAD_WITH_MPI=ON");
    }
  }

  int64_t rank() const { return 0; }
  int64_t size() const { return 1; }
  int64_t bytes_sent() const { return 0; }
  void broadcast_(const tapegrad::nn::Module& /*module*/) const {}
  void average_gradients(const tapegrad::nn::Module& /*module*/) const {}
  tapegrad::nn::Batches batches(int64_t count, int64_t batch_size,
                                const tapegrad::nn::BatchesOptions& options) const {
    return {count, batch_size, options};
  }
};

}  // namespace example

#endif
