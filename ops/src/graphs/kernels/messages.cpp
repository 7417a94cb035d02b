#include "ops/src/graphs/kernels/messages.h"

#include <array>
#include <cassert>
#include <cmath>
#include <cstring>

#include "ops/src/graphs/kernels/row_loops.h"
#include "ops/src/maths/function_table.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

using MessageOperand = Messages::Operand;

/// The buffers of a block stay in the first-level cache together.
constexpr int64_t kMessageBlockBytes = 4096;

template <size_t kBytes>
void gather_short_rows(const MessageOperand& from, const int32_t* rows, int64_t first,
                       int64_t count, std::byte* to) {
  const std::byte* data = from.data;
  const int64_t row_bytes = from.row_bytes;
  if (rows == nullptr) {
    for (int64_t k = 0; k < count; ++k) {
      std::memcpy(to + k * kBytes, data + (first + k) * row_bytes, kBytes);
    }
    return;
  }
#pragma GCC unroll 4
  for (int64_t k = 0; k < count; ++k) {
    std::memcpy(to + k * kBytes, data + rows[first + k] * row_bytes, kBytes);
  }
}

template <class T>
[[gnu::always_inline]] inline void gather_line(T* to, const T* line, int64_t length, int64_t step) {
  if (step == 1 && length * sizeof(T) >= 16) {
    std::memcpy(to, line, length * sizeof(T));
  } else if (step == 0) {
    const T value = *line;
    int64_t i = 0;
    for (; i + 8 <= length; i += 8) std::fill_n(to + i, 8, value);
    for (int64_t rest = 0; rest < (length & 7); ++rest) to[i + rest] = value;
  } else {
    for (int64_t i = 0; i < length; ++i) to[i] = line[i * step];
  }
}

template <class T>
void gather_lines(const MessageOperand& from, const int32_t* rows, int64_t first, int64_t count,
                  std::byte* to_bytes) {
  const std::byte* data = from.data;
  const int64_t row_bytes = from.row_bytes;
  const int64_t length = from.lines.length;
  if (rows != nullptr && from.lines.is_contiguous()) {
    return gather_rows_loop()({data, row_bytes, rows}, first, count, from.last_place,
                              length * int64_t{sizeof(T)}, to_bytes);
  }
  const int64_t step = from.lines.step;
  const std::span<const int64_t> starts = from.lines.starts;
  auto* to = reinterpret_cast<T*>(to_bytes);
  for (int64_t k = first; k < first + count; ++k) {
    if (rows != nullptr) {
      __builtin_prefetch(data + rows[std::min(k + kEdgesAhead, from.last_place)] * row_bytes);
    }
    const auto* row =
        reinterpret_cast<const T*>(data + (rows != nullptr ? rows[k] : k) * row_bytes);
    for (const int64_t start : starts) {
      gather_line(std::exchange(to, to + length), row + start, length, step);
    }
  }
}

auto gather_loop_for(const Lines& lines, DType dtype) {
  constexpr std::array kOfWords{gather_short_rows<4>,  gather_short_rows<8>,  gather_short_rows<12>,
                                gather_short_rows<16>, gather_short_rows<20>, gather_short_rows<24>,
                                gather_short_rows<28>, gather_short_rows<32>};
  const int64_t bytes = lines.length * element_size(dtype);
  if (lines.is_contiguous() && bytes % 4 == 0 && bytes / 4 <= std::ssize(kOfWords)) {
    return kOfWords[bytes / 4 - 1];
  }
  return visit_element_size(dtype, []<class T>() { return gather_lines<T>; });
}

template <class T>
void keep_if_tied(void* out, const void* const* inputs, int64_t count) {
  const auto* messages = static_cast<const T*>(inputs[0]);
  const auto* extremes = static_cast<const T*>(inputs[1]);
  const auto* kept = static_cast<const T*>(inputs[2]);
  for (int64_t i = 0; i < count; ++i) {
    // A NaN can only be among the messages if the extreme is NaN.
    const bool is_tied = (messages[i] == extremes[i]) | std::isnan(messages[i]);
    const T value = kept[i];
    static_cast<T*>(out)[i] = is_tied ? value : 0;
  }
}

const ElementKernel* kernel_of(Term::Op op) {
  switch (op) {
    using enum Term::Op;
    case Add: return &maths().add;
    case Sub: return &maths().subtract;
    case Mul:
    case MulAside: return &maths().multiply;
    case Div: return &maths().divide;
    case FloorDiv: return &maths().floor_divide;
    case Remainder: return &maths().remainder;
    case Exp: return &maths().exp;
    default: return nullptr;
  }
}

}  // namespace

