// Workloads of a whole training step: forward, backward and the optimizer.

#include <tapegrad/tapegrad.h>

#include <cmath>
#include <memory>

#include "benchmarks/tapegrad/workload.h"

namespace bench {
namespace {

struct Affine {
  Tensor weight;
  Tensor bias;
};

Tensor linear(const Tensor& x, const Affine& layer) {
  return tg::linear(x, layer.weight, layer.bias);
}

Tensor layer_norm(const Tensor& x, const Affine& layer) {
  return tg::layer_norm(x, layer.weight.shape(), layer.weight, layer.bias);
}

/// Makes parameters, and the step that trains them.
class Model {
 public:
  explicit Model(Inputs& in) : in_(in) {}

  Tensor parameter(const tg::Shape& shape, double low = -1, double high = 1) {
    return parameters_.emplace_back(in_.leaf(shape, low, high));
  }

  Affine layer(const tg::Shape& shape) {
    double inputs = 1;
    for (int64_t axis = 1; axis < shape.ndim(); ++axis) inputs *= static_cast<double>(shape[axis]);
    const double bound = 1 / std::sqrt(inputs);
    return {parameter(shape, -bound, bound), parameter({shape[0]}, -bound, bound)};
  }

  Affine norm(int64_t width) { return {parameter({width}, 0.9, 1.1), parameter({width}, 0, 0.1)}; }

  /// The step returns the loss, the first parameter and, if it is dense, that one's gradient.
  Step train(const std::function<Tensor()>& forward, bool dense = true) const {
    const bool clip = in_.is("clip", "yes");
    return [=, parameters = parameters_, optimizer = make_optimizer()] {
      optimizer->zero_grad();
      const Tensor loss = forward();
      loss.backward();
      if (clip) tg::optim::clip_grad_norm_(parameters, 1);
      optimizer->step();
      const Tensor& first = parameters[0];
      return dense ? Tensors{loss, first, first.grad()} : Tensors{loss, first};
    };
  }

 private:
  std::shared_ptr<tg::optim::Optimizer> make_optimizer() const {
    using namespace tg::optim;
    const double lr = std::stod(in_.text("lr"));
    if (in_.is("optimizer", "sgd")) return std::make_shared<SGD>(parameters_, SGDOptions{.lr = lr});
    const double decay = in_.is("optimizer", "adamw") ? 0.1 : 0;
    return std::make_shared<AdamW>(parameters_, AdamWOptions{.lr = lr, .weight_decay = decay});
  }

