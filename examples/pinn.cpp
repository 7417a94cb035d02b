// A physics-informed net. It solves u'' = -pi^2 sin(pi x) with u(-1) = u(1) = 0 from the equation
// alone. The loss holds a second derivative, so its gradient is a third.

#include <tapegrad/tapegrad.h>

#include <cstdio>
#include <numbers>

#include "support/flags.h"
#include "support/text.h"
#include "support/training.h"

namespace tg = tapegrad;
namespace nn = tapegrad::nn;

namespace {

constexpr double kPi = std::numbers::pi;

/// dy/dx at each point, given that each y depends on its own x alone.
tg::Tensor derivative(const tg::Tensor& y, const tg::Tensor& x) {
  return tg::grad(tg::sum(y), x, {.create_graph = true})[0];
}

void train(example::Flags& flags) {
  const int64_t steps = flags.integer("--steps", 2000, "training steps");
  const int64_t points = flags.integer("--points", 64, "random points in a step");
  const int64_t width = flags.integer("--width", 32, "units in each hidden layer");
  const double lr = flags.number("--lr", 5e-3, "the peak learning rate");
  const auto csv = flags.text("--csv", "FILE", "", "writes the loss of each step");
  flags.seed();
  flags.done();

  nn::Sequential u(nn::Linear(1, width), nn::Tanh(), nn::Linear(width, width), nn::Tanh(),
                   nn::Linear(width, 1));
  tg::optim::Adam optimizer(u.parameters(), {.lr = lr});
  const tg::Tensor ends = tg::tensor({{-1.0}, {1.0}});

  example::LossCurve curve(csv);
  nn::ProgressBar bar(steps, {.label = "training", .log_lines = 4});
  for (int64_t step = 0; step < steps; ++step) {
    const tg::Tensor x = (2 * tg::rand({points, 1}) - 1).requires_grad_();
    const tg::Tensor curvature = derivative(derivative(u(x), x), x);
    const tg::Tensor force = -kPi * kPi * tg::sin(kPi * x.detach());
    const tg::Tensor loss = nn::mse_loss(curvature, force) + 10 * tg::mean(tg::square(u(ends)));
    optimizer.zero_grad();
    loss.backward();
    optimizer.set_lr_factor(tg::optim::cosine_schedule(step, steps));
    optimizer.step();
    curve.add(step, loss.item<double>());
    bar.advance("loss " + example::fixed(loss.item<double>(), 6));
  }

  const tg::NoGradGuard no_grad;
  const tg::Tensor x = tg::unsqueeze(tg::linspace(-1, 1, 201), 1);
  const tg::Tensor error = tg::max(tg::abs(u(x) - tg::sin(kPi * x)));
  std::printf("largest error against sin(pi x): %.6f\n", error.item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Fits a net to a differential equation with a known solution.",
                      train);
}
