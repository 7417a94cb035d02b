#include "ops/src/maths/kernels/half_table.h"

#include <limits>
#include <numeric>
#include <vector>

#include "ops/src/fuse/append_only.h"
#include "tensor/src/loops/copy_loops.h"

namespace tapegrad::kernels {
namespace {

constexpr float kLookUpNanoseconds = 0.3F;
constexpr int64_t kWorthATable = 1 << 14;

struct HalfTable {
  HalfTable(ContiguousLoop loop, DType half) : run(loop), dtype(half), results(1 << 16) {
    std::iota(results.begin(), results.end(), uint16_t{0});
    constexpr size_t kBlock = 1024;
    for (size_t first = 0; first < results.size(); first += kBlock) {
      alignas(float) std::byte wide[kBlock * sizeof(float)];
      const void* const input = wide;
      auto* const bits = reinterpret_cast<std::byte*>(&results[first]);
      half_casts(dtype).widen(wide, bits, kBlock);
      run(wide, &input, kBlock);
      half_casts(dtype).round(bits, wide, kBlock);
    }
  }

  ContiguousLoop run;
  DType dtype;
  std::vector<uint16_t> results;
};

/// Whether this thread rounds to nearest and keeps subnormal numbers. Only then do tables hold.
bool has_default_arithmetic() {
  const volatile float least = std::numeric_limits<float>::denorm_min();
  return least * 0.75F > 0 && least * 0.25F == 0;
}

const uint16_t* table_for(ContiguousLoop run, DType dtype) {
  static constinit AppendOnly<HalfTable> tables;
  const HalfTable* known =
      tables.find([&](const HalfTable& table) { return table.run == run && table.dtype == dtype; });
  return (known != nullptr ? *known : tables.add({run, dtype})).results.data();
}

}  // namespace

bool try_look_up(const ElementLoop& loop, const Tensor& out, Inputs inputs) {
  const Tensor* const x = inputs.size() == 1 ? inputs.begin()->tensor : nullptr;
  if (x == nullptr || !is_half(out.dtype()) || x->dtype() != out.dtype() ||
      loop.reads[0] != DType::Float32 || loop.writes != DType::Float32 ||
      loop.nanoseconds < kLookUpNanoseconds || out.numel() < kWorthATable ||
      !has_default_arithmetic()) {
    return false;
  }
  const uint16_t* const results = table_for(loop.run, out.dtype());
  tapegrad::for_each_tile({out, *x}, kLookUpNanoseconds, [results](const Tile& tile) {
    const int64_t to_step = tile.step[0], from_step = tile.step[1], columns = tile.columns;
    for (int64_t row = 0; row < tile.rows; ++row) {
      auto* const to = tile.row<uint16_t>(0, row);
      const auto* const from = tile.row<uint16_t>(1, row);
#pragma GCC unroll 8
      for (int64_t i = 0; i < columns; ++i) to[i * to_step] = results[from[i * from_step]];
    }
  });
  return true;
}

}  // namespace tapegrad::kernels
