#pragma once

#include <tapegrad/check_gradient.h>
#include <tapegrad/creation.h>
#include <tapegrad/views.h>

#include <Eigen/Core>
#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

// Views between tensors and Eigen's matrices, which copy nothing, and gradient checks of functions
// on those matrices. Programs that include this header link Eigen3::Eigen themselves. Autograd
// cannot see writes made through Eigen: see `declare_write`.
namespace tapegrad {
namespace detail {

template <class T>
using EigenMatrix =
    Eigen::Matrix<std::remove_const_t<T>, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class T>
using EigenMap =
    Eigen::Map<std::conditional_t<std::is_const_v<T>, const EigenMatrix<T>, EigenMatrix<T>>,
               Eigen::Unaligned, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

template <class T>
EigenMap<T> eigen_map(const Tensor& x) {
  if (x.ndim() != 1 && x.ndim() != 2) {
    throw ShapeError("as_eigen: x has " + std::to_string(x.ndim()) +
                     " axes; it needs one or two, so index or reshape it first");
  }
  const bool is_column = x.ndim() == 1;
  return EigenMap<T>(x.data<T>(), x.size(0), is_column ? 1 : x.size(1),
                     {x.strides()[0], is_column ? 1 : x.strides()[1]});
}

template <class Dense>
Tensor borrow_from_eigen(Dense& dense, BlobOptions options) {
  if constexpr (Dense::IsVectorAtCompileTime) {
    options.strides = {dense.innerStride()};
    return from_blob(dense.data(), {dense.size()}, options);
  } else {
    options.strides = {dense.rowStride(), dense.colStride()};
    return from_blob(dense.data(), {dense.rows(), dense.cols()}, options);
  }
}

}  // namespace detail

/// An `Eigen::Map` with any strides, which keeps its tensor's memory alive.
template <class T>
class EigenView : public detail::EigenMap<T> {
 public:
  explicit EigenView(const Tensor& x) : EigenView(x.detach(), std::in_place) {}
  EigenView(const EigenView&) = default;

  /// Like any map, it assigns elements.
  EigenView& operator=(const EigenView& other) {
    detail::EigenMap<T>::operator=(other);
    return *this;
  }
  using detail::EigenMap<T>::operator=;

 private:
  EigenView(Tensor owner, std::in_place_t /*detached*/)
      : detail::EigenMap<T>(detail::eigen_map<T>(owner)), owner_(std::move(owner)) {}

