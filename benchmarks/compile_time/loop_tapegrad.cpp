// The training loop whose compile time is measured, beside loop_libtorch.cpp.

#include <tapegrad/tapegrad.h>

#include <iostream>

namespace tg = tapegrad;

int main() {
  const tg::Tensor x = tg::randn({64, 2});
  const tg::Tensor y = tg::sum(x * x, 1, true);
  const tg::Tensor w1 = tg::randn({2, 16}).requires_grad_();
  const tg::Tensor w2 = tg::zeros({16, 1}).requires_grad_();
  tg::optim::SGD sgd({w1, w2}, {.lr = 0.05});
  for (int step = 0; step < 100; ++step) {
    sgd.zero_grad();
    const tg::Tensor loss = tg::mean(tg::square(tg::matmul(tg::relu(tg::matmul(x, w1)), w2) - y));
    loss.backward();
    sgd.step();
    std::cout << loss.item<float>() << '\n';
  }
}
