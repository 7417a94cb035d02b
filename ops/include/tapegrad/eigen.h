#pragma once

#include <tapegrad/creation.h>

#include <Eigen/Core>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

// Views between tensors and Eigen's matrices, which copy nothing. Programs that include this header
// link Eigen3::Eigen themselves. Autograd cannot see writes made through Eigen: see
// `declare_write`.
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
  explicit EigenView(const Tensor& x)
      : detail::EigenMap<T>(detail::eigen_map<T>(x)), owner_(x.detach()) {}
  EigenView(const EigenView&) = default;

  /// Like any map, it assigns elements.
  EigenView& operator=(const EigenView& other) {
    detail::EigenMap<T>::operator=(other);
    return *this;
  }
  using detail::EigenMap<T>::operator=;

 private:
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

}  // namespace tapegrad
