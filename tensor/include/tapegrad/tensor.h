#pragma once

#include <tapegrad/call_site.h>
#include <tapegrad/detail/tensor_header.h>
#include <tapegrad/dtype.h>
#include <tapegrad/errors.h>
#include <tapegrad/scalar.h>
#include <tapegrad/shape.h>

#include <functional>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace tapegrad {

class HookHandle;
class Index;
class InPlaceOperand;
class Subscripted;
struct BackwardOptions;

/// A cheap shared handle to a strided array. `const` protects the handle, not the elements.
class Tensor {
 public:
  /// An undefined tensor: every use but `defined()` throws ValueError.
  Tensor() noexcept = default;
  Tensor(const Tensor& other) noexcept : header_(other.header_) {
    if (header_ != nullptr) header_->refs.add();
  }
  Tensor(Tensor&& other) noexcept : header_(std::exchange(other.header_, nullptr)) {}
  ~Tensor() {
    if (header_ != nullptr && header_->refs.drop()) detail::destroy(header_);
  }

  /// Rebinds the handle.
  Tensor& operator=(const Tensor& other) & noexcept { return *this = Tensor(other); }
  Tensor& operator=(Tensor&& other) & noexcept {
    Tensor taken(std::move(other));
    std::swap(header_, taken.header_);
    return *this;
  }

  bool defined() const noexcept { return header_ != nullptr; }
  const Shape& shape() const { return header().layout.shape; }
  int64_t size(int64_t axis) const { return shape()[axis]; }
  int64_t ndim() const { return shape().ndim(); }
  int64_t numel() const { return header().numel; }
  DType dtype() const { return header().dtype; }
  const Strides& strides() const { return header().layout.strides; }
  /// Whether the elements lie side by side in row-major order.
  bool is_contiguous() const { return header().contiguous; }
  /// Whether the memory was borrowed as read-only, so that writes are refused.
  bool is_read_only() const;
  /// The version counter: it counts the writes to the storage, which views and `detach()`es share.
  int64_t version() const;

  /// The only element, converted to `T`.
  template <class T>
  T item() const {
    T value{};
    read_item(&value, dtype_of<T>);
    return value;
  }

  /// The elements in row-major order, converted to `T`.
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(readable_count());
    read_all(values.data(), dtype_of<T>);
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// The first element; `strides()` leads to the others. `T` must match the dtype, or be `void`.
  /// Autograd cannot see writes through the pointer: see `declare_write`.
  template <class T>
  T* data() const {
    if constexpr (!std::is_void_v<T>) {
      if (dtype() != dtype_of<T>) fail_element_type(dtype_of<T>);
    }
    if constexpr (!std::is_const_v<T>) check_not_read_only();
    return reinterpret_cast<T*>(header().data);
  }

  /// A converted copy, or this tensor if the dtype is the same.
  [[nodiscard("not in place: write x = x.to(dtype)")]] Tensor to(DType dtype) const;
  /// A contiguous copy. Gradients flow through it.
  [[nodiscard("not in place: write x = x.clone()")]] Tensor clone() const;
  /// This tensor if it is contiguous, else `clone()`.
  [[nodiscard("not in place: write x = x.contiguous()")]] Tensor contiguous() const;
  /// The same elements and version, without history.
  [[nodiscard("not in place: write x = x.detach()")]] Tensor detach() const;

  /// Whether ops on this tensor are recorded.
  [[nodiscard("this only asks: write x.requires_grad_()")]] bool requires_grad() const;
  /// Makes this tensor a leaf that accumulates gradients, or stops that.
  Tensor requires_grad_(bool on = true) const;
  /// Whether no recorded op made this tensor.
  bool is_leaf() const;
  /// The stored gradient itself, made dense. Undefined before any, and after `zero_grad()`.
  Tensor grad() const;
  /// Whether `grad()` is defined, without making it dense.
  bool has_grad() const;
  /// Stores `gradient` itself, which must have this shape and dtype, or be undefined.
  void set_grad(const Tensor& gradient) const;
  /// Drops the stored gradient.
  void zero_grad() const;
  /// Makes `backward` store this tensor's gradient although it is not a leaf.
  void retain_grad() const;

