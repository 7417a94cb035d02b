#include "ops/src/fuse/time_steps.h"

#include <tapegrad/maths.h>

#include <cassert>

#include "ops/src/fuse/kernels/step_product.h"
#include "ops/src/fuse/program.h"
#include "tensor/src/threads/thread_state.h"

namespace tapegrad {

struct RecurrentCell::Lowered {
  DType dtype;
  bool is_backward;
  Program program;
};

namespace {

std::vector<Tensor> each_as(TensorSpan tensors, DType dtype) {
  std::vector<Tensor> converted;
  for (const Tensor& x : tensors) converted.push_back(x.to(dtype));
  return converted;
}

/// `in` holds the gates of both projections, and then the states.
std::vector<Tensor> next_states(const RecurrentCell& cell, TensorSpan in) {
  const auto gates = static_cast<size_t>(cell.gates);
  return cell.step(in.first(gates), in.subspan(gates, gates), in.last(cell.states)).tensors();
}

/// `in` goes on with the gradients of the next states, and ends with that of the step's output.
/// Those of states stay in the compute dtype.
std::vector<Tensor> step_gradients(const RecurrentCell& cell, TensorSpan in) {
  const DType dtype = in[0].dtype();
  const auto projections = static_cast<size_t>(2 * cell.gates);
  const std::vector<Tensor> operands =
      each_as(in.first(projections + cell.states), compute_dtype(dtype));
  std::vector<Tensor> seeds =
      each_as(in.subspan(operands.size(), cell.states), operands[0].dtype());
  seeds[0] = seeds[0] + in.back().to(seeds[0].dtype());
  for (const Tensor& x : operands) x.requires_grad_();
  const ScopedValue recording(thread_state.grad_enabled, true);
  const std::vector<Tensor> all =
      grad(next_states(cell, operands), operands, {.grad_outputs = seeds, .allow_unused = true});
  std::vector<Tensor> wanted =
      each_as({all.data(), cell.adds_projections ? projections / 2 : projections}, dtype);
  for (size_t i = projections; i < all.size(); ++i)
    wanted.push_back(all[i].defined() ? all[i] : kernels::filled({}, 0, compute_dtype(dtype)));
  return wanted;
}

const Program& step_program(const RecurrentCell& cell, DType dtype, bool is_backward) {
  const auto* known = cell.lowered.find([&](const RecurrentCell::Lowered& lowered) {
    return lowered.dtype == dtype && lowered.is_backward == is_backward;
  });
  if (known != nullptr) return known->program;
  std::vector<InputKind> kinds(static_cast<size_t>(2 * cell.gates) + cell.states, {dtype, true});
  if (is_backward) {
    kinds.resize(kinds.size() + cell.states, {compute_dtype(dtype), true});
    kinds.push_back({dtype, true});
  }
  const auto function = [&](TensorSpan in) -> TensorList {
    if (is_backward) return step_gradients(cell, in);
    return each_as(next_states(cell, each_as(in, compute_dtype(dtype))), dtype);
  };
  return cell.lowered.add({dtype, is_backward, lower(function, kinds, {})}).program;
}

/// The row of a buffer that belongs to a time, in a buffer that may be a ring of one or two rows.
class TimeRows {
 public:
  TimeRows() = default;
  TimeRows(const Tensor& buffer, int64_t shift)
      : first_(bytes_of(buffer)),
        bytes_(buffer.strides()[0] * element_size(buffer.dtype())),
        shift_(shift),
        mask_(buffer.size(0) <= 2 ? buffer.size(0) - 1 : -1) {}

  std::byte* at(int64_t time) const { return first_ + ((time + shift_) & mask_) * bytes_; }

 private:
  std::byte* first_ = nullptr;
  int64_t bytes_ = 0, shift_ = 0, mask_ = 0;
};

/// A program's inputs and then its outputs: matrices [N, H] that move with the time.
class StepOperands {
 public:
  /// Starts with what a step reads, in a range of the batch.
  StepOperands(const RecurrentCell& cell, const SequenceBuffers& buffers, int64_t first,
               int64_t last)
      : shape_{last - first, buffers.states[0].size(2)}, first_(first) {
    add(buffers.from_input);
    add(buffers.from_hidden);
    for (size_t i = 0; i < cell.states; ++i) add(buffers.states[i], buffers.before());
  }

