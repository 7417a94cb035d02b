#include <tapegrad/tapegrad.h>

#include <iostream>

namespace tg = tapegrad;

int main() {
  const tg::Tensor x = tg::randn({64, 8});
  const tg::Tensor labels = tg::argmax(x[{tg::Slice(), tg::Slice(0, 3)}], 1);
  const tg::Tensor w1 = (tg::randn({8, 16}) * 0.3).requires_grad_();
  const tg::Tensor w2 = (tg::randn({16, 3}) * 0.3).requires_grad_();
  tg::optim::SGD sgd({w1, w2}, {.lr = 0.5});
  tg::Tensor loss;
  for (int step = 0; step < 200; ++step) {
    sgd.zero_grad();
    loss = tg::cross_entropy(tg::matmul(tg::tanh(tg::matmul(x, w1)), w2), labels);
    loss.backward();
    sgd.step();
  }
  tg::save_npz("weights.npz", {{"w1", w1}, {"w2", w2}});
  std::cout << "loss " << loss << '\n';
  return loss.item<float>() < 0.1 && tg::array_equal(tg::load_npz("weights.npz")["w2"], w2) ? 0 : 1;
}
