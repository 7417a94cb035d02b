#pragma once

#include <tapegrad/detail/integer.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <vector>

namespace tapegrad {

/// The most axes a tensor can have.
inline constexpr int64_t kMaxRank = 32;

/// One integer for each axis. Up to five are stored inline, without allocating.
class Shape {
 public:
  using value_type = int64_t;
  using iterator = int64_t*;
  using const_iterator = const int64_t*;

  Shape() noexcept = default;
  Shape(std::initializer_list<detail::Integer> sizes) : Shape() {
    for (const detail::Integer size : sizes) push_back(size.value);
  }
  Shape(const std::vector<int64_t>& sizes) : Shape(sizes.begin(), sizes.end()) {}
  template <class Iterator, class = decltype(*std::declval<Iterator>())>
  Shape(Iterator first, Iterator last) : Shape() {
    for (; first != last; ++first) push_back(*first);
  }

  Shape(const Shape& other) : size_(other.size_), items_(other.items_) {
    if (spilled()) copy_spilled();
  }
  Shape(Shape&& other) noexcept : size_(other.size_), items_(other.items_) { other.size_ = 0; }
  Shape& operator=(const Shape& other) { return *this = Shape(other); }
  Shape& operator=(Shape&& other) noexcept {
    if (this == &other) return *this;
    if (spilled()) free_spilled();
    size_ = other.size_;
    items_ = other.items_;
    other.size_ = 0;
    return *this;
  }
  ~Shape() {
    if (spilled()) free_spilled();
  }

  size_t size() const noexcept { return static_cast<size_t>(size_); }
  int64_t ndim() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }

  /// The product of the sizes. Throws ShapeError if one is negative or the product overflows.
  int64_t numel() const;

  /// A negative axis counts from the end.
  int64_t operator[](int64_t axis) const { return begin()[checked(axis)]; }
  int64_t& operator[](int64_t axis) { return begin()[checked(axis)]; }

  const int64_t* begin() const noexcept { return spilled() ? items_.heap : items_.local; }
  int64_t* begin() noexcept { return spilled() ? items_.heap : items_.local; }
  const int64_t* end() const noexcept { return begin() + size_; }
  int64_t* end() noexcept { return begin() + size_; }

  void push_back(int64_t size) {
    if (size_ >= kInline) return push_spilled(size);
    items_.local[size_++] = size;
  }

  operator std::vector<int64_t>() const { return {begin(), end()}; }

  friend bool operator==(const Shape& a, const Shape& b) noexcept {
    if (a.size_ != b.size_) return false;
    for (int64_t axis = 0; axis < a.size_; ++axis) {
      if (a.begin()[axis] != b.begin()[axis]) return false;
    }
    return true;
  }

 private:
  static constexpr int64_t kInline = 5;

  bool spilled() const noexcept { return size_ > kInline; }
  int64_t checked(int64_t axis) const { return axis >= 0 && axis < size_ ? axis : wrapped(axis); }
  int64_t wrapped(int64_t axis) const;
  void push_spilled(int64_t size);
  void copy_spilled();
  void free_spilled() noexcept;

  int64_t size_ = 0;
  union Items {
    int64_t local[kInline];
    int64_t* heap;
  } items_{};
};

/// The distance between neighbours along each axis, in elements. May be negative or zero.
using Strides = Shape;

/// Prints `[2, 3]`.
std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// One axis or a list of them. `{}` is the empty list, which names none.
class Axes {
 public:
  template <detail::IntegerType T>
  Axes(T axis) : list_{axis} {}
  Axes(std::initializer_list<detail::Integer> axes) : list_(axes) {}
  Axes(const std::vector<int64_t>& axes) : list_(axes) {}
  Axes(const Shape& axes) : list_(axes) {}

  /// Every axis, whatever the rank.
  static Axes all() {
    Axes axes = Shape();
    axes.all_ = true;
    return axes;
  }

  bool is_all() const noexcept { return all_; }
  const Shape& list() const noexcept { return list_; }

 private:
  Shape list_;
  bool all_ = false;
};

}  // namespace tapegrad
