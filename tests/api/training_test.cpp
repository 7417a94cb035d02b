#include <sstream>

#include "tests/api/released.h"

namespace test {
namespace {

namespace nn = tg::nn;
namespace optim = tg::optim;

struct Scaled : nn::Layer {
  Tensor& scale = register_parameter("scale", tg::ones({2}));
  Tensor& shift = register_buffer("shift", tg::zeros({2}));
  nn::Linear& inner = register_module("inner", nn::Linear(2, 2, nn::LinearOptions{.bias = true}));

  Tensor forward(const Tensor& x) override { return inner(x) * scale + shift; }
};

TEST(ReleasedTraining, Modules) {
  Scaled model;
  const nn::NamedTensors named = model.named_parameters();
  EXPECT_TRUE(named.size() == 3 && model.parameters().size() == 3 &&
              model.named_buffers().size() == 1 && model.named_children().size() == 1);
  nn::Module& module = model;
  module.eval();
  EXPECT_FALSE(module.is_training());
  module.train();
  module.zero_grad();
  module.requires_grad_(true);
  module.load_state_dict(module.state_dict());
  const Tensor x = tg::ones({1, 2});
  EXPECT_TRUE(tg::gradcheck(model, x));
  EXPECT_TRUE(tg::gradcheck(module, [&](const Tensors& in) { return model(in[0]); }, {x}));
  module.to(DType::Float64);
  EXPECT_TRUE(model.inner.weight.dtype() == DType::Float64 && model.inner.bias.defined());
}

TEST(ReleasedTraining, Layers) {
  const nn::Conv2dOptions sliding{
      .stride = 1, .padding = 1, .dilation = 1, .groups = 1, .bias = false};
  const nn::BatchNormOptions batch{
      .eps = 1e-5, .momentum = 0.1, .affine = true, .track_running_stats = true};
  const nn::LayerNormOptions layer{.eps = 1e-5, .elementwise_affine = true, .bias = true};
  nn::Sequential net(nn::Conv2d(1, 2, 3, sliding), nn::BatchNorm2d(2, batch), nn::MaxPool2d(2),
                     nn::AvgPool2d(2), nn::Flatten(), nn::LayerNorm(2, layer), nn::ReLU(),
                     nn::Tanh(), nn::Sigmoid(), nn::LogSigmoid(), nn::SiLU(), nn::GELU(),
                     nn::ELU(1), nn::LeakyReLU(0.1), nn::Dropout(0.1));
  const nn::BatchNorm& norm = net.append(nn::BatchNorm1d(2));
  EXPECT_EQ(net[net.size() - 1](net(tg::ones({3, 1, 4, 4}))).shape(), tg::Shape({3, 2}));
  expect_all_shaped({2}, {norm.weight, norm.bias, norm.running_mean, norm.running_var});
  EXPECT_TRUE(has_values(norm.num_batches_tracked, {2}));

  const Tensor x = nn::Embedding(3, 2, nn::EmbeddingOptions{.padding_idx = 0})(tg::tensor({{1}}));
  const nn::RecurrentOptions stacked{
      .num_layers = 1, .bias = true, .batch_first = true, .dropout = 0, .bidirectional = false};
  const nn::GRUResult gru = nn::GRU(2, 2, stacked)(x, x);
  const nn::LSTMResult lstm = nn::LSTM(2, 2, stacked).forward(x, x, x);
  nn::MultiheadAttention attention(
      2, 1, nn::MultiheadAttentionOptions{.bias = true, .batch_first = true, .is_causal = true});
  const nn::AttentionMasks masks{.attn_mask = {}, .key_padding_mask = {}};
  expect_all_shaped({1, 1, 2},
                    {gru.output, gru.h_n, lstm.output, lstm.h_n, lstm.c_n, attention(x),
                     attention(x, x, x, masks), attention.out_proj(x), nn::dropout(x, 0.5, true)});
  EXPECT_EQ(attention.in_proj_weight.size(0), attention.in_proj_bias.numel());
}

TEST(ReleasedTraining, LossesAndInitialisers) {
  const Tensor x = tg::full({2, 2}, 0.5);
  const Tensor row = x[0];
  constexpr tg::Reduction kMean = tg::Reduction::Mean;
  const nn::BinaryCrossEntropyWithLogitsOptions logits{
      .reduction = kMean, .weight = row, .pos_weight = row};
  expect_all_shaped(
      {}, {nn::mse_loss(x, x, nn::LossOptions{.reduction = kMean}), nn::l1_loss(x, x),
           nn::smooth_l1_loss(x, x, nn::SmoothL1LossOptions{.reduction = kMean, .beta = 1}),
           nn::huber_loss(x, x, nn::HuberLossOptions{.reduction = kMean, .delta = 1}),
           nn::nll_loss(x, tg::tensor({0, 1}),
                        nn::NllLossOptions{.reduction = kMean, .ignore_index = 0, .weight = row}),
           nn::binary_cross_entropy(
               x, x, nn::BinaryCrossEntropyOptions{.reduction = kMean, .weight = row}),
           nn::binary_cross_entropy_with_logits(x, x, logits),
           nn::kl_div(x, x, nn::KlDivOptions{.reduction = kMean, .log_target = true})});
  namespace init = nn::init;
  expect_all_shaped(
      {2, 2},
      {nn::mse_loss(x, x, {tg::Reduction::None}), init::constant_(x, 2), init::zeros_(x),
       init::ones_(x), init::uniform_(x, -1, 1), init::normal_(x, 0, 1),
       init::xavier_uniform_(x, 1), init::xavier_normal_(x, 1), init::orthogonal_(x, 1),
       init::kaiming_uniform_(x, init::KaimingOptions{.a = 0, .mode = init::FanMode::FanIn}),
       init::kaiming_normal_(x, {0, init::FanMode::FanOut})});
}

TEST(ReleasedTraining, OptimizersAndCheckpoints) {
  nn::Linear model(2, 1);
  const optim::SGDOptions heavy{
      .lr = 0.1, .momentum = 0.9, .dampening = 0, .weight_decay = 0, .nesterov = true};
  optim::SGD sgd(model.weight, heavy);
  sgd.add_param_group({model.bias}, heavy);
  optim::Adam adam(model.parameters(),
                   optim::AdamOptions{
                       .lr = 0.1, .betas = {0.9, 0.99}, .eps = 1, .weight_decay = 0, .lazy = true});
  optim::AdamW adamw(
      model.parameters(),
      optim::AdamWOptions{
          .lr = 0.1, .betas = {0.9, 0.99}, .eps = 1, .weight_decay = 0, .lazy = true});
  optim::Adagrad adagrad(
      model.parameters(),
      optim::AdagradOptions{
          .lr = 0.1, .lr_decay = 0, .weight_decay = 0, .initial_accumulator_value = 0, .eps = 1});
  const TemporaryFolder folder;
  for (optim::Optimizer* optimizer :
       std::vector<optim::Optimizer*>{&sgd, &adam, &adamw, &adagrad}) {
    optimizer->zero_grad();
    model(tg::ones({2})).backward();
    const optim::ClipGradNormOptions clip{.norm_type = 1, .error_if_nonfinite = true};
    EXPECT_EQ(optim::clip_grad_norm_(optimizer->parameters(), 1, clip), 3);
    optim::clip_grad_value_(model.parameters(), 1);
    optimizer->set_lr(0.5);
    optimizer->set_lr(optimizer->lr(), optimizer->num_groups() - 1);
    const optim::CosineScheduleOptions cosine{.warmup_steps = 0, .final_factor = 0};
    optimizer->set_lr_factor(optim::warmup_schedule(9, 2) * optim::cosine_schedule(0, 9, cosine));
    optimizer->step();
    optimizer->load_state_dict(optimizer->state_dict());
    EXPECT_EQ(optimizer->lr_factor(), 1);

    const nn::Counters counters = {{"step", 7}};
    nn::save_checkpoint(folder / "run", model, *optimizer, counters);
    EXPECT_EQ(nn::load_checkpoint(folder / "run", model, *optimizer), counters);
    EXPECT_EQ(nn::load_checkpoint(folder / "run", model), counters);
  }
}

TEST(ReleasedTraining, BatchesAndProgress) {
  nn::Batches batches(
      4, 2,
      nn::BatchesOptions{
          .shuffle = false, .seed = 1, .drop_last = true, .rank = 0, .world_size = 1});
  EXPECT_TRUE(has_values(batches.at(1) + batches.epoch(0)[0] * batches.weight(0), {2, 4}));
  std::ostringstream log;
  nn::ProgressBar bar(batches.size(), nn::ProgressBarOptions{.label = "epoch",
                                                             .initial = 1,
                                                             .stream = &log,
                                                             .interactive = false,
                                                             .log_lines = 2,
                                                             .quiet = false});
  bar.advance("note");
  bar.finish();
  EXPECT_NE(log.str().find("note"), std::string::npos);
}

}  // namespace
}  // namespace test
