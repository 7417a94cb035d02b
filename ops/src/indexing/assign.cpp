#include "ops/src/indexing/assign.h"

#include <algorithm>

#include "autograd/src/upcalls.h"
#include "autograd/src/views/view.h"
#include "ops/src/fuse/loop_recorder.h"
#include "ops/src/indexing/kernels/gather_scatter.h"
#include "ops/src/indexing/kernels/half_sums.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/indexing/write_plan.h"
#include "ops/src/maths/function_table.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

template <class NodeType, class Kernel>
void write(const Tensor& x, const Ref<Selection>& selection, const Operand& values, CallSite site,
           const Kernel& kernel) {
  const bool recorded = check_write(x, {values});
  const Tensor source = fitted_values(values, selection ? selection->shape : x.shape(), x.dtype());
  const Tensor unshared = may_share_memory(source, x) ? kernels::copy_of(source) : source;
  const Offsets offsets = offsets_in(layout_of(x), selection.get());
  write_in_place(x, selection, recorded ? make_ref<NodeType>() : nullptr, source, site,
                 [&] { kernel(offsets, unshared); });
}

}  // namespace

void assign(const Tensor& x, const Ref<Selection>& selection, const Operand& values,
            CallSite site) {
  const OpScope scope("setitem", {x, values});
  write<AssignNode>(x, selection, values, site, [&](const Offsets& offsets, const Tensor& source) {
    if (offsets.positions.defined()) {
      kernels::scatter(x, offsets, source);
    } else {
      kernels::copy(x, source);
    }
  });
}

void add_to(const Tensor& x, const Ref<Selection>& selection, const Operand& values,
            CallSite site) {
  const OpScope scope("add_", {x, values});
  write<AddToNode>(x, selection, values, site, [&](const Offsets& offsets, const Tensor& source) {
    kernels::scatter_add(x, offsets, source);
  });
}

void upcalls::add_recorded(const Tensor& x, const Ref<Selection>& selection, const Tensor& values) {
  add_to(x, selection, values, {});
}

Tensor upcalls::read_raw(const Tensor& x, const Offsets& offsets) {
  return kernels::gather(x, offsets);
}

void upcalls::assign_raw(const Tensor& x, const Offsets& offsets, const Tensor& values) {
  kernels::scatter(x, offsets, values);
}

void upcalls::add_raw(const Tensor& x, const Offsets& offsets, const Tensor& values) {
  if (is_lowering()) return kernels::map(kernels::maths().add[x.dtype()], x, {x, values});
  kernels::scatter_add(x, offsets, values);
}

Tensor upcalls::try_sum_halves(std::span<const Tensor> terms) {
  if (is_lowering() || !std::ranges::all_of(terms, &Tensor::is_contiguous)) return {};
  return kernels::sum_halves(terms);
}

}  // namespace tapegrad
