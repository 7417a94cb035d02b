// The training loop whose compile time is measured, beside loop_tapegrad.cpp.

#include <torch/torch.h>

#include <iostream>

int main() {
  const torch::Tensor x = torch::randn({64, 2});
  const torch::Tensor y = torch::sum(x * x, 1, true);
  const torch::Tensor w1 = torch::randn({2, 16}).requires_grad_();
  const torch::Tensor w2 = torch::zeros({16, 1}).requires_grad_();
  torch::optim::SGD sgd({w1, w2}, 0.05);
  for (int step = 0; step < 100; ++step) {
    sgd.zero_grad();
    const torch::Tensor loss = (x.matmul(w1).relu().matmul(w2) - y).square().mean();
    loss.backward();
    sgd.step();
    std::cout << loss.item<float>() << '\n';
  }
}
