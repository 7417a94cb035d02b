// The public functions of tapegrad.nn: dropout, the losses and the initialisers.

#include <tapegrad/nn/init.h>
#include <tapegrad/nn/layers.h>
#include <tapegrad/nn/losses.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

using nn::init::FanMode;

template <>
inline constexpr const char* kTakes<FanMode> = "FanMode";

FanMode read(Argument argument, As<FanMode>) {
  return static_cast<FanMode>(read_choice(argument, {"fan_in", "fan_out"}));
}

/// The one loss that has a further choice.
struct KlReduction {
  Reduction value;
};

template <>
inline constexpr const char* kTakes<KlReduction> = "KlReduction";

KlReduction read(Argument argument, As<KlReduction>) {
  return {static_cast<Reduction>(read_choice(argument, {"mean", "sum", "none", "batchmean"}))};
}

namespace {

void bind_losses(const Binder& bind) {
  bind.function(
      "mse_loss(input, target, reduction='mean')", "abs(input - target) ** 2.",
      [](In input, In target, Reduction how) { return nn::mse_loss(input, target, {how}); });
  bind.function(
      "l1_loss(input, target, reduction='mean')", "abs(input - target).",
      [](In input, In target, Reduction how) { return nn::l1_loss(input, target, {how}); });
  bind.function("smooth_l1_loss(input, target, reduction='mean', beta=1.0)",
                "For a distance d: d**2 / (2 * beta) below beta, else d - beta / 2.",
                [](In input, In target, Reduction how, double beta) {
                  return nn::smooth_l1_loss(input, target, {how, beta});
                });
  bind.function("huber_loss(input, target, reduction='mean', delta=1.0)",
                "For a distance d: d**2 / 2 below delta, else delta * (d - delta / 2).",
                [](In input, In target, Reduction how, double delta) {
                  return nn::huber_loss(input, target, {how, delta});
                });
  bind.function("nll_loss(input, target, reduction='mean', ignore_index=-100, weight=None)",
                "Minus the log-probability at each label.",
                [](In input, In target, Reduction how, int64_t ignore_index, Maybe weight) {
                  return nn::nll_loss(input, target, {how, ignore_index, or_undefined(weight)});
                });
  bind.function("binary_cross_entropy(input, target, reduction='mean', weight=None)",
                "-target * log(input) - (1 - target) * log(1 - input).",
                [](In input, In target, Reduction how, Maybe weight) {
                  return nn::binary_cross_entropy(input, target, {how, or_undefined(weight)});
                });
  bind.function(
      "binary_cross_entropy_with_logits(input, target, reduction='mean', weight=None, "
      "pos_weight=None)",
      "binary_cross_entropy of sigmoid(input), without underflow.",
      [](In input, In target, Reduction how, Maybe weight, Maybe pos_weight) {
        return nn::binary_cross_entropy_with_logits(
            input, target, {how, or_undefined(weight), or_undefined(pos_weight)});
      });
  bind.function("kl_div(input, target, reduction='mean', log_target=False)",
                "target * (log(target) - input), for log-probabilities input.",
                [](In input, In target, KlReduction how, bool log_target) {
                  return nn::kl_div(input, target, {how.value, log_target});
                });
}

void bind_initialisers(const Binder& bind) {
  namespace init = nn::init;
  bind.function("constant_(x, value)", "Refills x with one value.", init::constant_);
  bind.function("zeros_(x)", "Refills x with zeros.", init::zeros_);
  bind.function("ones_(x)", "Refills x with ones.", init::ones_);
  bind.function("uniform_(x, low=0.0, high=1.0)", "Refills x uniformly.", init::uniform_);
  bind.function("normal_(x, mean=0.0, stddev=1.0)", "Refills x normally.", init::normal_);
  const char* xavier = "Refills x with variance gain**2 * 2 / (fan_in + fan_out).";
  bind.function("xavier_uniform_(x, gain=1.0)", xavier, init::xavier_uniform_);
  bind.function("xavier_normal_(x, gain=1.0)", xavier, init::xavier_normal_);
  const char* kaiming = "Refills x with variance 2 / ((1 + a**2) * fan).";
  bind.function("kaiming_uniform_(x, a=0.0, mode='fan_in')", kaiming,
                [](In x, double a, FanMode mode, CallSite site) {
                  return init::kaiming_uniform_(x, {a, mode}, site);
                });
  bind.function("kaiming_normal_(x, a=0.0, mode='fan_in')", kaiming,
                [](In x, double a, FanMode mode, CallSite site) {
                  return init::kaiming_normal_(x, {a, mode}, site);
                });
  bind.function("orthogonal_(x, gain=1.0)",
                "Refills x with a random orthogonal matrix, times gain.", init::orthogonal_);
}

}  // namespace

void bind_nn_functions(const nb::module_& module) {
  const Binder bind(module, {});
  bind.function("dropout(x, p=0.5, training=True)",
                "Zeroes each element with probability p, and scales the rest by 1 / (1 - p).",
                [](In x, double p, bool training) { return nn::dropout(x, p, training); });
  bind_losses(bind);
  bind_initialisers(bind);
}

}  // namespace tapegrad::python
