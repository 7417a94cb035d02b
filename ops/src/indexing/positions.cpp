#include "ops/src/indexing/positions.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <numeric>

#include "ops/src/indexing/kernels/index_digits.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/indexing/selection.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/strided_loop.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

using kernels::IndexRange;

/// `AppendDigits` for positions of either width and an index of any strides.
template <class Position, class Integer>
bool append_index_tile(const Tile& tile, const IndexRange& given) {
  const IndexRange range = given;
  const int64_t columns = tile.columns;
  const int64_t step = tile.step[1];
  const bool in_vectors = sizeof(Position) == 4 && step == 1 && columns >= 16;
  bool in_range = true;
  for (int64_t row = 0; row < tile.rows; ++row) {
    auto* positions = tile.row<Position>(0, row);
    const auto* index = tile.row<Integer>(1, row);
    if (in_vectors) {
      in_range &= kernels::append_digits_for(dtype_of<Integer>)(
          tile.row<int32_t>(0, row), reinterpret_cast<const std::byte*>(index), columns, range);
      continue;
    }
    for (int64_t i = 0; i < columns; ++i) {
      // Unsigned, so that a wild index overflows harmlessly.
      auto digit = static_cast<uint64_t>(index[i * step]);
      digit += -(digit >> 63) & range.wrap;
      in_range &= digit < range.extent;
      const uint64_t higher =
          range.is_first ? 0 : static_cast<uint64_t>(positions[i]) * range.extent;
      positions[i] = static_cast<Position>(higher + digit);
    }
  }
  return in_range;
}

[[noreturn]] void fail_out_of_range(const AxisIndex& given, const Shape& source) {
  const int64_t lowest = given.allows_negative ? -given.extent : 0;
  fail<IndexError>(
      describe_out_of_range("index", given.index, lowest, given.extent), " for ",
      given.axis == AxisIndex::kFlattened ? "flattened" : join("axis ", given.axis, " of"),
      " shape ", source);
}

/// For each byte, the numbers of its set bits.
constexpr auto kSetBits = [] {
  std::array<std::array<int32_t, 8>, 256> table{};
  for (size_t byte = 0; byte < table.size(); ++byte) {
    size_t count = 0;
    for (int bit = 0; bit < 8; ++bit) {
      if ((byte >> bit & 1) != 0) table[byte][count++] = bit;
    }
  }
  return table;
}();

template <class Position>
void list_true(const uint8_t* flags, int64_t at, int64_t end, Position* out, Position* out_end) {
  // Eight flags at a time, writing eight positions and keeping as many as there are true flags.
  for (; std::endian::native == std::endian::little && at + 8 <= end && out_end - out >= 8;
       at += 8) {
    uint64_t eight = 0;
    std::memcpy(&eight, flags + at, sizeof eight);
    // Borrowed memory may store true as any byte but zero.
    constexpr uint64_t kOnes = 0x0101010101010101;
    eight = (((eight & 0x7f * kOnes) + 0x7f * kOnes) | eight) >> 7 & kOnes;
    // The multiplication gathers the eight flags into the top byte, one bit each.
    const int32_t* __restrict bits = kSetBits[eight * 0x0102040810204080 >> 56].data();
    const auto first = static_cast<Position>(at);
    // Not unrolled, so that it is vectorised.
#pragma GCC unroll 1
    for (size_t i = 0; i < 8; ++i) out[i] = first + bits[i];
    // This multiplication sums them into the top byte.
    out += eight * kOnes >> 56;
  }
  for (; out < out_end; ++at) {
    *out = static_cast<Position>(at);
    out += flags[at] != 0 ? 1 : 0;
  }
}

}  // namespace

std::string describe_out_of_range(const char* name, const Tensor& index, int64_t lowest,
                                  int64_t extent) {
  const Tensor wide = kernels::copy_of(index, DType::Int64);
  const int64_t* values = elements<int64_t>(wide);
  const int64_t* bad = std::find_if(values, values + wide.numel() - 1, [&](int64_t value) {
    return value < lowest || value >= extent;
  });
  Shape where = wide.shape();
  for (int64_t axis = 0; axis < wide.ndim(); ++axis) {
    where[axis] = (bad - values) / wide.strides()[axis] % wide.size(axis);
  }
  return join(name, where.empty() ? "" : join(where), " is ", *bad, ", outside [", lowest, ", ",
              extent, ")");
}

void check_index_dtype(const Tensor& index, const char* name) {
  if (index.dtype() != DType::Int32 && index.dtype() != DType::Int64) {
    fail<DTypeError>(name, " is ", index.dtype(), "; it needs Int32 or Int64");
  }
}

void check_mask_dtype(const Tensor& mask) {
  if (mask.dtype() != DType::Bool) fail<DTypeError>("mask is ", mask.dtype(), "; it needs Bool");
}

Tensor checked_positions(std::span<const AxisIndex> indices, const Shape& shape,
                         const Shape& source) {
  if (indices.empty()) return kernels::filled(shape, 0, DType::Int32);
  int64_t extent = 1;
  for (const AxisIndex& given : indices) extent *= std::max<int64_t>(given.extent, 1);
  Tensor positions = allocate(shape, position_dtype(extent));
  const bool wide = positions.dtype() == DType::Int64;

  for (const AxisIndex& given : indices) {
    const Tensor index = element_size(given.index.dtype()) >= 4
                             ? given.index
                             : kernels::copy_of(given.index, DType::Int32);
    const auto append_index =
        index.dtype() == DType::Int64
            ? (wide ? &append_index_tile<int64_t, int64_t> : &append_index_tile<int32_t, int64_t>)
            : (wide ? &append_index_tile<int64_t, int32_t> : &append_index_tile<int32_t, int32_t>);
    const auto size = static_cast<uint64_t>(given.extent);
    const IndexRange range{size, given.allows_negative ? size : 0, &given == indices.data()};
    std::atomic<bool> in_range = true;
    for_each_tile({positions, index}, 0.5, [&](const Tile& tile) {
      if (!append_index(tile, range)) in_range = false;
    });
    if (!in_range) fail_out_of_range(given, source);
  }
  return positions;
}

Tensor true_positions(const Tensor& mask) {
  constexpr int64_t kBlock = 16384;
  const Tensor contiguous = mask.is_contiguous() ? mask : kernels::copy_of(mask);
  const auto* flags = elements<uint8_t>(contiguous);
  const int64_t size = contiguous.numel();
  const int64_t blocks = ceil_div(size, kBlock);
  const auto end_of = [&](int64_t block) { return std::min((block + 1) * kBlock, size); };

  const Scratch<int64_t> starts(blocks + 1);
  starts[0] = 0;
  split_work(blocks, 0.05 * kBlock, [&](int64_t first, int64_t last) {
    for (int64_t block = first; block < last; ++block) {
      uint16_t count = 0;
      for (int64_t i = block * kBlock, end = end_of(block); i < end; ++i) count += flags[i] != 0;
      starts[block + 1] = count;
    }
  });
  std::partial_sum(starts.data(), starts.data() + blocks + 1, starts.data());

  Tensor positions = allocate({starts[blocks]}, position_dtype(size));
  const auto list_into = [&](auto* out) {
    split_work(blocks, 0.3 * kBlock, [&](int64_t first, int64_t last) {
      list_true(flags, first * kBlock, end_of(last - 1), out + starts[first], out + starts[last]);
    });
  };
  if (positions.dtype() == DType::Int32) {
    list_into(elements<int32_t>(positions));
  } else {
    list_into(elements<int64_t>(positions));
  }
  return positions;
}

}  // namespace tapegrad