Messages::Messages(const Terms& terms, const Shape& message, DType dtype, int64_t edges)
    : dtype_(is_differentiable(dtype) ? compute_dtype(dtype) : DType::Int64),
      elements_(message.numel()) {
  if (!is_differentiable(dtype) && dtype != dtype_ && terms.size() > 1) {
    narrow_ = cast_loop_for(dtype, dtype_);
    widen_ = cast_loop_for(dtype_, dtype);
  }
  // Some loops are only written for a wider dtype.
  for (const Term& term : terms) {
    if (const ElementKernel* kernel = kernel_of(term.op)) dtype_ = (*kernel)[dtype_].writes;
  }
  const int64_t message_bytes = elements_ * element_size(dtype_);
  int64_t widest = element_size(dtype_);
  for (const Term& term : terms) {
    const ElementKernel* kernel = kernel_of(term.op);
    const ContiguousLoop tie_loop =
        dtype_ == DType::Float32 ? keep_if_tied<float> : keep_if_tied<double>;
    instructions_.push_back({term.op, kernel != nullptr ? (*kernel)[dtype_].run : tie_loop, {}});
    if (!term.operand.defined()) continue;

    const Tensor& x = term.operand;
    const int64_t size = element_size(x.dtype());
    const int64_t row_bytes = x.strides()[0] * size;
    Lines lines(layout_of(x), message);
    const auto gather = gather_loop_for(lines, x.dtype());
    const bool is_packed = lines.is_contiguous() && row_bytes == elements_ * size;
    const bool conjugates = term.conjugated && is_complex(x.dtype());
    instructions_.back().operand = {
        bytes_of(x),
        row_bytes,
        edges - 1,
        term.per,
        std::move(lines),
        gather,
        is_packed,
        x.dtype() != dtype_ ? cast_loop_for(dtype_, x.dtype()) : nullptr,
        conjugates ? maths().conj[dtype_].run : nullptr};
    widest = std::max(widest, size);
  }
  capacity_ = std::clamp<int64_t>(kMessageBlockBytes / message_bytes, 1, edges);
  buffer_bytes_ = ceil_div(capacity_ * elements_ * widest, kCacheLine) * int64_t{kCacheLine};
}

double Messages::nanoseconds() const {
  const auto bytes = static_cast<double>(elements_ * element_size(dtype_));
  return static_cast<double>(instructions_.size() + 1) * (0.5 + 0.03 * bytes);
}

const std::byte* Messages::load(const Operand& operand, const Walk& walk, int64_t first,
                                int64_t count, std::byte* to, std::byte* spare) const {
  const int32_t* rows = walk[operand.per];
  const std::byte* values = operand.data + (rows == nullptr ? first * operand.row_bytes : 0);
  if (rows != nullptr || !operand.is_packed) {
    std::byte* gathered = operand.cast != nullptr ? spare : to;
    operand.gather(operand, rows, first, count, gathered);
    values = gathered;
  } else if (first + 2 * count <= operand.last_place) {
    // The hardware stops fetching a stream that is read in bursts.
    const int64_t bytes = count * operand.row_bytes;
    for (int64_t at = 0; at < bytes; at += kCacheLine) {
      __builtin_prefetch(values + bytes + at, 0, 2);
    }
  }
  if (operand.cast != nullptr) operand.cast(to, std::exchange(values, to), count * elements_);
  if (operand.conjugate != nullptr) {
    const void* input = std::exchange(values, to);
    operand.conjugate(to, &input, count * elements_);
  }
  return values;
}

const std::byte* Messages::compute(const Walk& walk, int64_t first, int64_t count,
                                   std::byte* buffers, std::byte* to) const {
  assert(count <= capacity_);
  const int64_t size = count * elements_;
  std::byte* const for_operand = buffers + 2 * buffer_bytes_;
  std::byte* const spare = buffers + 3 * buffer_bytes_;
  const std::byte* value = nullptr;
  const std::byte* aside = nullptr;
  for (const Instruction& step : instructions_) {
    const bool is_load = step.op == Term::Op::Load;
    if (is_load) aside = value;
    const bool is_last = &step == &instructions_.back();
    std::byte* result =
        is_last && to != nullptr ? to : buffers + (aside != nullptr ? buffer_bytes_ : 0);
    if (is_load) {
      value = load(*step.operand, walk, first, count, result, spare);
      continue;
    }
    const void* inputs[] = {
        value, step.operand ? load(*step.operand, walk, first, count, for_operand, spare) : aside,
        aside};
    step.loop(result, inputs, size);
    if (narrow_ != nullptr) {
      narrow_(spare, result, size);
      widen_(result, spare, size);
    }
    value = result;
  }
  if (to == nullptr || value == to) return value;
  std::memcpy(to, value, size * element_size(dtype_));
  return to;
}

}  // namespace tapegrad::kernels