  Tensor owner_;
};

/// x as a matrix, or as a column if it is 1-D. `T` is its element type; make it const to only read.
template <class T>
EigenView<T> as_eigen(const Tensor& x) {
  return EigenView<T>(x);
}

/// A tensor over a matrix, array, map or block, which is 1-D for a vector and read-only for a const
/// one. It takes over a temporary matrix or array; any other memory must outlive it.
template <class Dense>
requires((std::remove_reference_t<Dense>::Flags & Eigen::DirectAccessBit) != 0) Tensor
    from_eigen(Dense&& dense) {
  using Type = std::remove_cvref_t<Dense>;
  if constexpr (!std::is_reference_v<Dense> && std::is_same_v<Type, typename Type::PlainObject>) {
    const auto owned = std::make_shared<Type>(std::forward<Dense>(dense));
    return detail::borrow_from_eigen(*owned, {.deleter = [owned](void* /*data*/) {}});
  } else {
    return detail::borrow_from_eigen(dense, {});
  }
}

namespace detail {

/// Evaluates any of Eigen's expressions, sparse and diagonal ones too, or takes a number.
template <class Result>
Tensor evaluated_matrix(const Result& result) {
  if constexpr (std::is_arithmetic_v<Result>) {
    return from_vector(std::vector{static_cast<double>(result)}, Shape());
  } else {
    return from_eigen(Eigen::MatrixX<typename Result::Scalar>(result));
  }
}

/// The same, but 1-D for a vector.
template <class Result>
Tensor evaluated(const Result& result) {
  if constexpr (!std::is_arithmetic_v<Result>) {
    if (Result::RowsAtCompileTime == 1 || Result::ColsAtCompileTime == 1) {
      return flatten(evaluated_matrix(result));
    }
  }
  return evaluated_matrix(result);
}

/// Gives a Jacobian the axes of the output and of x. Eigen numbers a matrix's elements column by
/// column. A matrix of the wrong shape is left for `check_derivative` to refuse.
inline Tensor unfolded_by_columns(const Tensor& jacobian, const Shape& output, const Shape& x) {
  const bool is_line = std::min(output.numel(), x.numel()) == 1 && squeeze(jacobian).ndim() == 1 &&
                       jacobian.numel() == output.numel() * x.numel();
  if (!is_line && jacobian.shape() != Shape{output.numel(), x.numel()}) return jacobian;
  std::vector<int64_t> sizes = output;
  sizes.insert(sizes.end(), x.begin(), x.end());
  return transpose(reshape(transpose(jacobian), Shape(sizes.rbegin(), sizes.rend())));
}

template <class Result, class X, class Out>
typename std::remove_cvref_t<Out>::PlainObject plain_output_of(std::function<Result(X, Out)>);

/// Zeros for `function` to fill: of the type that it asks for, or a `Default` if it is generic.
template <class Default, class Function>
auto zeros_to_fill(Function& function, Eigen::Index rows, Eigen::Index columns) {
  const auto sized = [&]<class Out>(std::type_identity<Out>) {
    const auto size = [&](int fixed, int other, Eigen::Index wanted) -> Eigen::Index {
      if (fixed != Eigen::Dynamic) return fixed;
      return other == 1 ? rows * columns : wanted;
    };
    Out out;
    out.resize(size(Out::RowsAtCompileTime, Out::ColsAtCompileTime, rows),
               size(Out::ColsAtCompileTime, Out::RowsAtCompileTime, columns));
    out.setZero();
    return out;
  };
  if constexpr (requires { plain_output_of(std::function(function)); }) {
    return sized(std::type_identity<decltype(plain_output_of(std::function(function)))>());
  } else {
    return sized(std::type_identity<Default>());
  }
}

template <bool IsGradient, class Value, class Derivative, class Derived>
GradcheckReport check_on_eigen(Value& value, Derivative& derivative,
                               const Eigen::DenseBase<Derived>& x, GradcheckOptions options) {
  using Plain = typename Derived::PlainObject;
  using Number = typename Derived::Scalar;
  static_assert(std::is_same_v<Number, double> || std::is_same_v<Number, float>,
                "x needs double or float elements: write x.cast<double>()");
  if (std::is_same_v<Number, float>) options.dtype = DType::Float32;
  const auto point_at = [&](const Tensor& at) {
    const std::vector<Number> numbers = at.to_vector<Number>();
    return Plain(Eigen::Map<const EigenMatrix<Number>>(numbers.data(), x.rows(), x.cols()));
  };
  // A result is evaluated in the statement of its call, since it may refer to a converted argument.
  const auto value_at = [&](const Tensor& at) {
    Plain point = point_at(at);
    return evaluated(value(point));
  };
  const auto derivative_at = [&](const Tensor& at, const Shape& output) {
    Plain point = point_at(at);
    if constexpr (std::is_invocable_v<Derivative&, Plain&>) {
      return unfolded_by_columns(evaluated_matrix(derivative(point)), output, at.shape());
    } else {
      auto out = zeros_to_fill<std::conditional_t<IsGradient, Plain, Eigen::MatrixX<Number>>>(
          derivative, IsGradient ? x.rows() : output.numel(), IsGradient ? x.cols() : x.size());
      static_cast<void>(derivative(point, out));
      return unfolded_by_columns(evaluated_matrix(out), output, at.shape());
    }
  };
  return check_derivative(IsGradient ? kCheckGradient : kCheckJacobian, value_at, derivative_at,
                          evaluated(x.derived()), options);
}

}  // namespace detail

/// `check_gradient` at a vector, matrix or array x, which is checked in Float32 if it holds floats.
/// Both functions take x's plain type or an `Eigen::Ref` to it. `gradient` returns anything of x's
/// shape, or fills a second parameter, which starts as zeros.
template <class Value, class Gradient, class Derived>
[[nodiscard]] GradcheckReport check_gradient(Value&& value, Gradient&& gradient,
                                             const Eigen::DenseBase<Derived>& x,
                                             const GradcheckOptions& options = {}) {
  return detail::check_on_eigen<true>(value, gradient, x, options);
}

/// The same for a dense or sparse Jacobian, with a row for each output and a column for each
/// element of x. A matrix's elements count column by column, as in `reshaped()`.
template <class Function, class Jacobian, class Derived>
[[nodiscard]] GradcheckReport check_jacobian(Function&& function, Jacobian&& jacobian,
                                             const Eigen::DenseBase<Derived>& x,
                                             const GradcheckOptions& options = {}) {
  return detail::check_on_eigen<false>(function, jacobian, x, options);
}

}  // namespace tapegrad
