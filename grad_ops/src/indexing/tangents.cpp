// The forward rules of views, reads and writes: see Note [Forward sweeps].

#include "autograd/src/views/view.h"
#include "autograd/src/views/view_node.h"
#include "grad_ops/src/derivatives/sparse/pattern_step.h"
#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/nodes.h"
#include "ops/src/indexing/read.h"

namespace tapegrad {
namespace {

/// The same region of each of the contiguous `tangents`.
Region in_each_of(const Tensor& tangents, const Region& region) {
  const int64_t count = tangents.size(0);
  const Layout& one = region.layout;
  return {{with_axis_inserted(one.shape, 0, count),
           with_axis_inserted(one.strides, 0, tangents.numel() / count), one.offset},
          region.selection ? region.selection->batched(count) : nullptr};
}

/// `write(all the tangents, the region of them, the values)`, where the values may be undefined.
template <class Write>
void write_tangents(WriteNode& node, ForwardStep& step, const Write& write) {
  const Shape& written = node.region.shape();
  const Tensor values = step.has(WriteNode::kValues)
                            ? step.take_aligned(WriteNode::kValues, written.ndim())
                            : Tensor();
  Tensor tangents = step.take_owned(WriteNode::kBefore);
  if (written.numel() > 0) write(tangents, in_each_of(tangents, node.region), values);
  step.add(std::move(tangents));
}

bool writes_whole(const WriteNode& node) {
  return !node.region.selection && is_whole(node.region.layout, node.shape());
}

}  // namespace

void ViewNode::jvp(ForwardStep& step) {
  const Tensor& base = step.contiguous(kBase);
  const Region region = in_each_of(base, in_base_);
  Tensor viewed = view_region(base, region.layout);
  step.add(region.selection || step.awaits_write(kBase) ? read(viewed, region.selection)
                                                        : std::move(viewed));
}

void ViewNode::find_dependencies(PatternStep& step) { jvp(step); }

void ReadNode::jvp(ForwardStep& step) {
  step.add(read(step.tangents(0), selection->batched(step.count())));
}

void ReadNode::find_dependencies(PatternStep& step) {
  if (!chosen_along) return jvp(step);
  step.include(
      step.coupled(step.take(0), Coupling::along(*chosen_along, step.input_shape(0), shape())));
}

void AssignNode::jvp(ForwardStep& step) {
  if (writes_whole(*this)) {
    if (step.has(kValues)) step.add(step.take_aligned(kValues));
    return;
  }
  write_tangents(*this, step, [](const Tensor& all, const Region& part, const Tensor& values) {
    assign(view_region(all, part.layout), part.selection,
           values.defined() ? Operand(values) : Operand(0), {});
  });
}

void AssignNode::find_dependencies(PatternStep& step) { jvp(step); }

void AddToNode::jvp(ForwardStep& step) {
  if (writes_whole(*this) || !step.has(kValues)) {
    for (const int input : {kBefore, kValues}) {
      if (step.has(input)) step.add(step.take_aligned(input));
    }
    return;
  }
  write_tangents(*this, step, [](const Tensor& all, const Region& part, const Tensor& values) {
    add_to(view_region(all, part.layout), part.selection, values, {});
  });
}

void AddToNode::find_dependencies(PatternStep& step) {
  write_tangents(*this, step, [&](const Tensor& all, const Region& part, const Tensor& ids) {
    if (ids.defined()) step.unite_into(all, offsets_in(part.layout, part.selection.get()), ids);
  });
}

}  // namespace tapegrad
