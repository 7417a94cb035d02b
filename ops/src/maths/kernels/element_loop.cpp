#include "ops/src/maths/kernels/element_loop.h"

#include <algorithm>
#include <cassert>

#include "ops/src/fuse/loop_recorder.h"
#include "ops/src/maths/kernels/half_table.h"
#include "ops/src/maths/kernels/steps.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

constexpr int64_t kBufferBytes = 4096;

struct alignas(kCacheLine) Buffer {
  std::byte bytes[kBufferBytes];
};

template <class T>
void fill_with(std::byte* to, int64_t count, T value) {
  std::fill_n(reinterpret_cast<T*>(to), count, value);
}

void repeat_number(std::byte* to, int64_t count, const Scalar& number, DType dtype) {
  if (dtype == DType::Float32) return fill_with(to, count, number.to<float>());
  visit_dtype(dtype, [&]<class T>() { fill_with(to, count, number.to<T>()); });
}

/// The first 16-bit loop that needs no cast, or else the loop itself. A number suits only Float32.
const ElementLoop& variant_for(const ElementLoop& loop, const Tensor& out, Inputs inputs) {
  const auto needs_no_cast = [](const Input& input, DType read) {
    return read == (input.tensor != nullptr ? input.tensor->dtype() : DType::Float32);
  };
  for (const ElementLoop& variant : std::span(loop.half_loops, loop.half_loop_count)) {
    if (variant.writes == out.dtype() &&
        std::equal(inputs.begin(), inputs.end(), variant.reads.begin(), needs_no_cast))
      return variant;
  }
  return loop;
}

/// One call of the loop, if no tensor needs a buffer and there is too little work for threads.
bool try_map_in_one_call(const ElementLoop& loop, const Tensor& out, Inputs inputs) {
  const detail::TensorHeader& result = header_of(out);
  const int64_t count = result.numel;
  if (!result.contiguous || result.dtype != loop.writes ||
      static_cast<double>(count) * loop.nanoseconds >= kSerialNanoseconds) {
    return false;
  }
  Buffer numbers[kMaxInputs];
  const void* contiguous[kMaxInputs];
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = inputs.begin()[i];
    if (input.tensor != nullptr) {
      const detail::TensorHeader& x = header_of(*input.tensor);
      if (!x.contiguous || x.numel != count || x.dtype != loop.reads[i]) return false;
      contiguous[i] = x.data;
    } else {
      if (count > kBufferBytes / kWidestElement) return false;
      repeat_number(numbers[i].bytes, count, *input.number, loop.reads[i]);
      contiguous[i] = numbers[i].bytes;
    }
  }
  loop.run(result.data, contiguous, count);
  return true;
}

/// If the op has loops for that: one input is a number or a column, and nothing needs a buffer.
bool try_map_constant_rows(const ElementLoop& loop, const Tensor& out, Inputs inputs) {
  constexpr int64_t kShortestConstantRow = 16;
  const auto is_constant = [](const Input& x) {
    return x.tensor == nullptr || x.tensor->ndim() == 0 || x.tensor->shape().end()[-1] == 1 ||
           x.tensor->strides().end()[-1] == 0;
  };
  const auto needs_cast = [&](const Input& x) {
    return x.tensor != nullptr && x.tensor->dtype() != loop.writes;
  };
  if (loop.constant_row_loops == nullptr || out.dtype() != loop.writes ||
      std::count_if(inputs.begin(), inputs.end(), is_constant) != 1 ||
      std::any_of(inputs.begin(), inputs.end(), needs_cast)) {
    return false;
  }
  alignas(double) std::byte number[sizeof(double)];
  const Layout single;
  const auto operand = [&](const Input& x) -> LoopOperand {
    if (x.tensor != nullptr) return *x.tensor;
    repeat_number(number, 1, *x.number, loop.writes);
    return {number, single.shape, single.strides, loop.writes};
  };
  StridedLoop rows(out.shape(), {out, operand(inputs.begin()[0]), operand(inputs.begin()[1])});
  const int constant = is_constant(inputs.begin()[0]) ? 0 : 1;
  if (rows.size(0) < kShortestConstantRow || rows.stride(0, 0) != 1 ||
      rows.stride(1 + constant, 0) != 0 || rows.stride(2 - constant, 0) != 1) {
    return false;
  }
  rows.run_parallel(loop.nanoseconds,
                    [run = loop.constant_row_loops[constant]](const Tile& tile) { run(tile); });
  return true;
}

