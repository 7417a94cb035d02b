#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/detail/functional.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/nn/layers.h>
#include <tapegrad/nn/recurrent.h>
#include <tapegrad/views.h>

#include <string>
#include <vector>

#include "nn/src/checks.h"
#include "nn/src/layers/default_init.h"
#include "ops/src/fuse/recurrence.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::detail {
namespace {

/// The weights of one direction of one layer.
struct Cell {
  Tensor weight_ih;
  Tensor weight_hh;
  Tensor bias_ih;
  Tensor bias_hh;
};

/// The hidden state, and the cell state if there is one.
struct CellState {
  Tensor h;
  Tensor c;
};

using Parts = RecurrentCell::Parts;

TensorList gru_step(Parts input, Parts hidden, Parts states) {
  const Tensor reset = sigmoid(input[0] + hidden[0]);
  const Tensor keep = sigmoid(input[1] + hidden[1]);
  const Tensor candidate = tanh(input[2] + reset * hidden[2]);
  return candidate + keep * (states[0] - candidate);
}

TensorList lstm_step(Parts input, Parts hidden, Parts states) {
  enum Gate { Input, Forget, Candidate, Output };
  const auto gate = [&](Gate which) { return input[which] + hidden[which]; };
  const Tensor kept = sigmoid(gate(Forget)) * states[1];
  const Tensor c = kept + sigmoid(gate(Input)) * tanh(gate(Candidate));
  return {sigmoid(gate(Output)) * tanh(c), c};
}

constinit RecurrentCell gru_cell = {
    .gates = 3, .states = 1, .step = gru_step, .adds_projections = false};
constinit RecurrentCell lstm_cell = {
    .gates = 4, .states = 2, .step = lstm_step, .adds_projections = true};

/// Calls `visit(layer, suffix)` for each cell in order. The suffix ends its parameters' names.
template <class Visit>
void for_each_cell(const nn::RecurrentOptions& options, const Visit& visit) {
  check_size("num_layers", options.num_layers, 1);
  check_probability("dropout", options.dropout);
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    const std::string suffix = "_l" + std::to_string(layer);
    visit(layer, suffix);
    if (options.bidirectional) visit(layer, suffix + "_reverse");
  }
}

std::vector<Cell> find_cells(const TensorMap& weights, int64_t gates,
                             const nn::RecurrentOptions& options) {
  const auto find = [&](const std::string& name) {
    const auto found = weights.find(name);
    return found == weights.end() ? Tensor() : found->second;
  };
  const auto matrix = [&](const std::string& name) {
    Tensor weight = find(name);
    if (!weight.defined()) {
      fail<ValueError>(name, " is missing; assign it, or restore num_layers and bidirectional");
    }
    if (weight.ndim() != 2) {
      fail<ShapeError>(name, " has shape ", weight.shape(), "; it needs two axes");
    }
    return weight;
  };
  const int64_t rows = gates * matrix("weight_hh_l0").size(1);
  const auto gate_matrix = [&](const std::string& name) {
    Tensor weight = matrix(name);
    if (weight.size(0) != rows) {
      fail<ShapeError>(name, " has shape ", weight.shape(), "; it needs ", rows, " rows");
    }
    return weight;
  };
  std::vector<Cell> cells;
  for_each_cell(options, [&](int64_t /*layer*/, const std::string& suffix) {
    cells.push_back({gate_matrix("weight_ih" + suffix), gate_matrix("weight_hh" + suffix),
                     find("bias_ih" + suffix), find("bias_hh" + suffix)});
  });
  return cells;
}

Tensor initial_state(const char* name, const Tensor& given, const Tensor& x,
                     const std::vector<Cell>& cells) {
  Shape shape = {cells.size()};
  if (x.ndim() == 3) shape.push_back(x.size(1));
  shape.push_back(cells[0].weight_hh.size(1));
  if (!given.defined()) return zeros(shape, cells[0].weight_hh.dtype());
  if (given.shape() != shape) {
    fail<ShapeError>(name, " has shape ", given.shape(), "; it needs ", shape);
  }
  return given;
}

