// Costs are compared at two sizes, in bytes allocated or in instructions.

#include <tapegrad/tapegrad.h>

#include "tests/growth/instructions.h"
#include "tests/support/array.h"
#include "tests/support/expect.h"

namespace test {
namespace {

using tg::Slice;
using Tensors = std::vector<Tensor>;

int64_t bytes_allocated_by(const std::function<void()>& work) {
  const int64_t before = tg::memory_stats().total_bytes;
  work();
  return tg::memory_stats().total_bytes - before;
}

TEST(Bytes, APassOverAFewElementsCostsTheSameInALargerLeaf) {
  using Read = Tensor (*)(const Tensor&);
  const std::vector<Read> reads = {[](const Tensor& x) {
                                     return x[{5, Slice(0, 8)}];
                                   },
                                   [](const Tensor& x) { return x[5]; },
                                   [](const Tensor& x) {
                                     return x[{Slice(0, 9), 3}] + x[{3, Slice(0, 9)}];
                                   },
                                   [](const Tensor& x) {
                                     return tg::take(x, tg::tensor({7, 300, 7}));
                                   }};
  for (const Read read : reads) {
    for (const bool create_graph : {false, true}) {
      const auto bytes_for = [&](int64_t rows) {
        const Tensor x = tg::ones({rows, 64}).requires_grad_();
        tg::sum(x).backward();
        return bytes_allocated_by([&] {
          for (int pass = 0; pass < 3; ++pass) {
            tg::sum(read(x) * read(x)).backward({.create_graph = create_graph});
            x.grad();
          }
        });
      };
      EXPECT_EQ(bytes_for(10'000), bytes_for(1'000)) << create_graph;
    }
  }
}

TEST(Bytes, NestedViewsDoNotPayForAHookOnAnotherView) {
  for (const bool removed : {false, true}) {
    const auto bytes_for = [&](int64_t rows) {
      const Tensor x = tg::ones({rows, 8}).requires_grad_();
      const Tensor other = x[0];
      tg::HookHandle hook = other.register_hook([](const Tensor&) {});
      Tensor rest = x[Slice(1, {})];
      rest.register_hook([](const Tensor&) {}).remove();
      if (removed) hook.remove();
      Tensor total = tg::sum(other);
      for (; rest.size(0) > 0; rest = rest[Slice(1, {})]) total = total + tg::sum(rest[0]);
      return bytes_allocated_by([&] { tg::grad(total, {x, other}), total.backward(); });
    };
    EXPECT_LT(bytes_for(2'000), 11 * bytes_for(200));
  }
}

/// Steps of a nonlinear stencil on one plane of `planes`, then backward. Returns the gradient.
Tensor stencil_gradient(int64_t planes, int64_t steps, bool in_place) {
  const Tensor start = tg::reshape(tg::linspace(0, 1, 64 * 64), {64, 64}).requires_grad_();
  const Slice inner(1, -1);
  Tensor u = in_place ? tg::tile(start, {planes, 1, 1})[0] : start;
  const tg::PreserveSavedGuard preserve;
  for (int64_t step = 0; step < steps; ++step) {
    const Tensor next =
        u[{Slice(2, {}), inner}] * u[{inner, Slice(0, -2)}] / 4 + u[{inner, inner}] / 2;
    if (!in_place) u = u.clone();
    u.at({inner, inner}) = next;
    u.at(0) = u[1] / 2;
  }
  tg::sum(u).backward();
  return start.grad();
}

TEST(Bytes, AStencilUnderPreserveSavedGuardKeepsAboutWhatClonesWould) {
  const auto peak_for = [](int64_t planes, bool in_place) {
    const int64_t before = tg::memory_stats().live_bytes;
    tg::reset_peak_memory();
    const Tensor gradient = stencil_gradient(planes, 200, in_place);
    return std::pair(tg::memory_stats().peak_bytes - before, gradient);
  };
  const auto [with_clones, expected] = peak_for(1, false);
  for (const int64_t planes : {1, 5}) {
    const auto [peak, gradient] = peak_for(planes, true);
    EXPECT_LT(peak, 2 * with_clones) << planes;
    EXPECT_TRUE(is_close(gradient, expected, 1e-6));
  }
}

TEST_F(Instructions, AStencilUnderPreserveSavedGuardTakesAboutWhatClonesWould) {
  stencil_gradient(1, 2, true);
  const int64_t with_clones = count([] { stencil_gradient(1, 100, false); });
  for (const int64_t planes : {1, 5}) {
    EXPECT_LT(count([&] { stencil_gradient(planes, 100, true); }), 2 * with_clones) << planes;
  }
}

TEST_F(Instructions, ARecurrenceUnderDetectAnomalyGuardIsLinear) {
  const auto recurrence = [](int64_t steps) {
    const tg::DetectAnomalyGuard detect;
    const Tensor w = tg::ones({8}).requires_grad_(), h = tg::ones({steps + 1, 8});
    for (int64_t t = 0; t < steps; ++t) {
      const Tensor row = tg::tensor({t});
      h.at(t + 1) = tg::tanh(h[t] * w);
      tg::index_add_(h, row + 1, 0, tg::index_select(h, row));
    }
    tg::sum(h).backward();
  };
  EXPECT_TRUE(grows_linearly(recurrence, 50));
}

TEST_F(Instructions, RemovingHooksIsLinear) {
  const auto add_and_remove = [](int64_t hooks) {
    const Tensor x = tg::ones({1}).requires_grad_();
    std::vector<tg::HookHandle> handles(hooks);
    for (tg::HookHandle& handle : handles) handle = x.register_hook([](const Tensor&) {});
    for (tg::HookHandle& handle : handles) handle.remove();
  };
  EXPECT_TRUE(grows_linearly(add_and_remove, 500));
}

TEST_F(Instructions, ACustomOpIsLinearInItsInputsAndOutputs) {
  const tg::CustomOp doubled(
      "doubled",
      [](tg::CustomContext& context, Tensors in) {
        for (Tensor& x : in) x = x * 2;
        context.save_for_backward(in);
        return in;
      },
      [](tg::CustomContext&, Tensors grads) {
        for (Tensor& g : grads) g = g * 2;
        return grads;
      });
  const auto call = [&](int64_t count) {
    Tensors inputs(count);
    for (Tensor& x : inputs) x = tg::ones({1}).requires_grad_();
    tg::grad(tg::sum(tg::stack(doubled(inputs))), inputs, {.create_graph = true});
  };
  EXPECT_TRUE(grows_linearly(call, 200));
}

TEST_F(Instructions, ALargeViewDoesNotPayForAnotherThatRetainsItsGradient) {
  const auto recurrence = [](int64_t steps) {
    const Tensor h = tg::ones({steps + 1, 64}).requires_grad_() * 1;
    const Tensor first = h[0], columns = tg::transpose(h);
    for (int64_t t = 0; t < steps; ++t) {
      first.retain_grad();
      h.at(t + 1) = columns[{Slice(), t}] * first;
    }
  };
  EXPECT_TRUE(grows_linearly(recurrence, 200));
}

TEST_F(Instructions, AskingForEachStateOfARecurrenceIsLinear) {
  const auto recurrence = [](int64_t steps) {
    const Tensor h = tg::ones({4, steps + 1}).requires_grad_() * 1;
    Tensors states;
    for (int64_t t = 0; t < steps; ++t) {
      states.push_back(h[{Slice(), t}]);
      if (t % 2 == 0) states.back().retain_grad();
      h.at({Slice(), t + 1}) = tg::tanh(states.back());
    }
    tg::grad(tg::sum(tg::stack(states)), states);
  };
  EXPECT_TRUE(grows_linearly(recurrence, 200));
}

}  // namespace
}  // namespace test
