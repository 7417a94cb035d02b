// resumable_training CHECKPOINT [kill|exit|throw]: trains, from the checkpoint if there is one.
// With a second argument the last rank dies half way, in that manner.

#include <tapegrad/distributed.h>
#include <tapegrad/tapegrad.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

namespace tg = tapegrad;

namespace {

void die(const std::string& manner) {
  if (manner == "kill") std::raise(SIGKILL);
  if (manner == "exit") std::exit(0);
  if (manner == "throw") throw std::runtime_error("this rank cannot go on");
}

void train(const std::string& checkpoint, const std::string& manner) {
  const tg::distributed::World world;
  const tg::Tensor inputs = tg::randn({40, 4});
  tg::nn::Linear model(4, 1);
  tg::optim::Adam adam(model.parameters());
  tg::nn::Batches batches = world.batches(40, 8);
  int64_t step = 0;
  if (access(checkpoint.c_str(), F_OK) == 0) {
    step = tg::nn::load_checkpoint(checkpoint, model, adam).at("step");
    std::cout << "resumed at step " << step << '\n';
  }
  while (step < 20) {
    if (step == 12 && world.rank() == world.size() - 1) die(manner);
    adam.zero_grad();
    tg::mean(tg::abs(model(tg::index_select(inputs, batches.at(step))) - 1)).backward();
    world.average_gradients(model);
    adam.step();
    if (++step % 5 == 0 && world.rank() == 0) {
      tg::nn::save_checkpoint(checkpoint, model, adam, {{"step", step}});
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  train(argc > 1 ? argv[1] : "checkpoint", argc > 2 ? argv[2] : "");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
