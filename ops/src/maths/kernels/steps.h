#pragma once

#include <array>
#include <span>

#include "ops/src/maths/kernels/blocks.h"
#include "ops/src/maths/kernels/element_loop.h"
#include "tensor/src/loops/copy_loops.h"

// The driver of Note [Element-wise kernels]. It runs a list of loops over one block of its arrays
// after another, so that what passes between the loops stays in the first-level cache.
namespace tapegrad::kernels {

struct Chain;

/// One loop over a block. It names its operands by slot. The slots are the arrays, then the single
/// values, then the temporaries.
struct Step {
  enum class Kind : uint8_t {
    Loop,
    Cast,
    /// Fills a block with a single value.
    Repeat,
    /// The run fails unless all these Bools are true.
    Check,
    /// Its loop sums a block, for the total whose number is `out`.
    Sum,
    /// Its chain names its own slots.
    Chain,
  };

  Kind kind;
  /// That of the result, or for a Sum of its terms.
  DType dtype;
  uint32_t out;
  std::array<uint32_t, kMaxInputs> in;
  ContiguousLoop loop = nullptr;
  CastLoop cast = nullptr;
  const Chain* chain = nullptr;
};

struct StepList {
  /// These run first, on single values. All but Repeat compute one element.
  std::span<const Step> setup;
  std::span<const Step> body;
  /// The bytes of an element of each temporary, or 0 for one that holds a single value.
  std::span<const uint8_t> temporaries;
  /// How many of the arrays are written. They come first.
  size_t outputs;
  /// The most elements in a block: see `block_capacity`.
  int64_t capacity;
  /// The rough cost of an element.
  double nanoseconds;
  /// Whether to fetch the next block of large arrays between the steps.
  bool prefetches = false;
};

inline constexpr size_t kMaxSlots = 512;
inline constexpr int64_t kWidestElement = 16;
inline constexpr float kCastNanoseconds = 0.1F;

/// For arrays and temporaries whose elements have this many bytes in all. Zero if that is too many.
int64_t block_capacity(int64_t bytes, double nanoseconds);

/// Returns false if a check failed, which leaves the outputs unspecified. An input may alias an
/// output exactly if the last step writes that. It allocates only if there are `totals`.
bool run_steps(const StepList& list, const Shape& shape,
               std::span<const detail::TensorHeader* const> arrays,
               std::span<const std::byte* const> singles, std::span<double> totals = {});

}  // namespace tapegrad::kernels