  /// One matrix for each H columns of the buffer.
  void add(const Tensor& buffer, int64_t shift = 0) {
    for (int64_t column = 0; column < buffer.size(2); column += shape_[1], ++count_) {
      assert(count_ < kMost);
      detail::TensorHeader& header = headers_[count_];
      header.dtype = buffer.dtype();
      header.layout = {shape_, {buffer.size(2), 1}};
      header.numel = shape_.numel();
      header.contiguous = is_contiguous(header.layout);
      rows_[count_] = {buffer, shift};
      offsets_[count_] = (first_ * buffer.size(2) + column) * element_size(buffer.dtype());
    }
  }

  void run(const Program& program, int64_t time) {
    for (size_t i = 0; i < count_; ++i) headers_[i].data = rows_[i].at(time) + offsets_[i];
    program.run_on_headers(shape_, {headers_, count_});
  }

 private:
  static constexpr size_t kMost =
      4 * RecurrentCell::kMostGates + 3 * RecurrentCell::kMostStates + 1;

  Shape shape_;
  int64_t first_;
  size_t count_ = 0;
  detail::TensorHeader headers_[kMost];
  TimeRows rows_[kMost];
  int64_t offsets_[kMost] = {};
};

}  // namespace

void step_forwards(const RecurrentCell& cell, const SequenceBuffers& buffers, const Tensor& weight,
                   const Tensor& bias) {
  const Program& program = step_program(cell, weight.dtype(), false);
  const kernels::StepProduct product(
      buffers.from_hidden, alias(weight, permuted(layout_of(weight), {1, 0})),
      kernels::copy_of(bias, compute_dtype(bias.dtype())), buffers.length());
  const TimeRows hidden(buffers.states[0], buffers.before());
  const TimeRows projected(buffers.from_hidden, 0);
  product.share_rows([&](int64_t first, int64_t last) {
    StepOperands operands(cell, buffers, first, last);
    for (const Tensor& state : buffers.states) operands.add(state, buffers.after());
    for (int64_t i = 0; i < buffers.length(); ++i) {
      const int64_t time = buffers.time(i);
      product.run(projected.at(time), hidden.at(time), first, last);
      operands.run(program, time);
    }
  });
}

SequenceBuffers step_backwards(const RecurrentCell& cell, const SequenceBuffers& buffers,
                               const Tensor& weight, const Tensor& grad) {
  const DType dtype = weight.dtype();
  const Program& program = step_program(cell, dtype, true);
  const int64_t length = buffers.length();
  const Shape state_shape = {grad.size(1), grad.size(2)};
  SequenceBuffers out = {allocate(buffers.from_input.shape(), dtype), {}, {}, buffers.reverse};
  out.from_hidden =
      cell.adds_projections ? out.from_input : allocate(out.from_input.shape(), dtype);
  // A state's gradient goes back and forth between two rows.
  const int64_t last_row = (buffers.time(length - 1) + buffers.after()) % 2;
  const int64_t first_row = (buffers.time(0) + buffers.before()) % 2;
  for (int64_t i = 0; i < std::ssize(buffers.states); ++i) {
    out.states.push_back(allocate(Shape{2} + state_shape, compute_dtype(dtype)));
    const Tensor last = rows_from(out.states.back(), last_row, state_shape);
    i == 0 ? kernels::fill(last, 0)
           : kernels::copy(last, rows_from(grad, length + i - 1, state_shape));
  }

  const kernels::StepProduct product(out.states[0], weight, {}, length);
  const TimeRows hidden(out.states[0], buffers.before());
  const TimeRows projected(out.from_hidden, 0);
  product.share_rows([&](int64_t first, int64_t last) {
    StepOperands operands(cell, buffers, first, last);
    for (const Tensor& state : out.states) operands.add(state, buffers.after());
    operands.add(grad);
    operands.add(out.from_input);
    if (!cell.adds_projections) operands.add(out.from_hidden);
    for (const Tensor& state : out.states) operands.add(state, buffers.before());
    for (int64_t i = length; i-- > 0;) {
      const int64_t time = buffers.time(i);
      operands.run(program, time);
      product.run(hidden.at(time), projected.at(time), first, last);
    }
  });
  for (Tensor& state : out.states) state = rows_from(state, first_row, state_shape);
  return out;
}

}  // namespace tapegrad
