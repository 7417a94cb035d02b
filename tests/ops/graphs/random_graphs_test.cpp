// Seeded random calls, with rows wide enough for every kernel and nodes large enough to be cut.
// Values come from plain loops, and gradients from index_select and put_along_axis in 64 bits.
#include <tapegrad/tapegrad.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "tests/ops/graphs/plain_graphs.h"
#include "tests/ops/table/operands.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {
namespace {

/// One call of an op, three ways, and of its backward kernel.
struct GraphCall {
  Tensors operands;
  std::function<Tensor(const Tensors&)> fused;
  std::function<Tensor(const Tensors&)> composed;
  std::function<Array(const Arrays&)> plain;
  std::function<Tensors(const Tensors&, const Tensor& out_grad)> kernel;
};

Tensor composed_messages(Tensor a, Tensor b, tg::Message message) {
  while (a.ndim() < b.ndim()) a = tg::unsqueeze(a, 1);
  while (b.ndim() < a.ndim()) b = tg::unsqueeze(b, 1);
  return std::array{a + b, a - b, a * b, a / b}[static_cast<size_t>(message)];
}

Tensor composed_segments(const Tensor& x, Tensor ids, int64_t count, tg::Reduce reduce) {
  while (ids.ndim() < x.ndim()) ids = tg::unsqueeze(ids, 1);
  Shape shape = x.shape();
  shape[0] = count;
  return tg::put_along_axis(tg::zeros(shape, x.dtype()), ids, x, 0, {reduce, false});
}

class RandomGraphs : public LeakChecked {
 protected:
  /// Draws the members below, and then checks what `make` builds from them.
  void check_calls(int count, const std::function<GraphCall()>& make) {
    for (int seed = 0; seed < count && !HasFailure(); ++seed) {
      random = Random(seed);
      draw_graph();
      const GraphCall call = make();
      std::ostringstream trace;
      trace << "seed " << seed << ", " << dtype << ", " << source.numel() << " edges";
      for (const Tensor& x : call.operands) trace << ", " << x.shape();
      SCOPED_TRACE(trace.str());
      check(call);
    }
    source = destination = Tensor();
  }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random.between(0, std::ssize(choices) - 1)];
  }

  /// Quarters from 1/2 to 2 of either sign, so that there are ties; now and then a NaN.
  Tensor values(int64_t rows, const Shape& of_row) {
    std::vector<int64_t> shape = of_row;
    shape.insert(shape.begin(), rows);
    Array x(shape, dtype);
    const auto quarter = [&] { return static_cast<double>(random.between(2, 8)) / pick({-4, 4}); };
    for (Value& value : x.values) value = {quarter(), tg::is_complex(dtype) ? quarter() : 0};
    if (x.numel() > 0 && !tg::is_complex(dtype) && random.chance(0.1)) {
      x.values[random.between(0, x.numel() - 1)] = NAN;
    }
    return x.to_tensor();
  }

  Shape broadcast_row() {
    if (random.chance(0.5)) return row;
    Shape shape(row.begin() + random.between(0, row.ndim()), row.end());
    for (int64_t& size : shape) size = pick<int64_t>({size, 1});
    return shape;
  }

  tg::Graph graph() const { return {source, destination, sources, destinations}; }

  Random random{0};
  int64_t sources = 0, destinations = 0;
  Tensor source, destination;
  Shape row;
  DType dtype = DType::Float32;
  tg::Message message = tg::Message::Add;
  tg::Reduce reduce = tg::Reduce::Add;

 private:
  Tensor ids(int64_t count, int64_t nodes) {
    const double hub_share = pick({0.0, 0.7});
    const int64_t hub = random.between(0, nodes - 1);
    std::vector<int64_t> drawn(count);
    for (int64_t& id : drawn) id = random.chance(hub_share) ? hub : random.between(0, nodes - 1);
    if (random.chance(0.25)) std::ranges::sort(drawn);
    return tg::from_vector(drawn).to(pick({DType::Int32, DType::Int64}));
  }

  void draw_graph() {
    using enum DType;
    sources = pick({1, 5, 40, 300});
    destinations = pick({1, 5, 40, 600});
    const int64_t edges = pick({0, 1, 7, 50, 50, 800});
    source = ids(edges, sources);
    destination = ids(edges, destinations);
    row = pick<Shape>({{},
                       {2},
                       {3},
                       {4},
                       {7},
                       {8},
                       {13},
                       {16},
                       {37},
                       {64},
                       {150},
                       {2, 4},
                       {8, 8},
                       {3, 17},
                       {2, 3, 4}});
    dtype = pick(
        {Float32, Float32, Float32, Float64, Float64, Float16, BFloat16, Complex64, Complex128});
    message = pick(
        {tg::Message::Add, tg::Message::Sub, tg::Message::Mul, tg::Message::Mul, tg::Message::Div});
    reduce = tg::is_complex(dtype) || random.chance(0.6)
                 ? pick({tg::Reduce::Add, tg::Reduce::Mean})
                 : pick({tg::Reduce::Amax, tg::Reduce::Amin});
  }

  void check(const GraphCall& call) {
    // Sums of hundreds of terms of either sign.
    const double roundings = tg::element_size(dtype) == 2 ? 1 : 20;
    const Layout layout =
        pick({Layout::Contiguous, Layout::Contiguous, Layout::Spaced, Layout::Reversed});
    Tensors operands, wide;
    Pass pass{{}, layout, random.chance(0.2)};
    for (const Tensor& x : call.operands) {
      pass.places.push_back(operands.size());
      operands.push_back(laid_out(x, random.chance(0.5) ? layout : Layout::Contiguous));
      wide.push_back(x.to(tg::is_complex(dtype) ? DType::Complex128 : DType::Float64));
    }
    const Tensor out = call.fused(operands);
    EXPECT_TRUE(all_close({out}, {call.plain(to_arrays(call.operands)).to_tensor()}, roundings));
    EXPECT_EQ(out.dtype(), dtype);

    // In 64 bits a loser's gradient of 0 meets a NaN factor, which only the fused op leaves out.
    const auto has_nan = [](const Tensor& x) { return tg::any(tg::isnan(x)).item<bool>(); };
    const bool multiplies =
        call.operands.size() > 1 && message != tg::Message::Add && message != tg::Message::Sub;
    if (multiplies && std::ranges::any_of(operands, has_nan)) return;
    const Tensors expected = gradients(call.composed, wide, {pass.places});
    EXPECT_TRUE(all_close(gradients(call.fused, operands, pass), expected, roundings));
    EXPECT_TRUE(all_close(call.kernel(operands, laid_out(weights_like(out, 0), layout)), expected,
                          roundings))
        << "the backward kernel";
  }
};

