#include "tests/support/array.h"

#include <tapegrad/creation.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <stdexcept>

namespace test {

Array::Array(const Shape& sizes, DType type) : shape(sizes), dtype(type), values(sizes.numel()) {}

Array::Array(const Tensor& x) : shape(x.shape()), dtype(x.dtype()), values(x.to_vector<Value>()) {}

int64_t offset_in(const Shape& shape, const Position& position) {
  if (position.ndim() != shape.ndim()) throw std::out_of_range("a reference used the wrong rank");
  int64_t place = 0;
  for (int64_t axis = 0; axis < shape.ndim(); ++axis) {
    if (position[axis] < 0 || position[axis] >= shape[axis]) {
      throw std::out_of_range("a reference went outside its array");
    }
    place = place * shape[axis] + position[axis];
  }
  return place;
}

const Value& Array::broadcast_at(const Position& position) const {
  Position own = shape;
  for (int64_t axis = 0; axis < ndim(); ++axis) {
    own[axis] = shape[axis] == 1 ? 0 : position[position.ndim() - ndim() + axis];
  }
  return at(own);
}

Tensor Array::to_tensor() const {
  if (tg::is_complex(dtype)) return tg::from_vector(values, shape).to(dtype);
  std::vector<double> reals(values.size());
  for (size_t i = 0; i < values.size(); ++i) reals[i] = values[i].real();
  const Tensor wide = tg::from_vector(reals, shape);
  return tg::is_integer(dtype) ? wide.to(DType::Int64).to(dtype) : wide.to(dtype);
}

std::vector<Position> positions(const Shape& shape) {
  std::vector<Position> all(shape.numel());
  Position position = std::vector<int64_t>(shape.size());
  for (Position& next : all) {
    next = position;
    for (int64_t axis = shape.ndim() - 1; axis >= 0 && ++position[axis] == shape[axis]; --axis) {
      position[axis] = 0;
    }
  }
  return all;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (a.ndim() < b.ndim()) return broadcast_shape(b, a);
  Shape both = a;
  for (int64_t axis = -b.ndim(); axis < 0; ++axis) {
    if (a[axis] == 1) both[axis] = b[axis];
    if (b[axis] != 1 && b[axis] != both[axis]) throw std::invalid_argument("no common shape");
  }
  return both;
}

double Random::unit() {
  // SplitMix64.
  uint64_t bits = state_ += 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return static_cast<double>((bits ^ (bits >> 31U)) >> 11U) * 0x1p-53;
}

int64_t Random::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(unit() * static_cast<double>(high - low + 1));
}

Tensor laid_out(const Tensor& x, Layout layout) {
  if (layout == Layout::Contiguous) return x.clone();
  if (layout == Layout::Reversed) return tg::flip(tg::flip(x).clone());
  Shape padded = x.shape();
  std::reverse(padded.begin(), padded.end());
  padded.push_back(2);
  Tensor spaced = tg::transpose(tg::ones(padded, x.dtype())[{tg::Ellipsis, 1}]);
  spaced.at(tg::Ellipsis) = x;
  return spaced;
}

}  // namespace test
