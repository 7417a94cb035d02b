#include "tests/support/plain_indexing.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace test {
namespace {

/// Picks, for each position of `shape`, the position of x that `source` gives.
template <class Source>
Picks pick_each(const Shape& x, const Shape& shape, const Source& source) {
  Picks picks{shape, {}};
  for (const Position& position : positions(shape)) {
    picks.places.push_back(offset_in(x, source(position)));
  }
  return picks;
}

Shape part(const Shape& shape, int64_t first, int64_t last) {
  return {shape.begin() + first, shape.begin() + last};
}

Shape joined(Shape first, const Shape& second, const Shape& third = {}) {
  for (const int64_t size : second) first.push_back(size);
  for (const int64_t size : third) first.push_back(size);
  return first;
}

int64_t checked(const Value& index, int64_t size) {
  const auto value = static_cast<int64_t>(index.real());
  if (value < -size || value >= size) throw std::out_of_range("bad index");
  return from_end(value, size);
}

void check_all(const Array& index, int64_t size) {
  for (const Value& value : index.values) checked(value, size);
}

/// For each place of x, which picks reach it.
std::vector<std::vector<size_t>> arrivals_at(const Array& x, const Picks& picks) {
  std::vector<std::vector<size_t>> arrivals(x.values.size());
  for (size_t pick = 0; pick < picks.places.size(); ++pick) {
    arrivals[picks.places[pick]].push_back(pick);
  }
  return arrivals;
}

/// The values that arrive, then x's own if it takes part.
std::vector<Value> participants(const Value& own, const std::vector<size_t>& arriving,
                                const Array& values, Combine combine) {
  std::vector<Value> all;
  all.reserve(arriving.size() + 1);
  for (const size_t pick : arriving) all.push_back(values.values.at(pick));
  if (combine.include_self && combine.reduce != tg::Reduce::Assign) all.push_back(own);
  return all;
}

Value combined(const std::vector<Value>& all, tg::Reduce reduce) {
  Value result = all[0];
  for (size_t i = 1; i < all.size(); ++i) {
    const double next = all[i].real();
    const bool wins = reduce == tg::Reduce::Amin ? next < result.real() : next > result.real();
    if (reduce == tg::Reduce::Add || reduce == tg::Reduce::Mean) {
      result += all[i];
    } else if (reduce == tg::Reduce::Mul) {
      result *= all[i];
    } else if (reduce == tg::Reduce::Assign || wins || std::isnan(next)) {
      result = all[i];
    }
  }
  return reduce == tg::Reduce::Mean ? result / static_cast<double>(all.size()) : result;
}

/// The derivative of `combined` with respect to one participant.
double share_of(size_t which, std::vector<Value> all, tg::Reduce reduce) {
  switch (reduce) {
    case tg::Reduce::Assign: return which + 1 == all.size() ? 1 : 0;
    case tg::Reduce::Add: return 1;
    case tg::Reduce::Mean: return 1 / static_cast<double>(all.size());
    case tg::Reduce::Mul: all[which] = 1; return combined(all, reduce).real();
    default: break;
  }
  const auto ties = [extreme = combined(all, reduce).real()](const Value& value) {
    return value.real() == extreme || std::isnan(value.real());
  };
  return ties(all[which]) ? 1 / static_cast<double>(std::count_if(all.begin(), all.end(), ties))
                          : 0;
}

}  // namespace

Picks pick_slices(const Shape& x, const Array& index, int64_t axis) {
  axis = from_end(axis, x.ndim());
  check_all(index, x[axis]);
  const int64_t after = axis + index.ndim();
  const Shape shape = joined(part(x, 0, axis), index.shape, part(x, axis + 1, x.ndim()));
  return pick_each(x, shape, [&](const Position& at) {
    const int64_t slice = checked(index.at(part(at, axis, after)), x[axis]);
    return joined(part(at, 0, axis), {slice}, part(at, after, at.ndim()));
  });
}

Picks pick_rows(const Shape& x, Array index, int64_t axis) {
  if (index.ndim() == 2) index.shape = {index.shape[0]};
  return pick_slices(x, index, axis);
}

Picks pick_tuples(const Shape& x, const Array& index) {
  const int64_t depth = index.shape[-1];
  const int64_t lead = index.ndim() - 1;
  for (int64_t i = 0; i < index.numel(); ++i) checked(index.values[i], x[i % depth]);
  const Shape shape = joined(part(index.shape, 0, lead), part(x, depth, x.ndim()));
  return pick_each(x, shape, [&](const Position& at) {
    Position source;
    for (int64_t k = 0; k < depth; ++k) {
      source.push_back(checked(index.at(joined(part(at, 0, lead), {k})), x[k]));
    }
    return joined(source, part(at, lead, at.ndim()));
  });
}

