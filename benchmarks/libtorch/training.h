#pragma once

#include <ATen/core/grad_mode.h>

#include <cmath>

#include "benchmarks/libtorch/ops.h"
#include "benchmarks/libtorch/workload.h"

// The twins of tapegrad/training.cpp.
namespace bench::training {

struct Affine {
  Tensor weight;
  Tensor bias;
};

inline Tensor linear(const Tensor& x, const Affine& layer) {
  return at::linear(x, layer.weight, layer.bias);
}

inline Tensor layer_norm(const Tensor& x, const Affine& layer) {
  return at::layer_norm(x, layer.weight.sizes(), layer.weight, layer.bias);
}

/// Calls the update kernels directly: torch::optim::AdamW does not use the fused one.
class Optimizer {
 public:
  Optimizer(const Arguments& arguments, Tensors parameters)
      : parameters_(std::move(parameters)),
        lr_(std::stod(arguments.text("lr"))),
        decay_(arguments.is("optimizer", "adamw") ? 0.1 : 0),
        clip_(arguments.is("clip", "yes")) {
    if (arguments.is("optimizer", "sgd")) return;
    for (const Tensor& parameter : parameters_) {
      means_.push_back(at::zeros_like(parameter));
      squares_.push_back(at::zeros_like(parameter));
    }
    counts_.assign(parameters_.size(), at::zeros({}));
  }

  void step() const {
    const at::NoGradGuard guard;
    Tensors grads(parameters_.size());
    for (size_t i = 0; i < grads.size(); ++i) grads[i] = parameters_[i].grad();
    if (clip_) {
      const auto norm = at::stack(at::_foreach_norm(grads)).norm().item<double>();
      if (norm > 1) at::_foreach_mul_(grads, 1 / (norm + 1e-6));
    }
    if (counts_.empty()) {
      for (size_t i = 0; i < grads.size(); ++i) parameters_[i].add_(grads[i], -lr_);
    } else {
      counts_[0].add_(1);
      at::_fused_adamw_(parameters_, grads, means_, squares_, {}, counts_, lr_, 0.9, 0.999, decay_,
                        1e-8, false, false);
    }
  }

 private:
  Tensors parameters_, means_, squares_, counts_;
  double lr_;
  double decay_;
  bool clip_;
};

class Model {
 public:
  explicit Model(Inputs& in) : in_(in) {}

  Tensor parameter(at::IntArrayRef shape, double low = -1, double high = 1) {
    Tensor values = in_.uniform(shape, low, high);
    if (shape.size() == 4 && in_.is("idiom", "channels_last")) {
      values = values.clone(at::MemoryFormat::ChannelsLast);
    }
    return parameters_.emplace_back(values.requires_grad_());
  }

  Affine layer(at::IntArrayRef shape) {
    const double bound = 1 / std::sqrt(static_cast<double>(c10::multiply_integers(shape.slice(1))));
    return {parameter(shape, -bound, bound), parameter({shape[0]}, -bound, bound)};
  }

  Affine norm(int64_t width) { return {parameter({width}, 0.9, 1.1), parameter({width}, 0, 0.1)}; }

  Step train(const std::function<Tensor()>& forward, bool dense = true) const {
    return [=, parameters = parameters_, optimizer = Optimizer(in_, parameters_)] {
      for (const Tensor& parameter : parameters) parameter.mutable_grad().reset();
      const Tensor loss = forward();
      loss.backward();
      optimizer.step();
      const Tensor& first = parameters[0];
      return dense ? Tensors{loss, first, first.grad()} : Tensors{loss, first};
    };
  }

