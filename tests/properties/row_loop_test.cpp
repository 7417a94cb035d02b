// A loop that touches one row a step must cost in proportion to its steps, in every mode.
// The measure is bytes allocated: a pass over the whole buffer at each step would need a buffer.

#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/derivatives.h>
#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <optional>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"
#include "tests/support/sanitizers.h"

namespace test {
namespace {

using tg::Slice;

constexpr int64_t kWidth = 8;
constexpr int64_t kSteps = kSanitized ? 100 : 1'000;

/// Step t of a loop over the leaf x and the buffer h, both [steps + 1, kWidth]. It may add to
/// `sum`.
using Step = void (*)(const Tensor& x, const Tensor& h, int64_t t, Tensor& sum);

enum class Mode { Plain, PreserveSaved, CreateGraph, Forward, ForwardOverReverse };

int64_t bytes_for(Step step, int64_t steps, Mode mode) {
  const auto loss_of = [&](const Tensor& x) {
    const Tensor h = x.clone();
    Tensor sum = tg::zeros({kWidth});
    for (int64_t t = 0; t < steps; ++t) step(x, h, t, sum);
    return tg::sum(h * h) + tg::sum(sum * sum);
  };
  const auto slope_of = [&](const Tensor& x) {
    return tg::sum(tg::grad(loss_of(x), x, {.create_graph = true})[0]);
  };
  const Tensor x = tg::full({steps + 1, kWidth}, 1.0).requires_grad_();
  const int64_t before = tg::memory_stats().total_bytes;
  if (mode == Mode::Forward || mode == Mode::ForwardOverReverse) {
    const auto f = [&](const std::vector<Tensor>& in) {
      return mode == Mode::Forward ? loss_of(in[0]) : slope_of(in[0]);
    };
    EXPECT_NE(tg::jvp(f, x, x).tangents[0].item<float>(), 0);
  } else {
    std::optional<tg::PreserveSavedGuard> guard;
    if (mode == Mode::PreserveSaved) guard.emplace();
    (mode == Mode::CreateGraph ? slope_of(x) : loss_of(x)).backward();
    EXPECT_NE(x.grad()[steps / 2][0].item<float>(), 0);
  }
  return tg::memory_stats().total_bytes - before;
}

class RowLoop : public LeakChecked {
 protected:
  static void expect_linear(Step step, std::initializer_list<Mode> modes = {
                                           Mode::Plain, Mode::PreserveSaved, Mode::CreateGraph,
                                           Mode::Forward, Mode::ForwardOverReverse}) {
    for (const Mode mode : modes) {
      // Ten times the steps, with room for vectors that double. A quadratic loop gives 100.
      EXPECT_LT(bytes_for(step, 10 * kSteps, mode), 13 * bytes_for(step, kSteps, mode))
          << "mode " << static_cast<int>(mode);
    }
  }
};

TEST_F(RowLoop, Reads) {
  expect_linear([](auto& x, auto& h, int64_t t, Tensor& sum) { sum = sum + x[t] * h[t]; });
}

TEST_F(RowLoop, Writes) {
  expect_linear([](auto& x, auto& h, int64_t t, Tensor&) { h.at(t + 1) = tg::tanh(h[t] * x[t]); });
}

TEST_F(RowLoop, AddsAndMultipliesInPlace) {
  expect_linear([](auto& x, auto& h, int64_t t, Tensor&) {
    h.at(t + 1) += h[t];
    h.at(t + 1) *= x[t];
  });
}

TEST_F(RowLoop, Columns) {
  expect_linear([](auto& x, auto& h, int64_t t, Tensor&) {
    const Tensor columns = tg::reshape(h, {kWidth, -1});
    columns.at({Slice(), t + 1}) = tg::tanh(columns[{Slice(), t}] * x[t]);
  });
}

TEST_F(RowLoop, NestedViews) {
  expect_linear([](auto& x, auto& h, int64_t t, Tensor&) {
    const Tensor tail = tg::transpose(tg::flip(h, 1)[Slice(1, {})]);
    tail[Slice(0, 4)].at({Slice(), t}) =
        h[Slice(t, {})][0][Slice(4, 8)] * tg::flip(x)[t][Slice(0, 4)];
  });
}

TEST_F(RowLoop, Lookups) {
  expect_linear([](auto& x, auto& h, int64_t t, Tensor& sum) {
    const Tensor row = tg::tensor({t});
    sum = sum + (tg::index_select(x, row) * h[Slice(1, {})][row])[0];
  });
}

TEST_F(RowLoop, ScattersInPlace) {
  expect_linear([](auto& x, auto& h, int64_t t, Tensor&) {
    const Tensor next = tg::tensor({t + 1});
    const Tensor row = x[Slice(t, t + 1)];
    tg::scatter_(h, next, tg::tanh(tg::gather(h, next - 1)));
    tg::index_add_(h, next, 0, row);
    tg::scatter_nd_add_(h, next, row[0]);
    tg::put_along_axis_(h, tg::unsqueeze(next, 0), row, 0, {.reduce = tg::Reduce::Mul});
    h.at(next) += row;
  });
}

TEST_F(RowLoop, OverwritesWhatWasSaved) {
  expect_linear(
      [](auto& x, auto& h, int64_t t, Tensor&) {
        h.at(0) = tg::tanh(h[0] * x[t] + h[t + 1]);
        h.at(t + 1) = h[t + 1] * h[0];
      },
      {Mode::PreserveSaved, Mode::Forward});
}

}  // namespace
}  // namespace test
