#include "ops/src/indexing/kernels/gather_scatter.h"

#include <cassert>

#include "ops/src/indexing/kernels/indexed_loop.h"
#include "tensor/src/core/dtypes.h"

namespace tapegrad::kernels {
namespace {

template <class Step>
IndexedKernel moving_kernel(DType dtype, const Offsets& offsets) {
  return visit_element_size(dtype, [&]<class T>() { return indexed_kernel<T, Step>(offsets); });
}

}  // namespace

Tensor gather(const Tensor& x, const Offsets& offsets) {
  Tensor out = allocate(offsets.layout.shape, x.dtype());
  IndexedKernel kernel = moving_kernel<LoadElement>(x.dtype(), offsets);
  const bool is_large = out.numel() * element_size(x.dtype()) >= kStreamedBytes;
  kernel.contiguous_rows = is_large ? row_kernels().stream_rows : row_kernels().copy_rows;
  kernel.written = kDense;
  run_indexed(x, offsets, out, Order::Any, kernel);
  return out;
}

Tensor try_gather(const Tensor& x, const Offsets& offsets, const IndexRange& range) {
  Tensor out = allocate(offsets.layout.shape, x.dtype());
  IndexCheck check{range};
  IndexedKernel kernel = visit_element_size(
      x.dtype(), []<class T>() { return IndexedKernel{pair_tile<T, int32_t, LoadElement>}; });
  kernel.check = &check;
  run_indexed(x, offsets, out, Order::Any, kernel);
  return check.has_failed ? Tensor() : out;
}

void scatter(const Tensor& x, const Offsets& offsets, const Tensor& values) {
  assert(values.dtype() == x.dtype() && !x.is_read_only());
  IndexedKernel kernel = moving_kernel<StoreElement>(x.dtype(), offsets);
  kernel.contiguous_rows = row_kernels().copy_rows;
  run_indexed(x, offsets, values, Order::RowMajor, kernel);
}

}  // namespace tapegrad::kernels
