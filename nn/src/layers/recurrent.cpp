#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/nn/layers.h>
#include <tapegrad/nn/recurrent.h>
#include <tapegrad/views.h>

#include "nn/src/checks.h"
#include "nn/src/layers/default_init.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::detail {

Recurrent::Recurrent(const char* name, int64_t gates, int64_t input_size, int64_t hidden_size,
                     const nn::RecurrentOptions& options)
    : input_size_(input_size), hidden_size_(hidden_size), options_(options) {
  const OpScope scope(name);
  check_size("input_size", input_size, 1);
  check_size("hidden_size", hidden_size, 1);
  check_size("num_layers", options.num_layers, 1);
  check_probability("dropout", options.dropout);
  const int64_t rows = Shape{gates, hidden_size}.numel();
  const int64_t directions = options.bidirectional ? 2 : 1;
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    for (int64_t direction = 0; direction < directions; ++direction) {
      const auto add = [&](const char* role, const Shape& shape, bool wanted) -> const Tensor& {
        return register_parameter(join(role, "_l", layer, direction == 1 ? "_reverse" : ""),
                                  wanted ? nn::default_init(shape, hidden_size) : Tensor());
      };
      const int64_t columns = layer == 0 ? input_size : directions * hidden_size;
      cells_.push_back(
          {add("weight_ih", {rows, columns}, true), add("weight_hh", {rows, hidden_size}, true),
           add("bias_ih", {rows}, options.bias), add("bias_hh", {rows}, options.bias)});
    }
  }
}

Tensor Recurrent::initial_state(const char* name, const Tensor& given, const Tensor& x) const {
  Shape shape = {cells_.size()};
  if (x.ndim() == 3) shape.push_back(x.size(1));
  shape.push_back(hidden_size_);
  if (!given.defined()) return zeros(shape, cells_[0].weight_hh.dtype());
  if (given.shape() != shape) {
    fail<ShapeError>(name, " has shape ", given.shape(), "; it needs ", shape);
  }
  return given;
}

Tensor Recurrent::scan(const Cell& cell, const Tensor& x, bool reverse, State& state, Step step) {
  const Tensor from_input = linear(x, cell.weight_ih, cell.bias_ih);
  const int64_t length = x.size(0);
  std::vector<Tensor> outputs(static_cast<size_t>(length));
  for (int64_t i = 0; i < length; ++i) {
    const int64_t t = reverse ? length - 1 - i : i;
    state = step(from_input[t], linear(state.h, cell.weight_hh, cell.bias_hh), state);
    outputs[static_cast<size_t>(t)] = state.h;
  }
  return stack(outputs);
}

Tensor Recurrent::run(const Tensor& x, State& state, bool has_cell_state, Step step) const {
  const bool swapped = options_.batch_first && x.ndim() == 3;
  if (x.ndim() < 2 || x.ndim() > 3 || x.size(-1) != input_size_ || x.size(swapped ? 1 : 0) == 0) {
    fail<ShapeError>("x has shape ", x.shape(), "; it needs ",
                     options_.batch_first ? "[N, T, " : "[T, N, ", input_size_, "] or [T, ",
                     input_size_, "], with T at least 1");
  }
  Tensor sequence = swapped ? swapaxes(x, 0, 1) : x;
  const Tensor h_0 = initial_state("h_0", state.h, sequence);
  const Tensor c_0 = has_cell_state ? initial_state("c_0", state.c, sequence) : Tensor();

  std::vector<Tensor> h_n;
  std::vector<Tensor> c_n;
  const auto run_next_cell = [&](bool reverse) {
    const size_t cell = h_n.size();
    State running = {h_0[cell], has_cell_state ? c_0[cell] : Tensor()};
    Tensor output = scan(cells_[cell], sequence, reverse, running, step);
    h_n.push_back(running.h);
    c_n.push_back(running.c);
    return output;
  };
  for (int64_t layer = 0; layer < options_.num_layers; ++layer) {
    if (layer > 0) sequence = nn::dropout(sequence, options_.dropout, is_training());
    const Tensor forwards = run_next_cell(false);
    sequence = options_.bidirectional ? concat({forwards, run_next_cell(true)}, -1) : forwards;
  }
  state = {stack(h_n), has_cell_state ? stack(c_n) : Tensor()};
  return swapped ? swapaxes(sequence, 0, 1) : sequence;
}

}  // namespace tapegrad::detail

namespace tapegrad::nn {

GRU::GRU(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent("GRU", 3, input_size, hidden_size, options) {}

GRUResult GRU::forward(const Tensor& x, const Tensor& h_0) {
  const OpScope scope("GRU", {x});
  const Step step = [](const Tensor& from_input, const Tensor& from_hidden, const State& state) {
    const std::vector<Tensor> input = split(from_input, 3, -1);
    const std::vector<Tensor> hidden = split(from_hidden, 3, -1);
    const Tensor reset = sigmoid(input[0] + hidden[0]);
    const Tensor keep = sigmoid(input[1] + hidden[1]);
    const Tensor candidate = tanh(input[2] + reset * hidden[2]);
    return State{candidate + keep * (state.h - candidate), {}};
  };
  State state = {h_0, {}};
  const Tensor output = run(x, state, false, step);
  return {output, state.h};
}

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent("LSTM", 4, input_size, hidden_size, options) {}

LSTMResult LSTM::forward(const Tensor& x, const Tensor& h_0, const Tensor& c_0) {
  const OpScope scope("LSTM", {x});
  const Step step = [](const Tensor& from_input, const Tensor& from_hidden, const State& state) {
    enum Gate { Input, Forget, Candidate, Output };
    const std::vector<Tensor> gates = split(from_input + from_hidden, 4, -1);
    const Tensor kept = sigmoid(gates[Forget]) * state.c;
    const Tensor c = kept + sigmoid(gates[Input]) * tanh(gates[Candidate]);
    return State{sigmoid(gates[Output]) * tanh(c), c};
  };
  State state = {h_0, c_0};
  const Tensor output = run(x, state, true, step);
  return {output, state.h, state.c};
}

}  // namespace tapegrad::nn
