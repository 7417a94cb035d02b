#pragma once

#include <tapegrad/call_site.h>
#include <tapegrad/detail/integer.h>
#include <tapegrad/detail/misuse.h>
#include <tapegrad/scalar.h>
#include <tapegrad/tensor.h>

#include <initializer_list>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace tapegrad {

/// Python's `start:stop:step`. Pass `{}` for an open end.
struct Slice {
  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step = 1;

  Slice() = default;
  Slice(std::optional<int64_t> first, std::optional<int64_t> last, int64_t stride = 1)
      : start(first), stop(last), step(stride) {}
};

namespace detail {

/// `{0, 2}` in a subscript, which reads like a list of positions.
struct BracedIntegers {
  template <IntegerType Start, IntegerType Stop, IntegerType Step = int>
  BracedIntegers(Start start, Stop stop, Step step = 1) : slice(start, stop, step) {}

  Slice slice;
};

}  // namespace detail

/// Inserts an axis of size one.
inline constexpr struct NewAxisType {
} NewAxis;

/// Stands for as many whole axes as the other items leave.
inline constexpr struct EllipsisType {
} Ellipsis;

/// One item of a subscript.
class Index {
 public:
  enum class Kind : uint8_t { Integer, Bool, Slice, NewAxis, Ellipsis, Tensor };

  template <detail::IntegerType T>
  Index(T position) : kind_(Kind::Integer), integer_(detail::Integer(position).value) {}
  template <class T, std::enable_if_t<std::is_same_v<T, bool>, int> = 0>
  Index(T flag) : kind_(Kind::Bool), integer_(flag ? 1 : 0) {}
  // A template, so that bare integers in braces prefer the constructor that warns.
  template <class = void>
  Index(const Slice& slice) : kind_(Kind::Slice), slice_(slice) {}
  Index(NewAxisType /*tag*/) : kind_(Kind::NewAxis) {}
  Index(EllipsisType /*tag*/) : kind_(Kind::Ellipsis) {}
  Index(Tensor array) : kind_(Kind::Tensor), tensor_(std::move(array)) {}
  TAPEGRAD_MISLEADS("these braces make a slice: write Slice(a, b), or tensor({a, b}) for a list")
  Index(const detail::BracedIntegers& braces) : Index(braces.slice) {}

  Kind kind() const noexcept { return kind_; }
  /// The value of an Integer, or 0 or 1 for a Bool.
  int64_t integer() const noexcept { return integer_; }
  const Slice& slice() const noexcept { return slice_; }
  const Tensor& tensor() const noexcept { return tensor_; }

 private:
  Kind kind_;
  int64_t integer_ = 0;
  Slice slice_;
  Tensor tensor_;
};

/// What `Tensor::at` returns: assign to it, or use it as the tensor that the subscript reads.
class Subscripted {
 public:
  Subscripted(const Subscripted&) = default;
  ~Subscripted() = default;

  operator Tensor() const;

  // Not viable for a temporary, so `a.at(…) = b.at(…)` takes the overload that copies values.
  Subscripted& operator=(const Subscripted&) & = delete;

  // NOLINTNEXTLINE(misc-unconventional-assign-operator): it writes elements, not this object.
  void operator=(const InPlaceOperand& value) const&;
  void operator+=(const InPlaceOperand& value) const;
  void operator-=(const InPlaceOperand& value) const;
  void operator*=(const InPlaceOperand& value) const;
  void operator/=(const InPlaceOperand& value) const;

 private:
  friend class Tensor;
  Subscripted(Tensor x, std::vector<Index> indices)
      : x_(std::move(x)), indices_(std::move(indices)) {}

  Tensor x_;
  std::vector<Index> indices_;
};

/// A parameter that takes a tensor or a number. It refers to its tensor, so do not store one.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(const Subscripted& place) : tensor_(&read_), read_(place) {}
  template <class T, std::enable_if_t<std::is_convertible_v<T, Scalar>, int> = 0>
  Operand(T number) : number_(number) {}
  Operand(const Operand&) = delete;
  Operand& operator=(const Operand&) = delete;
  ~Operand() = default;

  bool is_tensor() const noexcept { return tensor_ != nullptr; }
  /// Undefined for a number.
  const Tensor& tensor() const noexcept { return is_tensor() ? *tensor_ : read_; }
  /// Zero for a tensor.
  const Scalar& number() const noexcept { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  Tensor read_;
  Scalar number_;
};

/// The right side of `=`, `+=` and the like. Operators take no default arguments, so this type
/// captures the call site.
class InPlaceOperand : public Operand {
 public:
  template <class T, std::enable_if_t<std::is_convertible_v<const T&, Operand>, int> = 0>
  InPlaceOperand(const T& value, CallSite site = CallSite::here()) : Operand(value), site_(site) {}

  CallSite site() const noexcept { return site_; }

 private:
  CallSite site_;
};

/// `x[{…}]`.
Tensor getitem(const Tensor& x, std::initializer_list<Index> indices);
Tensor getitem(const Tensor& x, const std::vector<Index>& indices);

/// `x.at({…}) = value`. The value broadcasts and is cast to x's dtype; the last duplicate wins.
void setitem(const Tensor& x, std::initializer_list<Index> indices, const Operand& value,
             CallSite site = CallSite::here());
void setitem(const Tensor& x, const std::vector<Index>& indices, const Operand& value,
             CallSite site = CallSite::here());

}  // namespace tapegrad
