#include "ops/src/maths/kernels/element_loop.h"

#include <algorithm>
#include <cassert>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/loops/strided_loop.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

static_assert(kMaxInputs + 1 == kMaxOperands);

constexpr int64_t kBufferBytes = 4096;
constexpr int64_t kWidestElement = 16;
// A row this short costs less to copy than to give a call of its own.
constexpr int64_t kShortRow = 32;
constexpr double kBufferingNanoseconds = 0.3;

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

/// How an operand is copied and cast between its own memory and the loop's buffer.
struct OperandAccess {
  int64_t element_bytes = 0;
  CopyLoop copy = nullptr;
  /// Null if the operand has the loop's dtype.
  CastLoop cast = nullptr;
};

/// The part of one operand that a call of the loop takes.
struct Patch {
  std::byte* data;
  int64_t step;
  int64_t row_step;
  int64_t columns;
  int64_t rows;

  int64_t count() const { return rows * columns; }
  bool is_contiguous() const { return step == 1 && (rows == 1 || row_step == columns); }
};

void read_block(const OperandAccess& access, const Patch& from, std::byte* to) {
  Buffer unconverted;
  std::byte* contiguous = from.data;
  if (!from.is_contiguous()) {
    contiguous = access.cast != nullptr ? unconverted.bytes : to;
    const bool is_one_value = from.step == 0 && from.row_step == 0;
    access.copy({{contiguous, from.data},
                 {1, from.step},
                 {from.columns, from.row_step},
                 is_one_value ? from.count() : from.columns,
                 is_one_value ? 1 : from.rows});
  }
  if (access.cast != nullptr) access.cast(to, contiguous, from.count());
}

void write_block(const OperandAccess& access, std::byte* from, const Patch& to) {
  Buffer converted;
  if (access.cast != nullptr) {
    if (to.is_contiguous()) return access.cast(to.data, from, to.count());
    access.cast(converted.bytes, from, to.count());
    from = converted.bytes;
  }
  access.copy({{to.data, from}, {to.step, 1}, {to.row_step, to.columns}, to.columns, to.rows});
}

/// Feeds tiles to a loop, a buffer's worth at a time. Operand 0 is the result.
class TileFeeder {
 public:
  explicit TileFeeder(ContiguousLoop run) : run_(run) {}

  void add_operand(DType stored, DType used) {
    OperandAccess& access =
        operand_access_[operands_] = {element_size(stored), copy_loop_for(stored)};
    if (stored != used) {
      access.cast = operands_ == 0 ? cast_loop_for(stored, used) : cast_loop_for(used, stored);
    }
    widest_ = std::max({widest_, element_size(stored), element_size(used)});
    ++operands_;
  }

  void operator()(const Tile& tile) const {
    const int64_t capacity = kBufferBytes / widest_;
    const int64_t rows =
        should_merge_rows(tile) ? std::max<int64_t>(capacity / tile.columns, 1) : 1;
    Buffer buffers[kMaxOperands];
    Patch cached[kMaxOperands] = {};
    for (int64_t row = 0; row < tile.rows; row += rows) {
      for (int64_t column = 0; column < tile.columns; column += capacity) {
        const auto block_of = [&](int operand) {
          const int64_t offset = row * tile.row_step[operand] + column * tile.step[operand];
          return Patch{tile.data[operand] + offset * operand_access_[operand].element_bytes,
                       tile.step[operand], tile.row_step[operand],
                       std::min(capacity, tile.columns - column), std::min(rows, tile.rows - row)};
        };
        const void* contiguous[kMaxInputs];
        for (int operand = 1; operand < operands_; ++operand) {
          contiguous[operand - 1] =
              fetch(operand, block_of(operand), buffers[operand], cached[operand]);
        }
        const Patch out = block_of(0);
        const bool direct = out.is_contiguous() && operand_access_[0].cast == nullptr;
        run_(direct ? out.data : buffers[0].bytes, contiguous, out.count());
        if (!direct) write_block(operand_access_[0], buffers[0].bytes, out);
      }
    }
  }

 private:
  /// Several rows go into one call, unless that means copying long rows that could be used as is.
  bool should_merge_rows(const Tile& tile) const {
    if (tile.rows == 1) return false;
    if (tile.columns <= kShortRow) return true;
    for (int operand = 0; operand < operands_; ++operand) {
      const int64_t row_step = tile.row_step[operand];
      if (tile.step[operand] == 1 && row_step != 0 && row_step != tile.columns) return false;
    }
    return true;
  }

  /// Skips the copy if the buffer already holds the block, as it often does for a broadcast
  /// operand.
  const void* fetch(int operand, const Patch& block, Buffer& buffer, Patch& cached) const {
    if (block.is_contiguous() && operand_access_[operand].cast == nullptr) return block.data;
    if (block.data != cached.data || block.count() > cached.count()) {
      read_block(operand_access_[operand], block, buffer.bytes);
      cached = block;
    }
    return buffer.bytes;
  }

  ContiguousLoop run_;
  OperandAccess operand_access_[kMaxOperands];
  int operands_ = 0;
  int64_t widest_ = 1;
};

[[gnu::noinline]] void map_in_tiles(const ElementLoop& loop, const Tensor& out, Inputs inputs) {
  const Shape no_axes;
  alignas(kWidestElement) std::byte numbers[kMaxInputs][kWidestElement];
  TileFeeder feeder(loop.run);
  feeder.add_operand(out.dtype(), loop.writes);
  bool buffered = !out.is_contiguous() || out.dtype() != loop.writes;
  const auto operand = [&](size_t i) -> LoopOperand {
    if (i < inputs.size()) {
      const Input& input = inputs.begin()[i];
      if (const Tensor* x = input.tensor) {
        feeder.add_operand(x->dtype(), loop.reads[i]);
        buffered = buffered || x->dtype() != loop.reads[i] ||
                   (x->ndim() > 0 && x->strides().end()[-1] != 1 && x->strides().end()[-1] != 0);
        return *x;
      }
      feeder.add_operand(loop.reads[i], loop.reads[i]);
      repeat_number(numbers[i], 1, *input.number, loop.reads[i]);
    }
    return {numbers[i], no_axes, no_axes, loop.reads[i]};
  };
  StridedLoop strided(out.shape(), {out, operand(0), operand(1), operand(2)});
  strided.run_parallel(loop.nanoseconds + (buffered ? kBufferingNanoseconds : 0), feeder);
}

const ElementLoop& fitting_half_loop(const ElementLoop& loop, DType result, Inputs inputs) {
  const auto is_read_as = [](const Input& input, DType dtype) {
    return dtype == (input.tensor != nullptr ? input.tensor->dtype() : DType::Float32);
  };
  for (const ElementLoop& half : loop.half_loops) {
    if (half.writes != result) continue;
    if (std::equal(inputs.begin(), inputs.end(), half.reads.begin(), is_read_as)) return half;
  }
  return loop;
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

void map(const ElementLoop& loop, const Tensor& out, Inputs inputs) {
  assert(loop.run != nullptr && inputs.size() <= kMaxInputs && !out.is_read_only());
  const ElementLoop& best =
      is_half(out.dtype()) ? fitting_half_loop(loop, out.dtype(), inputs) : loop;
  if (!try_map_in_one_call(best, out, inputs)) map_in_tiles(best, out, inputs);
}

}  // namespace tapegrad::kernels