/// The steps of one op: its loop, and a cast for each operand of another dtype.
class OneLoop {
 public:
  OneLoop(const ElementLoop& loop, const Tensor& out, Inputs inputs)
      : nanoseconds_(loop.nanoseconds) {
    const auto is_array = [](const Input& x) {
      return x.tensor != nullptr && x.tensor->numel() != 1;
    };
    first_single_ =
        1 + static_cast<uint32_t>(std::count_if(inputs.begin(), inputs.end(), is_array));
    first_temporary_ = 1 + static_cast<uint32_t>(inputs.size());
    add_array(out);
    Step step = {Step::Kind::Loop, loop.writes, 0, {}, loop.run};
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Input& input = inputs.begin()[i];
      step.in[i] = is_array(input) ? read_array(*input.tensor, loop.reads[i])
                                   : read_single(input, loop.reads[i]);
    }
    if (loop.writes != out.dtype()) step.out = add_temporary(loop.writes);
    body_[steps_++] = step;
    if (loop.writes != out.dtype()) add_cast(0, out.dtype(), step.out, loop.writes);
  }

  void run(const Shape& shape) const {
    const StepList list = {{setup_, singles_},
                           {body_, steps_},
                           {temporary_bytes_, temporaries_},
                           1,
                           block_capacity(bytes_, nanoseconds_),
                           nanoseconds_};
    run_steps(list, shape, {headers_, arrays_}, {addresses_, singles_});
  }

 private:
  uint32_t add_array(const Tensor& x) {
    bytes_ += element_size(x.dtype());
    headers_[arrays_] = &header_of(x);
    return arrays_++;
  }

  uint32_t add_temporary(DType dtype) {
    bytes_ += temporary_bytes_[temporaries_] = static_cast<uint8_t>(element_size(dtype));
    return first_temporary_ + temporaries_++;
  }

  void add_cast(uint32_t out, DType to, uint32_t in, DType from) {
    body_[steps_++] = {Step::Kind::Cast, to, out, {in}, nullptr, cast_loop_for(to, from)};
    nanoseconds_ += kCastNanoseconds;
  }

  uint32_t read_array(const Tensor& x, DType dtype) {
    const uint32_t slot = add_array(x);
    // A loop takes any byte but zero as true.
    if (x.dtype() == dtype || (dtype == DType::Bool && element_size(x.dtype()) == 1)) return slot;
    const uint32_t converted = add_temporary(dtype);
    add_cast(converted, dtype, slot, x.dtype());
    return converted;
  }

  uint32_t read_single(const Input& input, DType dtype) {
    std::byte* value = values_[singles_];
    if (input.tensor == nullptr) {
      repeat_number(value, 1, *input.number, dtype);
    } else {
      cast_loop_for(dtype, input.tensor->dtype())(value, bytes_of(*input.tensor), 1);
    }
    addresses_[singles_] = value;
    setup_[singles_] = {
        Step::Kind::Repeat, dtype, add_temporary(dtype), {first_single_ + singles_}};
    return setup_[singles_++].out;
  }

  alignas(kWidestElement) std::byte values_[kMaxInputs][kWidestElement];
  const std::byte* addresses_[kMaxInputs];
  const detail::TensorHeader* headers_[kMaxInputs + 1];
  Step setup_[kMaxInputs];
  Step body_[kMaxInputs + 2];
  uint8_t temporary_bytes_[kMaxInputs + 1];
  uint32_t arrays_ = 0, singles_ = 0, temporaries_ = 0, steps_ = 0;
  uint32_t first_single_, first_temporary_;
  int64_t bytes_ = 0;
  double nanoseconds_;
};

[[gnu::noinline]] void map_in_parts(const ElementLoop& loop, const Tensor& out, Inputs inputs) {
  if (try_map_constant_rows(loop, out, inputs) || try_look_up(loop, out, inputs)) return;
  OneLoop(loop, out, inputs).run(out.shape());
}

}  // namespace

void ElementKernel::add(DType dtype, const ElementLoop& loop) {
  for (size_t i = 0; i < kDTypeCount; ++i) {
    const auto other = static_cast<DType>(i);
    const bool serves = kind_of(other) == kind_of(dtype) && promote_types(other, dtype) == dtype;
    if (serves && loops_[i].run == nullptr) loops_[i] = loop;
  }
}

void ElementKernel::refuse(DType dtype) const {
  std::string kinds;
  for (const auto& [example, name] :
       {std::pair{DType::Bool, "Bool"}, std::pair{DType::Int64, "integer"},
        std::pair{DType::Float64, "floating"}, std::pair{DType::Complex128, "complex"}}) {
    if (loops_[static_cast<size_t>(example)].run == nullptr) continue;
    kinds += join(kinds.empty() ? "" : " or ", name);
  }
  fail<DTypeError>("got ", dtype, "; it needs ", kinds, " operands, so convert with to()");
}

void map(const ElementLoop& general, const Tensor& out, Inputs inputs) {
  assert(general.run != nullptr && inputs.size() <= kMaxInputs && !out.is_read_only());
  const ElementLoop& loop = is_half(out.dtype()) ? variant_for(general, out, inputs) : general;
  if (is_lowering() && loop_recorder->record_loop(loop, out, inputs)) return;
  if (!try_map_in_one_call(loop, out, inputs)) map_in_parts(loop, out, inputs);
}

}  // namespace tapegrad::kernels