TEST_F(RandomGraphs, SendURecv) {
  check_calls(120, [&]() -> GraphCall {
    return {{values(sources, row)},
            [&](const Tensors& in) { return tg::send_u_recv(in[0], graph(), {reduce}); },
            [&](const Tensors& in) {
              return composed_segments(tg::index_select(in[0], source), destination, destinations,
                                       reduce);
            },
            [&](const Arrays& in) {
              return plain_segments(plain_rows(in[0], Array(source)), Array(destination),
                                    destinations, reduce);
            },
            [&](const Tensors& in, const Tensor& grad) {
              return Tensors{tg::send_u_recv_grad(in[0], graph(), grad, {reduce})};
            }};
  });
}

TEST_F(RandomGraphs, SendUeRecv) {
  check_calls(300, [&]() -> GraphCall {
    return {{values(sources, broadcast_row()), values(source.numel(), broadcast_row())},
            [&](const Tensors& in) {
              return tg::send_ue_recv(in[0], in[1], graph(), {message, reduce});
            },
            [&](const Tensors& in) {
              return composed_segments(
                  composed_messages(tg::index_select(in[0], source), in[1], message), destination,
                  destinations, reduce);
            },
            [&](const Arrays& in) {
              return plain_segments(
                  plain_messages(plain_rows(in[0], Array(source)), in[1], message),
                  Array(destination), destinations, reduce);
            },
            [&](const Tensors& in, const Tensor& grad) {
              const tg::SendGrads grads =
                  tg::send_ue_recv_grad(in[0], in[1], graph(), grad, {message, reduce});
              return Tensors{grads.x_grad, grads.e_grad};
            }};
  });
}

TEST_F(RandomGraphs, SendUv) {
  check_calls(80, [&]() -> GraphCall {
    return {{values(sources, broadcast_row()), values(destinations, broadcast_row())},
            [&](const Tensors& in) { return tg::send_uv(in[0], in[1], graph(), {message}); },
            [&](const Tensors& in) {
              return composed_messages(tg::index_select(in[0], source),
                                       tg::index_select(in[1], destination), message);
            },
            [&](const Arrays& in) {
              return plain_messages(plain_rows(in[0], Array(source)),
                                    plain_rows(in[1], Array(destination)), message);
            },
            [&](const Tensors& in, const Tensor& grad) {
              const tg::EdgeGrads grads = tg::send_uv_grad(in[0], in[1], graph(), grad, {message});
              return Tensors{grads.x_grad, grads.y_grad};
            }};
  });
}

