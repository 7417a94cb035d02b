#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/maths.h>
#include <tapegrad/nn/module.h>

// The activation functions as layers, for `Sequential`.
namespace tapegrad::nn {

class ReLU : public Layer {
 public:
  Tensor forward(const Tensor& x) override;
};

class Tanh : public Layer {
 public:
  Tensor forward(const Tensor& x) override;
};

class Sigmoid : public Layer {
 public:
  Tensor forward(const Tensor& x) override;
};

class LogSigmoid : public Layer {
 public:
  Tensor forward(const Tensor& x) override;
};

class SiLU : public Layer {
 public:
  Tensor forward(const Tensor& x) override;
};

class GELU : public Layer {
 public:
  explicit GELU(const GeluOptions& options = {}) : options_(options) {}
  Tensor forward(const Tensor& x) override;

 private:
  GeluOptions options_;
};

class ELU : public Layer {
 public:
  explicit ELU(double alpha = 1) : alpha_(alpha) {}
  TAPEGRAD_MISLEADS("this is alpha, not an in-place flag: write ELU()")
  explicit ELU(detail::Flag auto alpha) : alpha_(alpha) {}
  Tensor forward(const Tensor& x) override;

 private:
  double alpha_;
};

class LeakyReLU : public Layer {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}
  TAPEGRAD_MISLEADS("this is the slope, not an in-place flag: write LeakyReLU()")
  explicit LeakyReLU(detail::Flag auto negative_slope) : negative_slope_(negative_slope) {}
  Tensor forward(const Tensor& x) override;

 private:
  double negative_slope_;
};

}  // namespace tapegrad::nn
