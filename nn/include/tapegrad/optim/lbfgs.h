#pragma once

#include <tapegrad/optim/optimizer.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

namespace tapegrad {
namespace detail {

class InverseHessian;

}  // namespace detail

namespace optim {

enum class LineSearch {
  StrongWolfe,
  /// Takes the step that `lr` gives, unless the loss or its gradient is not finite there.
  None
};

struct LBFGSOptions {
  /// The share of the quasi-Newton step that is tried first.
  double lr = 1;
  /// The most iterations in one `step`.
  int64_t max_iter = 20;
  /// The most calls of the closure in one `step`, though its first line search always finishes.
  /// Defaults to `max_iter * 5 / 4`, and at least `max_iter + 1`.
  std::optional<int64_t> max_eval = std::nullopt;
  /// A step ends once no element of the gradient is larger.
  double tolerance_grad = 1e-7;
  /// A step ends once an iteration changes the loss, or every element, by less.
  double tolerance_change = 1e-9;
  /// How many iterations are remembered. Each takes twice the parameters' memory.
  int64_t history_size = 100;
  LineSearch line_search_fn = LineSearch::StrongWolfe;
};

/// Limited-memory BFGS, for a smooth loss that is the same at each call. It has one group.
class LBFGS : public Optimizer {
 public:
  explicit LBFGS(const TensorList& parameters, const LBFGSOptions& options = {});
  LBFGS(LBFGS&& other) noexcept;
  LBFGS& operator=(LBFGS&& other) noexcept;
  ~LBFGS() override;

  /// Runs up to `max_iter` iterations, and returns the loss before them, without history.
  /// `closure` computes the loss, calls `backward` and returns the loss. It runs with recording on,
  /// and with the parameters' gradients dropped. If it throws, the parameters go back to the last
  /// point that was accepted.
  Tensor step(const std::function<Tensor()>& closure, CallSite site = CallSite::here());

  /// Throws ValueError: this optimizer needs a closure.
  using Optimizer::step;

 private:
  void run_step(CallSite site) override;
  void add_joint_state(TensorMap& state) const override;
  void finish_load(detail::StateMatch& match) override;
  void check_usable() const;

  LBFGSOptions options_;
  /// Never shared, but a unique_ptr takes longer to compile.
  std::shared_ptr<detail::InverseHessian> inverse_hessian_;
  bool stepping_ = false;
};

}  // namespace optim
}  // namespace tapegrad
