#include "tests/properties/draws.h"

#include <algorithm>
#include <sstream>

namespace test {
namespace {

using Kind = tg::Index::Kind;

tg::Slice random_slice(Random& random, int64_t size) {
  const auto step = one_of<int64_t>(random, {1, 1, 1, 1, -1, -1, 2, -2, 3});
  const auto wild_bound = [&]() -> std::optional<int64_t> {
    if (random.chance(0.4)) return std::nullopt;
    if (random.chance(0.1)) return random.chance(0.5) ? INT64_MIN : INT64_MAX;
    return random.between(-size - 2, size + 2);
  };
  if (size == 0 || random.chance(0.25)) {
    const std::optional<int64_t> start = wild_bound();
    const std::optional<int64_t> stop = wild_bound();
    return {start, stop,
            random.chance(0.1) ? one_of<int64_t>(random, {INT64_MIN, INT64_MAX}) : step};
  }
  const int64_t low = random.between(0, (size - 1) / 2);
  const int64_t high = random.between(low, size - 1);
  return step > 0 ? tg::Slice(low, high + 1, step) : tg::Slice(high, low - size - 1, step);
}

/// Something that no axis of this size accepts.
tg::Index random_fault(Random& random, int64_t size) {
  switch (random.between(0, 4)) {
    case 0: return one_of<int64_t>(random, {size, -size - 1, INT64_MIN, INT64_MAX});
    case 1: return tg::Slice({}, {}, 0);
    case 2: return random_tensor(random, {1}, DType::Int64, size, size + 1);
    case 3: return random_tensor(random, {size + 1}, DType::Bool, 0, 1);
    default: return random_tensor(random, {1}, DType::Float32, 0, 0);
  }
}

/// Appends an item for the axes of x from `axis` on, and returns how many of them it uses.
int64_t add_item(Random& random, const Shape& x, int64_t axis, const Shape& common,
                 SubscriptOptions options, Subscript& items) {
  const int64_t size = x[axis];
  const double choice = random.unit();
  if (random.chance(options.fault_rate)) {
    items.push_back(random_fault(random, size));
  } else if (options.arrays && choice < 0.12) {
    const int64_t rank = random.between(1, x.ndim() - axis);
    const Shape covered(x.begin() + axis, x.begin() + axis + rank);
    items.emplace_back(random_tensor(random, covered, DType::Bool, 0, 1));
    return rank;
  } else if (options.arrays && choice < 0.45 && size > 0) {
    const DType dtype = one_of<DType>(random, {DType::Int64, DType::Int64, DType::Int32,
                                               DType::Int16, DType::Int8, DType::UInt8});
    const int64_t reach = std::min<int64_t>(size, 128);
    items.emplace_back(random_tensor(random, random_shrunk(random, common), dtype,
                                     dtype == DType::UInt8 ? 0 : -reach, reach - 1));
  } else if (size > 0 && random.chance(0.3)) {
    items.emplace_back(random.between(-size, size - 1));
  } else {
    items.emplace_back(random_slice(random, size));
  }
  return 1;
}

}  // namespace

Shape random_shape(Random& random, int64_t min_rank, int64_t max_rank) {
  Shape shape;
  for (int64_t rank = random.between(min_rank, max_rank); rank > 0; --rank) {
    shape.push_back(random.chance(0.04) ? 0 : random.between(1, 4));
  }
  return shape;
}

Shape random_shrunk(Random& random, const Shape& shape, bool same_rank) {
  const int64_t dropped = same_rank || random.chance(0.7) ? 0 : random.between(0, shape.ndim());
  Shape shrunk(shape.begin() + dropped, shape.end());
  for (int64_t& size : shrunk) size = random.chance(0.2) ? 1 : size;
  return shrunk;
}

Tensor random_tensor(Random& random, const Shape& shape, DType dtype, int64_t low, int64_t high) {
  Array array(shape, dtype);
  for (Value& value : array.values) value = static_cast<double>(random.between(low, high));
  return laid_out(array.to_tensor(), kLayouts[random.between(0, 2)]);
}

Tensor random_index(Random& random, const Shape& shape, int64_t size) {
  const DType dtype = random.chance(0.5) ? DType::Int32 : DType::Int64;
  return random_tensor(random, shape, dtype, -size, std::max<int64_t>(size - 1, 0));
}

Subscript random_subscript(Random& random, const Shape& x, SubscriptOptions options) {
  const Shape common = random_shape(random, 1, 2);
  Subscript items;
  bool has_ellipsis = false;
  for (int64_t axis = 0;;) {
    if (random.chance(0.08)) items.emplace_back(tg::NewAxis);
    if (options.arrays && random.chance(0.04)) items.emplace_back(random.chance(0.8));
    if (options.arrays && random.chance(0.02)) {
      items.emplace_back(random_tensor(random, {}, DType::Bool, 0, 1));
    }
    if (random.chance(has_ellipsis ? options.fault_rate : 0.12)) {
      items.emplace_back(tg::Ellipsis);
      axis = random.between(axis, x.ndim());
      has_ellipsis = true;
    }
    if (axis == x.ndim() || (!has_ellipsis && axis > 0 && random.chance(0.2))) break;
    axis += add_item(random, x, axis, common, options, items);
  }
  if (random.chance(options.fault_rate)) items.emplace_back(tg::Slice());
  return items;
}

bool is_basic(const Subscript& items) {
  return std::none_of(items.begin(), items.end(), [](const tg::Index& item) {
    return item.kind() == Kind::Bool || item.kind() == Kind::Tensor;
  });
}

std::string describe(const Subscript& items) {
  std::ostringstream text;
  const auto bound = [](const std::optional<int64_t>& given) {
    return given ? std::to_string(*given) + ":" : ":";
  };
  for (const tg::Index& item : items) {
    text << (&item == items.data() ? "" : ", ");
    const tg::Slice& slice = item.slice();
    switch (item.kind()) {
      case Kind::Integer: text << item.integer(); break;
      case Kind::Bool: text << (item.integer() != 0 ? "True" : "False"); break;
      case Kind::Slice: text << bound(slice.start) << bound(slice.stop) << slice.step; break;
      case Kind::NewAxis: text << "None"; break;
      case Kind::Ellipsis: text << "..."; break;
      case Kind::Tensor: text << item.tensor().dtype() << item.tensor().shape(); break;
    }
  }
  return "[" + text.str() + "]";
}

}  // namespace test