 private:
  Inputs& in_;
  Tensors parameters_;
};

inline Step mlp(Inputs& in) {
  Model model(in);
  const Affine first = model.layer({in["first"], in["inputs"]});
  const Affine second = model.layer({in["second"], in["first"]});
  const Affine last = model.layer({in["outputs"], in["second"]});
  const Tensor x = in.uniform({in["batch"], in["inputs"]});
  if (in["outputs"] == 1) {
    return model.train([=, target = in.uniform({in["batch"], 1})] {
      return at::mse_loss(linear(linear(linear(x, first).tanh_(), second).tanh_(), last), target);
    });
  }
  return model.train([=, labels = in.index({in["batch"]}, in["outputs"])] {
    const Tensor hidden = linear(linear(x, first).relu_(), second).relu_();
    return at::cross_entropy_loss(linear(hidden, last), labels);
  });
}

inline Step embedding(Inputs& in) {
  Model model(in);
  const Tensor table = model.parameter({in["rows"], in["columns"]});
  const Tensor batches = in.index({in["batches"], in["picks"]}, in["rows"]);
  const Tensor target = in.uniform({in["picks"], in["columns"]});
  const auto forward = [=, step = int64_t{0}]() mutable {
    const Tensor batch = batches[step++ % batches.size(0)];
    return at::mse_loss(at::embedding(table, batch, -1, false, /*sparse=*/true), target);
  };
  return model.train(forward, false);
}

inline Step graph(Inputs& in) {
  Model model(in);
  const Affine first = model.layer({in["width"], in["width"]});
  const Affine second = model.layer({in["classes"], in["width"]});
  const Tensor x = in.uniform({in["nodes"], in["width"]});
  const Tensor from = in.index({in["edges"]}, in["nodes"]);
  const Tensor to = in.index({in["edges"]}, in["nodes"]);
  const Tensor strength = in.uniform({in["edges"], 1}, 0, 0.5);
  const Tensor labels = in.index({in["nodes"]}, in["classes"]);
  const auto spread = [=, pick = ops::picker(in.text("idiom"))](const Tensor& h) {
    return at::zeros_like(h).scatter_add_(0, expanded(to, h), pick(h, from, 0) * strength);
  };
  return model.train([=] {
    return at::cross_entropy_loss(spread(linear(spread(linear(x, first)).relu_(), second)), labels);
  });
}

inline Step rnn(Inputs& in) {
  Model model(in);
  const double bound = 1 / std::sqrt(static_cast<double>(in["width"]));
  const Tensor w = model.parameter({in["width"], in["width"]}, -bound, bound);
  const Tensor x = in.uniform({in["steps"], in["batch"], in["width"]});
  const Tensor target = in.uniform({in["steps"] + 1, in["batch"], in["width"]});
  if (in.is("idiom", "stack")) {
    return model.train([=] {
      Tensors h(target.size(0), at::zeros_like(target[0]));
      for (int64_t t = 0; t < x.size(0); ++t) h[t + 1] = at::addmm(x[t], h[t], w).tanh_();
      return at::mse_loss(at::stack(h), target);
    });
  }
  return model.train([=] {
    const Tensor h = at::zeros_like(target);
    // Without the clone, libtorch's backward refuses: the buffer was written after h[t] was saved.
    for (int64_t t = 0; t < x.size(0); ++t)
      h[t + 1].copy_(at::addmm(x[t], h[t].clone(), w).tanh_());
    return at::mse_loss(h, target);
  });
}

inline Step cnn(Inputs& in) {
  Model model(in);
  const int64_t window = in["window"];
  const int64_t padding = in["padding"];
  const auto shrunk = [&](int64_t side) { return (side + 2 * padding - window + 1) / 2; };
  const int64_t side = shrunk(shrunk(in["side"]));
  const Affine first = model.layer({in["first"], in["channels"], window, window});
  const Affine second = model.layer({in["second"], in["first"], window, window});
  const Affine hidden = model.layer({in["hidden"], in["second"] * side * side});
  const Affine last = model.layer({10, in["hidden"]});
  const Tensor x = in.uniform({in["batch"], in["channels"], in["side"], in["side"]})
                       .clone(first.weight.suggest_memory_format());
  const Tensor labels = in.index({in["batch"]}, 10);
  const auto stage = [=](const Tensor& images, const Affine& layer) {
    return at::max_pool2d(at::conv2d(images, layer.weight, layer.bias, 1, padding), 2).relu_();
  };
  return model.train([=] {
    const Tensor features = stage(stage(x, first), second).flatten(1);
    return at::cross_entropy_loss(linear(linear(features, hidden).relu_(), last), labels);
  });
}

struct Block {
  Affine attention_norm, qkv, mix, feed_norm, widen, narrow;
};

inline Tensor transform(const Tensor& x, const Block& block, int64_t heads) {
  const Tensor qkv = linear(layer_norm(x, block.attention_norm), block.qkv);
  const Tensors parts = qkv.view({x.size(0), x.size(1), 3, heads, -1}).unbind(2);
  const auto part = [&](int i) { return parts[i].transpose(1, 2); };
  const Tensor seen =
      at::scaled_dot_product_attention(part(0), part(1), part(2), {}, 0, /*is_causal=*/true);
  const Tensor y = x + linear(seen.transpose(1, 2).reshape(x.sizes()), block.mix);
  return y + linear(at::gelu(linear(layer_norm(y, block.feed_norm), block.widen)), block.narrow);
}

inline Step gpt(Inputs& in) {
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
    Tensor x = at::embedding(symbols, text) + places;
    for (const Block& block : blocks) x = transform(x, block, heads);
    return at::cross_entropy_loss(linear(layer_norm(x, norm), head).flatten(0, 1), next);
  });
}

inline Workloads workloads() {
  return {{"mlp", mlp}, {"embedding", embedding}, {"graph", graph}, {"rnn", rnn}, {"cnn", cnn},
          {"gpt", gpt}};
}

}  // namespace bench::training
