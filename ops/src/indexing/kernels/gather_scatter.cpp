#include "ops/src/indexing/kernels/gather_scatter.h"

#include <cassert>

#include "ops/src/indexing/kernels/indexed_loop.h"
#include "tensor/src/core/dtypes.h"

namespace tapegrad::kernels {
namespace {

template <class Step>
auto moving_tile_kernel(DType dtype) {
  return visit_element_size(dtype, []<class T>() { return &pair_tile<T, Step>; });
}

Tensor gather_with(const Tensor& x, const Offsets& offsets, IndexCheck* check) {
  Tensor out = allocate(offsets.layout.shape, x.dtype());
  const bool is_large = out.numel() * element_size(x.dtype()) >= kStreamedBytes;
  run_indexed(x, offsets, out, Order::Any,
              {moving_tile_kernel<LoadElement>(x.dtype()),
               is_large ? row_kernels().stream_rows : row_kernels().copy_rows, kDense, check});
  return out;
}

}  // namespace

Tensor gather(const Tensor& x, const Offsets& offsets) { return gather_with(x, offsets, nullptr); }

Tensor try_gather(const Tensor& x, const Offsets& offsets, const IndexRange& range) {
  IndexCheck check{range};
  Tensor out = gather_with(x, offsets, &check);
  return check.has_failed ? Tensor() : out;
}

void scatter(const Tensor& x, const Offsets& offsets, const Tensor& values) {
  assert(values.dtype() == x.dtype() && !x.is_read_only());
  run_indexed(x, offsets, values, Order::RowMajor,
              {moving_tile_kernel<StoreElement>(x.dtype()), row_kernels().copy_rows});
}

}  // namespace tapegrad::kernels