/// `c_n` is undefined for a type without cell state.
nn::LSTMResult run_layers(const RecurrentCell& type, const Tensor& x, const CellState& initial,
                          const TensorMap& weights, const nn::RecurrentOptions& options,
                          bool training) {
  const bool has_cell_state = type.states > 1;
  const std::vector<Cell> cells = find_cells(weights, type.gates, options);
  const int64_t input_size = cells[0].weight_ih.size(1);
  const bool swapped = options.batch_first && x.ndim() == 3;
  if (x.ndim() < 2 || x.ndim() > 3 || x.size(-1) != input_size || x.size(swapped ? 1 : 0) == 0) {
    fail<ShapeError>("x has shape ", x.shape(), "; it needs ",
                     options.batch_first ? "[N, T, " : "[T, N, ", input_size, "] or [T, ",
                     input_size, "], with T at least 1");
  }
  Tensor sequence = swapped ? swapaxes(x, 0, 1) : x;
  const Tensor h_0 = initial_state("h_0", initial.h, sequence, cells);
  const Tensor c_0 = has_cell_state ? initial_state("c_0", initial.c, sequence, cells) : Tensor();

  std::vector<Tensor> h_n;
  std::vector<Tensor> c_n;
  const auto run_next_cell = [&](bool reverse) {
    const size_t at = h_n.size();
    const Cell& cell = cells[at];
    std::vector<Tensor> states = {h_0[at]};
    if (has_cell_state) states.push_back(c_0[at]);
    const Tensor stacked = recur(type, linear(sequence, cell.weight_ih, cell.bias_ih),
                                 cell.weight_hh, cell.bias_hh, states, reverse);
    const int64_t length = sequence.size(0);
    h_n.push_back(stacked[reverse ? 0 : length - 1]);
    if (has_cell_state) c_n.push_back(stacked[length]);
    return stacked[Slice(0, length)];
  };
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    if (layer > 0) sequence = nn::dropout(sequence, options.dropout, training);
    const Tensor forwards = run_next_cell(false);
    sequence = options.bidirectional ? concat({forwards, run_next_cell(true)}, -1) : forwards;
  }
  const CellState last = {stack(h_n), has_cell_state ? stack(c_n) : Tensor()};
  return {swapped ? swapaxes(sequence, 0, 1) : sequence, last.h, last.c};
}

}  // namespace

nn::GRUResult gru_forward(const Tensor& x, const Tensor& h_0, const TensorMap& weights,
                          const nn::RecurrentOptions& options, bool training) {
  const OpScope scope("GRU", {x});
  const nn::LSTMResult result = run_layers(gru_cell, x, {h_0, {}}, weights, options, training);
  return {result.output, result.h_n};
}

nn::LSTMResult lstm_forward(const Tensor& x, const Tensor& h_0, const Tensor& c_0,
                            const TensorMap& weights, const nn::RecurrentOptions& options,
                            bool training) {
  const OpScope scope("LSTM", {x});
  return run_layers(lstm_cell, x, {h_0, c_0}, weights, options, training);
}

Recurrent::Recurrent(const char* name, int64_t gates, int64_t input_size, int64_t hidden_size,
                     const nn::RecurrentOptions& options)
    : options_(options) {
  const OpScope scope(name);
  check_size("input_size", input_size, 1);
  check_size("hidden_size", hidden_size, 1);
  const int64_t directions = options.bidirectional ? 2 : 1;
  for_each_cell(options, [&](int64_t layer, const std::string& suffix) {
    const auto add = [&](const char* role, const Shape& shape, bool wanted) {
      weights_[role + suffix] = register_parameter(
          role + suffix, wanted ? nn::default_init(shape, hidden_size) : Tensor());
    };
    const int64_t rows = Shape{gates, hidden_size}.numel();
    add("weight_ih", {rows, layer == 0 ? input_size : directions * hidden_size}, true);
    add("weight_hh", {rows, hidden_size}, true);
    add("bias_ih", {rows}, options.bias);
    add("bias_hh", {rows}, options.bias);
  });
}

}  // namespace tapegrad::detail

namespace tapegrad::nn {

GRU::GRU(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent("GRU", detail::gru_cell.gates, input_size, hidden_size, options) {}

GRUResult GRU::forward(const Tensor& x, const Tensor& h_0) {
  return detail::gru_forward(x, h_0, weights_, options_, is_training());
}

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent("LSTM", detail::lstm_cell.gates, input_size, hidden_size, options) {}

LSTMResult LSTM::forward(const Tensor& x, const Tensor& h_0, const Tensor& c_0) {
  return detail::lstm_forward(x, h_0, c_0, weights_, options_, is_training());
}

}  // namespace tapegrad::nn
