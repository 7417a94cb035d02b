// A physics-informed net. It solves u'' = -pi^2 sin(pi x) with u(-1) = u(1) = 0 from the equation
// alone. The loss holds a second derivative, so its gradient is a third. Adam gets near the
// solution, and L-BFGS finishes.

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

/// How far u is from solving the equation at the points x, and from 0 at the ends.
tg::Tensor loss_at(nn::Sequential& u, const tg::Tensor& points) {
  const tg::Tensor x = points.detach().requires_grad_();
  const tg::Tensor curvature = derivative(derivative(u(x), x), x);
  const tg::Tensor force = -kPi * kPi * tg::sin(kPi * points);
  const tg::Tensor ends = tg::tensor({{-1.0}, {1.0}});
  return nn::mse_loss(curvature, force) + 10 * tg::mean(tg::square(u(ends)));
}

tg::Tensor grid(int64_t points) { return tg::unsqueeze(tg::linspace(-1, 1, points), 1); }

void print_error(const char* optimizer, nn::Sequential& u) {
  const tg::NoGradGuard no_grad;
  const tg::Tensor x = grid(201);
  const tg::Tensor error = tg::max(tg::abs(u(x) - tg::sin(kPi * x)));
  std::printf("after %s, largest error against sin(pi x): %.8f\n", optimizer, error.item<double>());
}

void train(example::Flags& flags) {
  const int64_t steps = flags.integer("--steps", 2000, "steps of Adam");
  const int64_t iterations = flags.integer("--iterations", 1000, "iterations of L-BFGS");
  const int64_t points = flags.integer("--points", 64, "points in a step");
  const int64_t width = flags.integer("--width", 32, "units in each hidden layer");
  const double lr = flags.number("--lr", 5e-3, "Adam's peak learning rate");
  const auto csv = flags.text("--csv", "FILE", "", "writes the loss of each step of Adam");
  flags.seed();
  flags.done();

  // In Float32, rounding would stop L-BFGS early.
  tg::set_default_dtype(tg::DType::Float64);
  nn::Sequential u(nn::Linear(1, width), nn::Tanh(), nn::Linear(width, width), nn::Tanh(),
                   nn::Linear(width, 1));
  tg::optim::Adam optimizer(u.parameters(), {.lr = lr});

  example::LossCurve curve(csv);
  nn::ProgressBar bar(steps, {.label = "training", .log_lines = 4});
  for (int64_t step = 0; step < steps; ++step) {
    const tg::Tensor loss = loss_at(u, 2 * tg::rand({points, 1}) - 1);
    optimizer.zero_grad();
    loss.backward();
    optimizer.set_lr_factor(tg::optim::cosine_schedule(step, steps));
    optimizer.step();
    curve.add(step, loss.item<double>());
    bar.advance("loss " + example::fixed(loss.item<double>(), 6));
  }
  print_error("Adam", u);

  // L-BFGS compares losses, so its points stay fixed.
  const tg::Tensor x = grid(points);
  tg::optim::LBFGS finisher(u.parameters(), {.max_iter = iterations, .tolerance_change = 0});
  finisher.step([&] {
    tg::Tensor loss = loss_at(u, x);
    loss.backward();
    return loss;
  });
  print_error("L-BFGS", u);
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Fits a net to a differential equation with a known solution.",
                      train);
}
