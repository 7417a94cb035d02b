// Internal interface, open to all higher layers.
#pragma once

#include <cstdint>

#include "tensor/src/loops/function_ref.h"

namespace tapegrad {

// Note [Same bits at any thread count]
// `split_work` may cut its range anywhere, so a body must compute each item the same way whatever
// range it arrives in. A reduction makes blocks of a size that depends on the shape alone, passes
// those as the items, and combines their results in order. A body sees raw pointers only: workers
// do not have the caller's ThreadState.

/// Below this much work, waking another thread costs more than it saves.
inline constexpr double kSerialNanoseconds = 10'000;

using RangeBody = FunctionRef<void(int64_t begin, int64_t end)>;

void split_among_threads(int64_t count, double total_nanoseconds, RangeBody body);

/// Runs `body` over [0, count), on several threads if the rough cost of an item makes that pay.
template <class Body>
void split_work(int64_t count, double nanoseconds_each, const Body& body) {
  const double total = static_cast<double>(count) * nanoseconds_each;
  if (count > 1 && total >= kSerialNanoseconds) {
    split_among_threads(count, total, body);
  } else if (count > 0) {
    body(int64_t{0}, count);
  }
}

/// How many threads `split_work` would use here; 1 when nested in another body.
int available_threads();

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }

}  // namespace tapegrad
