#include <tapegrad/views.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {
namespace {

Tensors split_at(In x, Argument sections, int64_t axis) {
  const Integers integers = read(sections, As<Integers>());
  const Tensor* given = tensor_in(sections.value);
  const bool is_count =
      given != nullptr ? given->ndim() == 0 : PySequence_Check(sections.value.ptr()) == 0;
  return is_count && integers.size() == 1 ? split(x, integers[0], axis) : split(x, integers, axis);
}

}  // namespace

void bind_views(const Binder& bind) {
  bind.op("reshape(x, shape)", "One size may be -1. A view if the strides allow, else a copy.",
          reshape);
  bind.op("flatten(x, first=0, last=-1)", "Merges the axes from first to last, both included.",
          flatten);
  bind.op("squeeze(x, axes=None)", "A view without axes of size one; by default, all of them.",
          squeeze);
  bind.op("unsqueeze(x, axes: Integers)", "A view with new axes at these places of the result.",
          unsqueeze);
  bind.op("transpose(x, permutation=None)",
          "A view whose axis i is x's axis permutation[i]; by default the axes are reversed.",
          [](In x, const std::optional<Shape>& permutation) {
            return permutation ? transpose(x, *permutation) : transpose(x);
          });
  bind.op("swapaxes(x, a, b)", "A view with two axes exchanged.", swapaxes);
  bind.op("moveaxis(x, source: Integers, destination: Integers)",
          "A view with one axis, or each of a list, moved. The others keep their order.", moveaxis);
  bind.op("broadcast_to(x, shape)", "A view that repeats x, and so refuses writes.", broadcast_to);
  bind.op("flip(x, axes=None)", "A view that reverses the elements along these axes.", flip);
  bind.op("diagonal(x, offset=0, axis1=0, axis2=1)",
          "A view of the elements at [i, i + offset] of two axes, as a new last axis.", diagonal);
  bind.op("split(x, sections: Integers, axis=0)",
          "Cuts an axis into so many equal views, or before each of a list of positions.",
          split_at);
  bind.op("split_sizes(x, sizes, axis=0)", "Cuts an axis into views of these sizes.", split_sizes);
  bind.op("chunk(x, chunks, axis=0)",
          "Cuts an axis into at most so many views, of one size but for the last.", chunk);
  bind.op("unfold(x, axis, size, step)", "A view of sliding windows, each along a new last axis.",
          unfold);
  bind.op("unbind(x, axis=0)", "A view of each slice along an axis, without that axis.", unbind);
}

}  // namespace tapegrad::python
