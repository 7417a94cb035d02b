#include "tests/fuzz/subscript_model.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace fuzz {
namespace {

namespace tg = tapegrad;
using Kind = tg::Index::Kind;
using Outcome = Selection::Outcome;

bool is_mask(const tg::Index& item) {
  return item.kind() == Kind::Tensor && item.tensor().dtype() == tg::DType::Bool;
}

int64_t axes_taken(const tg::Index& item) {
  if (is_mask(item)) return item.tensor().ndim();
  return item.kind() == Kind::Integer || item.kind() == Kind::Slice || item.kind() == Kind::Tensor;
}

Grid list_of(std::vector<int64_t> items) {
  return {{static_cast<int64_t>(items.size())}, std::move(items)};
}

Grid slice_offsets(const tg::Slice& slice, int64_t size, int64_t stride) {
  const bool forward = slice.step > 0;
  const auto place = [&](std::optional<int64_t> bound, int64_t open) {
    if (!bound) return open;
    return std::clamp<int64_t>(*bound < 0 ? *bound + size : *bound, forward ? 0 : -1,
                               forward ? size : size - 1);
  };
  const int64_t step = std::clamp(slice.step, -size - 1, size + 1);
  const int64_t stop = place(slice.stop, forward ? size : -1);
  std::vector<int64_t> offsets;
  for (int64_t at = place(slice.start, forward ? 0 : size - 1); forward ? at < stop : at > stop;
       at += step) {
    offsets.push_back(at * stride);
  }
  return list_of(offsets);
}

/// Turns indices into offsets, and says whether all were in range.
bool to_offsets(Grid& indices, int64_t size, int64_t stride) {
  bool in_range = true;
  for (int64_t& index : indices.items) {
    in_range = in_range && index >= -size && index < size;
    index = in_range ? (index < 0 ? index + size : index) * stride : 0;
  }
  return in_range;
}

Grid mask_offsets(const tg::Tensor& mask, int64_t stride) {
  const std::vector<bool> flags = mask.to_vector<bool>();
  std::vector<int64_t> offsets;
  for (size_t at = 0; at < flags.size(); ++at) {
    if (flags[at]) offsets.push_back(static_cast<int64_t>(at) * stride);
  }
  return list_of(offsets);
}

std::optional<Grid> broadcast_sum(const std::vector<Grid>& grids) {
  Sizes shape;
  for (const Grid& grid : grids) {
    while (shape.size() < grid.shape.size()) shape.insert(shape.begin(), 1);
    std::transform(grid.shape.rbegin(), grid.shape.rend(), shape.rbegin(), shape.rbegin(),
                   [](int64_t own, int64_t so_far) { return so_far == 1 ? own : so_far; });
  }
  Grid sum{shape, std::vector<int64_t>(count_of(shape))};
  for (const Grid& grid : grids) {
    const std::optional<Grid> wide = broadcast(grid, shape);
    if (!wide) return std::nullopt;
    for (size_t at = 0; at < sum.items.size(); ++at) sum.items[at] += wide->items[at];
  }
  return sum;
}

/// The items of `grid` at every sum of one offset from each part.
Grid pick(const Grid& grid, const std::vector<Grid>& parts) {
  Grid picked{{}, {0}};
  for (const Grid& part : parts) {
    picked.shape.insert(picked.shape.end(), part.shape.begin(), part.shape.end());
    std::vector<int64_t> sums;
    for (const int64_t outer : picked.items) {
      for (const int64_t inner : part.items) sums.push_back(outer + inner);
    }
    picked.items = sums;
  }
  for (int64_t& item : picked.items) item = grid.items.at(item);
  return picked;
}

}  // namespace

int64_t count_of(const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::optional<Grid> broadcast(const Grid& grid, const Sizes& shape) {
  if (grid.shape.size() > shape.size()) return std::nullopt;
  Sizes own(shape.size() - grid.shape.size(), 1);
  own.insert(own.end(), grid.shape.begin(), grid.shape.end());
  std::vector<Grid> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (own[axis] != 1 && own[axis] != shape[axis]) return std::nullopt;
    const int64_t stride = own[axis] == 1 ? 0 : count_of({own.begin() + axis + 1, own.end()});
    axes.push_back(slice_offsets({}, shape[axis], stride));
  }
  return pick(grid, axes);
}

Selection select(const Grid& grid, const std::vector<tg::Index>& subscript) {
  auto spare_axes = static_cast<int64_t>(grid.shape.size());
  int ellipses = 0;
  bool copies = false;
  for (const tg::Index& item : subscript) {
    spare_axes -= axes_taken(item);
    ellipses += item.kind() == Kind::Ellipsis ? 1 : 0;
    copies = copies || item.kind() == Kind::Tensor || item.kind() == Kind::Bool;
  }
  if (spare_axes < 0 || ellipses > 1) return {};
  std::vector<tg::Index> items = subscript;
  if (ellipses == 0) items.emplace_back(tg::Ellipsis);

  std::vector<Grid> parts;
  std::vector<Grid> arrays;
  size_t arrays_place = 0;
  bool after_array = false;
  bool arrays_in_range = true;
  auto axis = grid.shape.begin();
  const auto stride = [&] { return count_of({axis, grid.shape.end()}); };
  const auto take_slice = [&](const tg::Slice& slice) {
    const int64_t size = *axis++;
    parts.push_back(slice_offsets(slice, size, stride()));
  };
  for (const tg::Index& item : items) {
    const size_t arrays_before = arrays.size();
    if (item.kind() == Kind::Slice) {
      if (item.slice().step == 0) return {};
      take_slice(item.slice());
    } else if (item.kind() == Kind::Ellipsis) {
      for (int64_t spare = 0; spare < spare_axes; ++spare) take_slice({});
    } else if (item.kind() == Kind::NewAxis) {
      parts.push_back(list_of({0}));
    } else if (item.kind() == Kind::Bool) {
      arrays.push_back(list_of(std::vector<int64_t>(item.integer())));
    } else if (is_mask(item)) {
      const tg::Tensor& mask = item.tensor();
      if (!std::equal(mask.shape().begin(), mask.shape().end(), axis)) {
        // NumPy lets a mask's empty axis stand for any size.
        return {mask.numel() == 0 ? Outcome::Unspecified : Outcome::Refused};
      }
      axis += mask.ndim();
      arrays.push_back(mask_offsets(mask, stride()));
    } else {
      const bool plain = item.kind() == Kind::Integer;
      arrays.push_back(plain ? Grid{{}, {item.integer()}}
                             : Grid{item.tensor().shape(), item.tensor().to_vector<int64_t>()});
      const int64_t size = *axis++;
      const bool in_range = to_offsets(arrays.back(), size, stride());
      if (plain && !in_range) return {};
      arrays_in_range = arrays_in_range && in_range;
    }
    // The arrays' axes go where the arrays are, unless something stands between two of them.
    const bool is_array = arrays.size() > arrays_before;
    if (is_array && !after_array) arrays_place = arrays_before == 0 ? parts.size() : 0;
    after_array = is_array;
  }

  const std::optional<Grid> joined = broadcast_sum(arrays);
  if (!joined || (!arrays_in_range && !joined->items.empty())) return {};
  parts.insert(parts.begin() + arrays_place, *joined);
  return {copies ? Outcome::Copy : Outcome::View, pick(grid, parts)};
}

}  // namespace fuzz