  Inputs& in_;
  Tensors parameters_;
};

Step mlp(Inputs& in) {
  Model model(in);
  const Affine first = model.layer({in["first"], in["inputs"]});
  const Affine second = model.layer({in["second"], in["first"]});
  const Affine last = model.layer({in["outputs"], in["second"]});
  const Tensor x = in.uniform({in["batch"], in["inputs"]});
  if (in["outputs"] == 1) {
    return model.train([=, target = in.uniform({in["batch"], 1})] {
      const Tensor hidden = tg::tanh(linear(tg::tanh(linear(x, first)), second));
      return tg::nn::mse_loss(linear(hidden, last), target);
    });
  }
  return model.train([=, labels = in.index({in["batch"]}, in["outputs"])] {
    const Tensor hidden = tg::relu(linear(tg::relu(linear(x, first)), second));
    return tg::cross_entropy(linear(hidden, last), labels);
  });
}

Step embedding(Inputs& in) {
  Model model(in);
  const Tensor table = model.parameter({in["rows"], in["columns"]});
  // Each step takes another batch, so that its rows are not in the cache already.
  const Tensor batches = in.index({in["batches"], in["picks"]}, in["rows"]);
  const Tensor target = in.uniform({in["picks"], in["columns"]});
  const auto forward = [=, step = int64_t{0}]() mutable {
    return tg::nn::mse_loss(tg::embedding(batches[step++ % batches.size(0)], table), target);
  };
  return model.train(forward, false);
}

Step graph(Inputs& in) {
  Model model(in);
  const Affine first = model.layer({in["width"], in["width"]});
  const Affine second = model.layer({in["classes"], in["width"]});
  const Tensor x = in.uniform({in["nodes"], in["width"]});
  const Tensor from = in.index({in["edges"]}, in["nodes"]);
  const Tensor to = in.index({in["edges"]}, in["nodes"]);
  const Tensor strength = in.uniform({in["edges"], 1}, 0, 0.5);
  const Tensor labels = in.index({in["nodes"]}, in["classes"]);
  const auto spread = [=](const Tensor& h) {
    return tg::index_add_(tg::zeros_like(h), to, 0, tg::index_select(h, from) * strength);
  };
  return model.train([=] {
    return tg::cross_entropy(spread(linear(tg::relu(spread(linear(x, first))), second)), labels);
  });
}

Step rnn(Inputs& in) {
  Model model(in);
  const double bound = 1 / std::sqrt(static_cast<double>(in["width"]));
  const Tensor w = model.parameter({in["width"], in["width"]}, -bound, bound);
  const Tensor x = in.uniform({in["steps"], in["batch"], in["width"]});
  const Tensor target = in.uniform({in["steps"] + 1, in["batch"], in["width"]});
  return model.train([=] {
    const Tensor h = tg::zeros_like(target);
    for (int64_t t = 0; t < x.size(0); ++t) h.at({t + 1}) = tg::tanh(tg::matmul(h[t], w) + x[t]);
    return tg::nn::mse_loss(h, target);
  });
}

Step cnn(Inputs& in) {
  Model model(in);
  const int64_t window = in["window"];
  const int64_t padding = in["padding"];
  const auto shrunk = [&](int64_t side) { return (side + 2 * padding - window + 1) / 2; };
  const int64_t side = shrunk(shrunk(in["side"]));
  const Affine first = model.layer({in["first"], in["channels"], window, window});
  const Affine second = model.layer({in["second"], in["first"], window, window});
  const Affine hidden = model.layer({in["hidden"], in["second"] * side * side});
  const Affine last = model.layer({10, in["hidden"]});
  const Tensor x = in.uniform({in["batch"], in["channels"], in["side"], in["side"]});
  const Tensor labels = in.index({in["batch"]}, 10);
  const auto stage = [=](const Tensor& images, const Affine& layer) {
    const Tensor maps = tg::conv2d(images, layer.weight, layer.bias, {.padding = padding});
    return tg::relu(tg::max_pool2d(maps, 2));
  };
  return model.train([=] {
    const Tensor features = tg::flatten(stage(stage(x, first), second), 1);
    return tg::cross_entropy(linear(tg::relu(linear(features, hidden)), last), labels);
  });
}

struct Block {
  Affine attention_norm, qkv, mix, feed_norm, widen, narrow;
};

Tensor transform(const Tensor& x, const Block& block, int64_t heads) {
  const Tensor qkv = linear(layer_norm(x, block.attention_norm), block.qkv);
  const Tensors parts = tg::unbind(
      tg::transpose(tg::reshape(qkv, {x.size(0), x.size(1), 3, heads, -1}), {2, 0, 3, 1, 4}));
  const Tensor seen =
      tg::scaled_dot_product_attention(parts[0], parts[1], parts[2], {.is_causal = true});
  const Tensor y = x + linear(tg::reshape(tg::swapaxes(seen, 1, 2), x.shape()), block.mix);
  return y + linear(tg::gelu(linear(layer_norm(y, block.feed_norm), block.widen)), block.narrow);
}

Step gpt(Inputs& in) {
  Model model(in);
  const int64_t width = in["width"];
  const int64_t heads = in["heads"];
  const Tensor symbols = model.parameter({in["symbols"], width});
  const Tensor places = model.parameter({in["context"], width});
  std::vector<Block> blocks(in["layers"]);
  for (Block& block : blocks) {
    block = {model.norm(width), model.layer({3 * width, width}), model.layer({width, width}),
             model.norm(width), model.layer({4 * width, width}), model.layer({width, 4 * width})};
  }
  const Affine norm = model.norm(width);
  const Affine head = model.layer({in["symbols"], width});
  const Tensor text = in.index({in["batch"], in["context"]}, in["symbols"]);
  const Tensor next = in.index({text.numel()}, in["symbols"]);
  return model.train([=] {
    Tensor x = tg::embedding(text, symbols) + places;
    for (const Block& block : blocks) x = transform(x, block, heads);
    return tg::cross_entropy(tg::flatten(linear(layer_norm(x, norm), head), 0, 1), next);
  });
}

}  // namespace

Workloads training_workloads() {
  return {{"mlp", mlp}, {"embedding", embedding}, {"graph", graph}, {"rnn", rnn}, {"cnn", cnn},
          {"gpt", gpt}};
}

}  // namespace bench
