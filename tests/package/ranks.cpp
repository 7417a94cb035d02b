// The whole of tapegrad::distributed as released: see tests/api/released.h.

#include <tapegrad/distributed.h>
#include <tapegrad/tapegrad.h>

namespace tg = tapegrad;

int main() {
  const tg::distributed::World world;
  tg::nn::Linear model(2, 1);
  world.broadcast_(model, tg::distributed::BroadcastOptions{.root = 0});
  world.broadcast_(model.parameters());
  const tg::Tensor batch = world.batches(4, 2, {.shuffle = false}).at(0);
  model(batch.to(tg::DType::Float32)).backward();
  world.average_gradients(model);
  world.average_gradients(model.parameters());
  world.barrier();
  const tg::distributed::AllReduceOptions largest{.reduce = tg::Reduce::Amax};
  const tg::Tensor gathered = world.all_gather(world.all_reduce(batch, largest));
  const bool is_alone = world.rank() == 0 && world.size() == 1 && world.bytes_sent() == 0;
  return is_alone && tg::allclose(gathered, model.weight.grad()) ? 0 : 1;
}
