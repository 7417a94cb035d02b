#pragma once

#include <tapegrad/nn/module.h>

// The input is [T, N, input_size], or [T, input_size] for one sequence. With D directions, the
// output is [T, N, D * hidden_size] and a state is [num_layers * D, N, hidden_size]; an undefined
// state is zeros. Parameters are named as in PyTorch: "weight_ih_l0", "bias_hh_l1_reverse".
namespace tapegrad::nn {

struct RecurrentOptions {
  int64_t num_layers = 1;
  bool bias = true;
  /// The input and the output, but not the states, have N before T.
  bool batch_first = false;
  /// Applied between layers, in training mode.
  double dropout = 0;
  bool bidirectional = false;
};

}  // namespace tapegrad::nn

namespace tapegrad::detail {

/// The parameters and options of a GRU or an LSTM.
class Recurrent : public nn::Module {
 protected:
  Recurrent(const char* name, int64_t gates, int64_t input_size, int64_t hidden_size,
            const nn::RecurrentOptions& options);

  TensorMap weights_;
  nn::RecurrentOptions options_;
};

}  // namespace tapegrad::detail

namespace tapegrad::nn {

struct GRUResult {
  Tensor output;
  Tensor h_n;
};

/// Gated recurrent units.
class GRU : public detail::Recurrent {
 public:
  GRU(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options = {});
  GRUResult forward(const Tensor& x, const Tensor& h_0 = {});
  GRUResult operator()(const Tensor& x, const Tensor& h_0 = {}) { return forward(x, h_0); }
};

struct LSTMResult {
  Tensor output;
  Tensor h_n;
  Tensor c_n;
};

/// Long short-term memory.
class LSTM : public detail::Recurrent {
 public:
  LSTM(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options = {});
  LSTMResult forward(const Tensor& x, const Tensor& h_0 = {}, const Tensor& c_0 = {});
  LSTMResult operator()(const Tensor& x, const Tensor& h_0 = {}, const Tensor& c_0 = {}) {
    return forward(x, h_0, c_0);
  }
};

}  // namespace tapegrad::nn
