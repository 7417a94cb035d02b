#pragma once

#include <tapegrad/optim/optimizer.h>

#include <array>
#include <vector>

// The update rules and defaults are PyTorch's. A complex element counts as two real ones. 16-bit
// parameters keep their moments in Float32.
namespace tapegrad::optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  /// Updates a Float32 copy of each 16-bit parameter, and rounds that into the parameter, so that
  /// small steps add up. An element that someone else changes starts again from its new value.
  bool master_weights = false;
};

/// Without momentum and weight decay, a step on a table costs only the rows that were looked up.
class SGD : public Optimizer {
 public:
  explicit SGD(const TensorList& parameters, const SGDOptions& options = {});
  void add_param_group(const TensorList& parameters, const SGDOptions& options);

 private:
  void plan(detail::ParameterState& state, double lr, detail::Updates& updates) const override;

  std::vector<SGDOptions> groups_;
};

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// Added to the gradient, times the parameter.
  double weight_decay = 0;
  /// Leaves alone each row of axis 0 whose gradient is all zeros: its values do not move or decay,
  /// nor do its moments. A step on a table then costs only the rows that were looked up.
  bool lazy = false;
  /// As for SGD.
  bool master_weights = false;
};

class Adam : public Optimizer {
 public:
  explicit Adam(const TensorList& parameters, const AdamOptions& options = {});
  void add_param_group(const TensorList& parameters, const AdamOptions& options);

 private:
  void plan(detail::ParameterState& state, double lr, detail::Updates& updates) const override;

  std::vector<AdamOptions> groups_;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// Each step shrinks the parameter by `lr * weight_decay` of itself.
  double weight_decay = 1e-2;
  /// As for Adam.
  bool lazy = false;
  /// As for SGD.
  bool master_weights = false;
};

/// Adam with the weight decay kept apart from the gradient.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const TensorList& parameters, const AdamWOptions& options = {});
  void add_param_group(const TensorList& parameters, const AdamWOptions& options);

 private:
  void plan(detail::ParameterState& state, double lr, detail::Updates& updates) const override;

  std::vector<AdamWOptions> groups_;
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  /// As for SGD.
  bool master_weights = false;
};

/// Without weight decay, a step on a table costs only the rows that were looked up.
class Adagrad : public Optimizer {
 public:
  explicit Adagrad(const TensorList& parameters, const AdagradOptions& options = {});
  void add_param_group(const TensorList& parameters, const AdagradOptions& options);

 private:
  void plan(detail::ParameterState& state, double lr, detail::Updates& updates) const override;

  std::vector<AdagradOptions> groups_;
};

}  // namespace tapegrad::optim
