#include "grad_ops/src/derivatives/per_sample/sample_axes.h"

#include <algorithm>
#include <utility>

#include "autograd/src/views/view_node.h"
#include "autograd/src/views/write.h"
#include "ops/src/indexing/nodes.h"

namespace tapegrad {
namespace {

/// Whether each position in the list of offsets has the same sample as the offset there.
bool keeps_samples(const Offsets& offsets, const SampleAxis& listed, const SampleAxis& addressed) {
  bool keeps = true;
  int64_t position = 0;
  offsets.for_each_run([&](int64_t offset, int64_t count, int64_t step) {
    while (keeps && count > 0) {
      // So many have one sample on each side.
      int64_t run = std::min(count, listed.stride - position % listed.stride);
      const int64_t within = offset % addressed.stride;
      if (step > 0) run = std::min(run, (addressed.stride - 1 - within) / step + 1);
      if (step < 0) run = std::min(run, within / -step + 1);
      keeps = listed.sample_at(position) == addressed.sample_at(offset);
      position += run;
      offset += run * step;
      count -= run;
    }
  });
  return keeps;
}

/// The first that `fits` among the usual places for the samples in a tensor of this shape.
std::optional<SampleAxis> find_sample_axis(const Shape& shape, const SampleAxis& known,
                                           FunctionRef<bool(const SampleAxis&)> fits) {
  Shape strides = {known.stride};
  int64_t inner = shape.numel();
  for (const int64_t size : shape) {
    inner /= size;
    if (size % known.samples != 0) continue;
    strides.push_back(inner * size / known.samples);
    strides.push_back(inner);
  }
  for (const int64_t* stride = strides.begin(); stride != strides.end(); ++stride) {
    const SampleAxis axis{known.samples, *stride};
    const bool is_new = std::find(std::as_const(strides).begin(), stride, *stride) == stride;
    if (is_new && shape.numel() % (*stride * known.samples) == 0 && fits(axis)) return axis;
  }
  return std::nullopt;
}

Offsets offsets_of(const Region& region) {
  return offsets_in(region.layout, region.selection.get());
}

}  // namespace

std::optional<Offsets> offsets_taken_by(Node& node) {
  if (node.kind == Node::Kind::View) return offsets_of(static_cast<ViewNode&>(node).in_base());
  if (node.kind != Node::Kind::Read) return std::nullopt;
  return offsets_of(
      {contiguous_layout(node.edges()[0]->shape()), static_cast<ReadNode&>(node).selection});
}

std::optional<SampleAxis> sample_axis_of_input(Node& node, int64_t input, const SampleAxis& axis) {
  const Shape shape = node.edges()[input]->shape();
  if (const std::optional<Offsets> taken = offsets_taken_by(node)) {
    return find_sample_axis(shape, axis, [&](const SampleAxis& in_input) {
      return keeps_samples(*taken, axis, in_input);
    });
  }
  if (node.kind == Node::Kind::Write) {
    if (input == WriteNode::kBefore) return axis;
    const Offsets written = offsets_of(static_cast<WriteNode&>(node).region);
    if (written.layout.shape.numel() != shape.numel()) return std::nullopt;
    return find_sample_axis(shape, axis, [&](const SampleAxis& in_values) {
      return keeps_samples(written, in_values, axis);
    });
  }
  const Coupling coupling = node.coupling(input, shape);
  const auto place = axis.place_in(coupling.result);
  if (!place || coupling.input[place->axis] == 1) return std::nullopt;
  return SampleAxis{axis.samples, place->stride * contiguous_strides(coupling.input)[place->axis]};
}

}  // namespace tapegrad
