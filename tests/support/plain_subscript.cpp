#include <algorithm>
#include <stdexcept>

#include "tests/support/plain_indexing.h"

namespace test {
namespace {

using Kind = tg::Index::Kind;

/// An axis of the result that a slice, an ellipsis or a new axis makes.
struct Run {
  /// Of x; -1 for a new axis.
  int64_t axis;
  std::vector<int64_t> coordinates;
};

struct IndexArray {
  /// Of x; -1 for a bool.
  int64_t axis;
  Array coordinates;
};

void require(bool condition) {
  if (!condition) throw std::out_of_range("bad subscript");
}

bool is_mask(const tg::Index& item) {
  return item.kind() == Kind::Tensor && item.tensor().dtype() == DType::Bool;
}

int64_t axes_used_by(const tg::Index& item) {
  if (is_mask(item)) return item.tensor().ndim();
  const Kind kind = item.kind();
  return kind == Kind::Integer || kind == Kind::Slice || kind == Kind::Tensor ? 1 : 0;
}

std::vector<int64_t> coordinates_of(const tg::Slice& slice, int64_t size) {
  require(slice.step != 0);
  const bool forwards = slice.step > 0;
  const int64_t low = forwards ? 0 : -1;
  const int64_t high = forwards ? size : size - 1;
  const auto bound = [&](const std::optional<int64_t>& given, int64_t open) {
    return given ? std::clamp(from_end(*given, size), low, high) : open;
  };
  const int64_t stop = bound(slice.stop, forwards ? high : low);
  const int64_t step = std::clamp(slice.step, -size - 1, size + 1);
  std::vector<int64_t> coordinates;
  for (int64_t i = bound(slice.start, forwards ? low : high); forwards ? i < stop : i > stop;
       i += step) {
    coordinates.push_back(i);
  }
  return coordinates;
}

/// A mask is one index array for each of its axes.
void add_mask(const Array& mask, const Shape& x, int64_t axis, std::vector<IndexArray>& arrays) {
  std::vector<Position> found;
  for (const Position& position : positions(mask.shape)) {
    if (mask.real(position) != 0) found.push_back(position);
  }
  const Array zeros({found.size()}, DType::Int64);
  if (mask.ndim() == 0) arrays.push_back({-1, zeros});
  for (int64_t k = 0; k < mask.ndim(); ++k) {
    require(mask.shape[k] == x[axis + k]);
    arrays.push_back({axis + k, zeros});
    for (size_t i = 0; i < found.size(); ++i) {
      arrays.back().coordinates.values[i] = static_cast<double>(found[i][k]);
    }
  }
}

struct Parsed {
  std::vector<Run> runs;
  std::vector<IndexArray> arrays;
  /// How many runs come before the arrays' axes in the result.
  int64_t runs_before = 0;
};

/// Integers become 0-d arrays, which changes nothing when there is no other array.
Parsed parse(const Shape& x, std::vector<tg::Index> items) {
  const auto is_ellipsis = [](const tg::Index& item) { return item.kind() == Kind::Ellipsis; };
  if (std::none_of(items.begin(), items.end(), is_ellipsis)) items.emplace_back(tg::Ellipsis);
  int64_t spare = x.ndim();
  for (const tg::Index& item : items) spare -= axes_used_by(item);
  require(spare >= 0 && std::count_if(items.begin(), items.end(), is_ellipsis) == 1);

  Parsed parsed;
  int64_t axis = 0;
  int groups = 0;
  bool in_group = false;
  for (const tg::Index& item : items) {
    const size_t arrays_before = parsed.arrays.size();
    if (item.kind() == Kind::Slice) {
      parsed.runs.push_back({axis, coordinates_of(item.slice(), x[axis])});
    } else if (item.kind() == Kind::NewAxis) {
      parsed.runs.push_back({-1, {0}});
    } else if (is_ellipsis(item)) {
      for (; spare > 0; --spare, ++axis) parsed.runs.push_back({axis, coordinates_of({}, x[axis])});
    } else if (item.kind() == Kind::Bool) {
      parsed.arrays.push_back({-1, Array({item.integer()}, DType::Int64)});
    } else if (is_mask(item)) {
      add_mask(Array(item.tensor()), x, axis, parsed.arrays);
    } else if (item.kind() == Kind::Tensor) {
      require(tg::is_integer(item.tensor().dtype()));
      parsed.arrays.push_back({axis, Array(item.tensor())});
    } else {
      require(item.integer() >= -x[axis] && item.integer() < x[axis]);
      parsed.arrays.push_back({axis, Array({}, DType::Int64)});
      parsed.arrays.back().coordinates.values[0] = static_cast<double>(item.integer());
    }
    axis += axes_used_by(item);
    const bool is_array = parsed.arrays.size() > arrays_before;
    if (is_array && !in_group) {
      // Arrays that stand apart send their axes to the front.
      parsed.runs_before = ++groups == 1 ? static_cast<int64_t>(parsed.runs.size()) : 0;
    }
    in_group = is_array;
  }
  return parsed;
}

Shape common_shape(const std::vector<IndexArray>& arrays, const Shape& x) {
  Shape common;
  try {
    for (const IndexArray& array : arrays)
      common = broadcast_shape(common, array.coordinates.shape);
  } catch (const std::invalid_argument&) {
    require(false);
  }
  for (const IndexArray& array : arrays) {
    if (array.axis < 0 || common.numel() == 0) continue;
    const auto size = static_cast<double>(x[array.axis]);
    for (const Value& value : array.coordinates.values) {
      require(value.real() >= -size && value.real() < size);
    }
  }
  return common;
}

}  // namespace

Picks pick_subscript(const Shape& x, const std::vector<tg::Index>& items) {
  const Parsed parsed = parse(x, items);
  const Shape common = common_shape(parsed.arrays, x);
  std::vector<int64_t> shape;
  shape.reserve(parsed.runs.size());
  for (const Run& run : parsed.runs) shape.push_back(static_cast<int64_t>(run.coordinates.size()));
  shape.insert(shape.begin() + parsed.runs_before, common.begin(), common.end());

  Picks picks{shape, {}};
  for (const Position& at : positions(picks.shape)) {
    Position source = x;
    const int64_t* first = at.begin() + parsed.runs_before;
    for (const IndexArray& array : parsed.arrays) {
      const Value& value = array.coordinates.broadcast_at(Position(first, first + common.ndim()));
      if (array.axis < 0) continue;
      source[array.axis] = from_end(static_cast<int64_t>(value.real()), x[array.axis]);
    }
    int64_t k = 0;
    for (const Run& run : parsed.runs) {
      const int64_t step = at[k < parsed.runs_before ? k : k + common.ndim()];
      if (run.axis >= 0) source[run.axis] = run.coordinates[step];
      ++k;
    }
    picks.places.push_back(offset_in(x, source));
  }
  return picks;
}

}  // namespace test