Picks pick_along_axis(const Shape& x, const Array& index, int64_t axis, bool broadcast) {
  const Shape sizes = x.empty() ? Shape{1} : x;
  check_all(index, sizes[axis]);
  if (index.ndim() == 0) return {{}, {checked(index.values[0], sizes[0])}};
  Shape others = sizes;
  others[axis] = 1;
  const Shape shape = broadcast ? broadcast_shape(others, index.shape) : index.shape;
  return pick_each(sizes, shape, [&](const Position& at) {
    Position source = at;
    for (int64_t k = 0; k < sizes.ndim(); ++k) source[k] = sizes[k] == 1 ? 0 : at[k];
    source[axis] = checked(index.broadcast_at(at), sizes[axis]);
    return source;
  });
}

Picks pick_flat(const Shape& x, const Array& index, tg::TakeMode mode) {
  const int64_t count = x.numel();
  return pick_each({count}, index.shape, [&](const Position& at) {
    const int64_t value = index.integer(at);
    if (mode == tg::TakeMode::Raise || count == 0) return Position{checked(index.at(at), count)};
    if (mode == tg::TakeMode::Wrap) return Position{(value % count + count) % count};
    return Position{std::clamp<int64_t>(value, 0, count - 1)};
  });
}

Picks pick_masked(const Shape& x, const Array& mask) {
  const Picks all = pick_broadcast(x, broadcast_shape(x, mask.shape));
  const Array flags = read(mask, pick_broadcast(mask.shape, all.shape));
  Picks picks;
  for (size_t i = 0; i < all.places.size(); ++i) {
    if (flags.values[i] != 0.0) picks.places.push_back(all.places[i]);
  }
  picks.shape = {picks.places.size()};
  return picks;
}

Picks pick_permuted(const Shape& x, const Shape& order) {
  Shape shape;
  for (const int64_t axis : order) shape.push_back(x[axis]);
  return pick_each(x, shape, [&](const Position& at) {
    Position source = at;
    for (int64_t axis = 0; axis < order.ndim(); ++axis) source[order[axis]] = at[axis];
    return source;
  });
}

Picks pick_broadcast(const Shape& x, const Shape& shape) {
  return pick_each(x, shape, [&](const Position& at) {
    Position source = x;
    for (int64_t axis = -x.ndim(); axis < 0; ++axis) {
      source[axis] = x[axis] == 1 ? 0 : at[axis];
    }
    return source;
  });
}

Picks pick_corner(const Shape& x, const Shape& shape) {
  return pick_each(x, shape, [](const Position& at) { return at; });
}

Picks pick_diagonal(const Shape& x, int64_t offset, int64_t axis1, int64_t axis2) {
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  Shape others;
  Shape shape;
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (axis == from_end(axis1, x.ndim()) || axis == from_end(axis2, x.ndim())) continue;
    others.push_back(axis);
    shape.push_back(x[axis]);
  }
  shape.push_back(std::max<int64_t>(std::min(x[axis1] - row, x[axis2] - column), 0));
  return pick_each(x, shape, [&](const Position& at) {
    Position source = x;
    for (int64_t k = 0; k < others.ndim(); ++k) source[others[k]] = at[k];
    source[axis1] = row + at[-1];
    source[axis2] = column + at[-1];
    return source;
  });
}

Array read(const Array& x, const Picks& picks) {
  Array out(picks.shape, x.dtype);
  for (size_t i = 0; i < out.values.size(); ++i) out.values[i] = x.values.at(picks.places.at(i));
  return out;
}

Array read_grad(const Shape& x, const Picks& picks, const Array& out_grad) {
  return written(Array(x, out_grad.dtype), picks, out_grad, {tg::Reduce::Add});
}

Array written(Array x, const Picks& picks, const Array& values, Combine combine) {
  const auto arrivals = arrivals_at(x, picks);
  for (size_t place = 0; place < arrivals.size(); ++place) {
    if (arrivals[place].empty()) continue;
    Value& element = x.values[place];
    element = combined(participants(element, arrivals[place], values, combine), combine.reduce);
    if (!is_fractional(x.dtype)) element = std::floor(element.real());
  }
  return x;
}

PlainGrads written_grad(const Array& x, const Picks& picks, const Array& values, Combine combine,
                        const Array& out_grad) {
  PlainGrads grads{out_grad, Array(values.shape, values.dtype)};
  const auto arrivals = arrivals_at(x, picks);
  for (size_t place = 0; place < arrivals.size(); ++place) {
    const std::vector<size_t>& arriving = arrivals[place];
    if (arriving.empty()) continue;
    const std::vector<Value> all = participants(x.values[place], arriving, values, combine);
    grads.x.values[place] = 0;
    for (size_t i = 0; i < all.size(); ++i) {
      Value& gradient =
          i < arriving.size() ? grads.values.values[arriving[i]] : grads.x.values[place];
      gradient = out_grad.values[place] * share_of(i, all, combine.reduce);
    }
  }
  return grads;
}

}  // namespace test
