#include <tapegrad/creation.h>
#include <tapegrad/distributed.h>

int main() {
  const tapegrad::distributed::World world;
  return world.all_reduce(tapegrad::tensor(1)).item<int64_t>() == world.size() ? 0 : 1;
}