TEST_F(RandomGraphs, EdgeDot) {
  check_calls(100, [&]() -> GraphCall {
    message = tg::Message::Mul;
    return {{values(sources, row), values(destinations, broadcast_row())},
            [&](const Tensors& in) { return tg::edge_dot(in[0], in[1], graph()); },
            [&](const Tensors& in) {
              const Tensor products = composed_messages(
                  tg::index_select(in[0], source), tg::index_select(in[1], destination), message);
              return row.empty() ? products : tg::sum(products, -1);
            },
            [&](const Arrays& in) {
              return plain_row_dots(plain_rows(in[0], Array(source)),
                                    plain_rows(in[1], Array(destination)));
            },
            [&](const Tensors& in, const Tensor& grad) {
              const tg::EdgeGrads grads = tg::edge_dot_grad(in[0], in[1], graph(), grad);
              return Tensors{grads.x_grad, grads.y_grad};
            }};
  });
}

TEST_F(RandomGraphs, Softmaxes) {
  check_calls(60, [&]() -> GraphCall {
    if (tg::is_complex(dtype)) dtype = DType::Float32;
    const bool by_ids = random.chance(0.5);
    // Large scores are shifted first.
    return {{values(source.numel(), row) + pick({0, 100})},
            [&, by_ids](const Tensors& in) {
              return by_ids ? tg::segment_softmax(in[0], destination)
                            : tg::edge_softmax(in[0], graph());
            },
            [&](const Tensors& in) {
              const Tensor powers = tg::exp(in[0]);
              return powers / tg::index_select(composed_segments(powers, destination, destinations,
                                                                 tg::Reduce::Add),
                                               destination);
            },
            [&](const Arrays& in) { return plain_segment_softmax(in[0], Array(destination)); },
            [&, by_ids](const Tensors& in, const Tensor& grad) {
              return Tensors{by_ids ? tg::segment_softmax_grad(in[0], destination, grad)
                                    : tg::edge_softmax_grad(in[0], graph(), grad)};
            }};
  });
}

TEST_F(RandomGraphs, Segments) {
  check_calls(100, [&]() -> GraphCall {
    const size_t which = reduce == tg::Reduce::Add    ? 0
                         : reduce == tg::Reduce::Mean ? 1
                         : reduce == tg::Reduce::Amax ? 2
                                                      : 3;
    const auto segment =
        std::array{tg::segment_sum, tg::segment_mean, tg::segment_max, tg::segment_min}[which];
    const auto kernel = std::array{tg::segment_sum_grad, tg::segment_mean_grad,
                                   tg::segment_max_grad, tg::segment_min_grad}[which];
    return {{values(source.numel(), row)},
            [&, segment](const Tensors& in) { return segment(in[0], destination, destinations); },
            [&](const Tensors& in) {
              return composed_segments(in[0], destination, destinations, reduce);
            },
            [&](const Arrays& in) {
              return plain_segments(in[0], Array(destination), destinations, reduce);
            },
            [&, kernel](const Tensors& in, const Tensor& grad) {
              return Tensors{kernel(in[0], destination, grad, {})};
            }};
  });
}

TEST_F(RandomGraphs, EmbeddingBag) {
  check_calls(120, [&]() -> GraphCall {
    message = tg::Message::Mul;
    destination = tg::sort(destination);
    const Tensor sizes = tg::bincount(destination, {.minlength = destinations});
    const Tensor offsets = tg::cumsum(sizes, 0) - sizes;
    const std::optional<int64_t> padding =
        random.chance(0.4) ? std::optional(sources / 2) : std::nullopt;
    const auto options = [=, this](const Tensors& in) {
      return tg::EmbeddingBagOptions{reduce, offsets, if_given(in, 1), padding};
    };
    Tensors operands{values(sources, {row.numel()})};
    if (reduce == tg::Reduce::Add && random.chance(0.6)) {
      operands.push_back(values(source.numel(), {}));
    }
    return {operands,
            [=, this](const Tensors& in) { return tg::embedding_bag(source, in[0], options(in)); },
            [=, this](const Tensors& in) {
              const Tensor kept = source != padding.value_or(-1);
              Tensor rows = tg::index_select(in[0], source);
              if (in.size() > 1) rows = composed_messages(rows, in[1], message);
              return composed_segments(rows[kept], destination[kept], destinations, reduce);
            },
            [=, this](const Arrays& in) {
              const Array starts(offsets);
              return plain_embedding_bag(Array(source), in[0], reduce, &starts,
                                         in.size() > 1 ? &in[1] : nullptr, padding);
            },
            [=, this](const Tensors& in, const Tensor& grad) {
              const tg::BagGrads grads = tg::embedding_bag_grad(source, in[0], grad, options(in));
              return grads.weights_grad.defined() ? Tensors{grads.table_grad, grads.weights_grad}
                                                  : Tensors{grads.table_grad};
            }};
  });
}

}  // namespace
}  // namespace test
