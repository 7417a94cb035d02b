#include "grad_ops/src/indexing/kernels/take_and_clear.h"

#include <cstring>

#include "ops/src/indexing/kernels/indexed_loop.h"
#include "tensor/src/core/dtypes.h"

namespace tapegrad::kernels {
namespace {

struct MoveOut {
  template <class T>
  static void apply(T& indexed, T& dense) {
    dense = indexed;
    indexed = T{};
  }
};

void move_rows_out(const RowPairs& rows) {
  for (int64_t at = 0; at < rows.count; ++at) {
    std::memcpy(rows.to[at], rows.from[at], rows.row_bytes);
    std::memset(rows.from[at], 0, rows.row_bytes);
  }
}

}  // namespace

Tensor take_and_clear(const Tensor& x, const Offsets& offsets) {
  Tensor taken = allocate(offsets.layout.shape, x.dtype());
  const auto any_tile =
      visit_element_size(x.dtype(), []<class T>() { return &pair_tile<T, MoveOut>; });
  run_indexed(x, offsets, taken, Order::Reversed, {any_tile, move_rows_out, kDense});
  return taken;
}

}  // namespace tapegrad::kernels