  /// Calls `hook(gradient)` in each backward pass. A defined tensor that it returns replaces the
  /// gradient; it may also return nothing.
  template <class Hook>
  HookHandle register_hook(Hook hook, CallSite site = CallSite::here()) const;

  /// Adds the gradient of this one-element tensor to every leaf that it depends on.
  void backward() const;
  void backward(const BackwardOptions& options) const;
  /// The same for a tensor of any shape, given the gradient of the result with respect to it.
  void backward(const Tensor& gradient) const;
  void backward(const Tensor& gradient, const BackwardOptions& options) const;

  /// Reads by NumPy's rules: a view for integers and slices, a copy with arrays or masks.
  Tensor operator[](const Index& index) const;
  Tensor operator[](std::initializer_list<Index> indices) const;
  Tensor operator[](const std::vector<Index>& indices) const;

  /// A subscript to assign to: `x.at({Slice(), 0}) = 1`.
  Subscripted at(const Index& index) const;
  Subscripted at(std::initializer_list<Index> indices) const;
  Subscripted at(const std::vector<Index>& indices) const;

  const Tensor& operator+=(const InPlaceOperand& value) const&;
  const Tensor& operator-=(const InPlaceOperand& value) const&;
  const Tensor& operator*=(const InPlaceOperand& value) const&;
  const Tensor& operator/=(const InPlaceOperand& value) const&;

  // `x[i]` is a temporary, and may be a copy. The compiler's error quotes the line, advice and all.
  void operator=(const InPlaceOperand&) const&& = delete;   // Write x.at(i) = v, not x[i] = v.
  void operator+=(const InPlaceOperand&) const&& = delete;  // Write x.at(i) += v, not x[i] += v.
  void operator-=(const InPlaceOperand&) const&& = delete;  // Write x.at(i) -= v, not x[i] -= v.
  void operator*=(const InPlaceOperand&) const&& = delete;  // Write x.at(i) *= v, not x[i] *= v.
  void operator/=(const InPlaceOperand&) const&& = delete;  // Write x.at(i) /= v, not x[i] /= v.

 private:
  friend struct detail::TensorAccess;

  const detail::TensorHeader& header() const {
    if (header_ == nullptr) detail::fail_undefined();
    return *header_;
  }
  size_t readable_count() const;
  void read_item(void* value, DType as) const;
  void read_all(void* values, DType as) const;
  void check_not_read_only() const;
  [[noreturn]] void fail_element_type(DType asked) const;
  HookHandle add_hook(std::function<Tensor(const Tensor&)> hook, CallSite site) const;

  detail::TensorHeader* header_ = nullptr;
};

struct BackwardOptions {
  /// Keeps the saved tensors for another pass. Defaults to `create_graph`.
  std::optional<bool> retain_graph = std::nullopt;
  /// Records the backward pass, so that the gradients can be differentiated.
  bool create_graph = false;
  /// A gradient of exactly zero stays zero, even through a slope that is infinite or NaN.
  bool strong_zero = false;
  /// Frees saved tensors as soon as their op's backward has run, and stores each gradient as soon
  /// as it is whole. A pass that throws may then have stored some, and cannot be run again.
  bool free_early = false;
};

/// Removes a hook. Destroying the handle leaves the hook registered.
class HookHandle {
 public:
  HookHandle() = default;

  void remove() {
    if (remove_) std::exchange(remove_, nullptr)();
  }

 private:
  friend class Tensor;
  explicit HookHandle(std::function<void()> remove) : remove_(std::move(remove)) {}

  std::function<void()> remove_;
};

template <class Hook>
HookHandle Tensor::register_hook(Hook hook, CallSite site) const {
  if constexpr (std::is_void_v<std::invoke_result_t<Hook&, const Tensor&>>) {
    return add_hook(
        [hook = std::move(hook)](const Tensor& gradient) mutable {
          hook(gradient);
          return Tensor();
        },
        site);
  } else {
    return add_hook(std::move(hook), site);
  }
}

/// The elements laid out as NumPy prints them, with the middle of large tensors left out.
std::string to_string(const Tensor& x);
std::ostream& operator<<(std::ostream& out, const Tensor& x);

}  // namespace tapegrad

// The types that Tensor's own operators take.
#include <tapegrad/subscript.h>
