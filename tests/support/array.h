#pragma once

#include <tapegrad/tensor.h>

#include <complex>
#include <cstdint>
#include <vector>

namespace tg = tapegrad;

namespace test {

using tg::DType;
using tg::Shape;
using tg::Tensor;

/// Holds an element of any dtype.
using Value = std::complex<double>;

/// One coordinate an axis.
using Position = Shape;

/// How many positions come before this one. Throws std::out_of_range if it is outside the shape.
int64_t offset_in(const Shape& shape, const Position& position);

/// What references compute on: plain values in row-major order, with no code of the library's.
struct Array {
  Shape shape;
  DType dtype;
  std::vector<Value> values;

  /// Zeros.
  Array(const Shape& sizes, DType type);
  /// A copy of x's elements.
  explicit Array(const Tensor& x);

  int64_t ndim() const { return shape.ndim(); }
  int64_t numel() const { return static_cast<int64_t>(values.size()); }

  /// The place in `values`.
  int64_t offset(const Position& position) const { return offset_in(shape, position); }
  Value& at(const Position& position) { return values[offset(position)]; }
  const Value& at(const Position& position) const { return values[offset(position)]; }
  double real(const Position& position) const { return at(position).real(); }
  int64_t integer(const Position& position) const { return static_cast<int64_t>(real(position)); }
  /// The element at a position of a larger shape that this array broadcasts to.
  const Value& broadcast_at(const Position& position) const;

  /// Rounds to `dtype`. Integers are truncated and wrap around; Bool is whether it is not zero.
  Tensor to_tensor() const;
};

/// Every position of `shape` in row-major order.
std::vector<Position> positions(const Shape& shape);

/// The shape that both broadcast to. Throws std::invalid_argument if there is none.
Shape broadcast_shape(const Shape& a, const Shape& b);

/// Floating or complex.
constexpr bool is_fractional(DType dtype) {
  return tg::is_floating(dtype) || tg::is_complex(dtype);
}
constexpr bool is_unsigned(DType dtype) { return dtype == DType::Bool || dtype == DType::UInt8; }

/// Counts a negative index or axis from the end.
constexpr int64_t from_end(int64_t index, int64_t size) { return index < 0 ? index + size : index; }

/// The same numbers for a seed with any standard library, which <random> does not promise.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  /// In [0, 1).
  double unit();
  /// In [low, high], both included.
  int64_t between(int64_t low, int64_t high);
  bool chance(double probability) { return unit() < probability; }

 private:
  uint64_t state_;
};

/// Ways to lay the same elements out in memory.
enum class Layout { Contiguous, Spaced, Reversed };
inline constexpr Layout kLayouts[] = {Layout::Contiguous, Layout::Spaced, Layout::Reversed};

/// A copy of x, recorded if x is tracked. Spaced is column-major with gaps; Reversed has negative
/// strides.
Tensor laid_out(const Tensor& x, Layout layout);

}  // namespace test
