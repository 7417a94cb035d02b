#include "autograd/src/views/region.h"

namespace tapegrad {

Region region_in_base(const Tensor& x, Ref<Selection> selection) {
  const TensorImpl& view = impl(x);
  if (!view.base.defined() || view.numel == 0) {
    return {contiguous_layout(view.layout.shape), std::move(selection)};
  }
  if (view.route.empty()) {
    Region region{view.layout, std::move(selection)};
    region.layout.offset -= layout_of(view.base).offset;
    return region;
  }
  if (view.route.size() == 1) return {view.route[0], std::move(selection)};

  Tensor positions = offsets_in(view.route.back(), selection.get()).to_tensor();
  auto* position = elements<int64_t>(positions);
  for (auto stage = view.route.rbegin() + 1; stage != view.route.rend(); ++stage) {
    for (int64_t i = 0; i < positions.numel(); ++i) position[i] = offset_at(*stage, position[i]);
  }
  const Shape flat = {view.base.numel()};
  return {contiguous_layout(flat), Selection::of_slices(flat, 0, 1, std::move(positions))};
}

}  // namespace tapegrad
