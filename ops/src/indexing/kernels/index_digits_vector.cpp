#include "ops/src/indexing/kernels/index_digits.h"
#include "tensor/src/loops/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/indexing/kernels/index_digits_vector.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tapegrad::kernels::HWY_NAMESPACE {
namespace {

/// Branch-free and unsigned, so that it vectorises and a wild index overflows harmlessly.
template <class Integer>
bool append_digits(int32_t* __restrict positions, const std::byte* index_bytes, int64_t count,
                   const IndexRange& range) {
  const Integer* __restrict index = reinterpret_cast<const Integer*>(index_bytes);
  const auto extent = static_cast<uint32_t>(range.extent);
  const auto wrap = static_cast<uint32_t>(range.wrap);
  uint64_t beyond_32_bits = 0;
  uint32_t faults = 0;
  const auto digit = [&](Integer given) {
    if constexpr (sizeof(Integer) == 8) beyond_32_bits |= static_cast<uint64_t>(given) + (1U << 31);
    auto value = static_cast<uint32_t>(given);
    value += -(value >> 31) & wrap;
    // The sign bit is set if the value is negative or at least the extent.
    faults |= value | (extent - 1 - value);
    return value;
  };
  if (range.is_first) {
    for (int64_t i = 0; i < count; ++i) positions[i] = static_cast<int32_t>(digit(index[i]));
  } else {
    for (int64_t i = 0; i < count; ++i) {
      const uint32_t higher = static_cast<uint32_t>(positions[i]) * extent;
      positions[i] = static_cast<int32_t>(higher + digit(index[i]));
    }
  }
  return faults >> 31 == 0 && beyond_32_bits >> 32 == 0;
}

AppendDigits choose_append_digits(DType index) {
  return index == DType::Int64 ? append_digits<int64_t> : append_digits<int32_t>;
}

}  // namespace
}  // namespace tapegrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tapegrad::kernels {

HWY_EXPORT(choose_append_digits);

AppendDigits append_digits_for(DType index) {
  return TAPEGRAD_DISPATCH(choose_append_digits)(index);
}

}  // namespace tapegrad::kernels
#endif
