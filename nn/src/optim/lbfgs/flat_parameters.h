#pragma once

#include <tapegrad/tensor.h>

#include <vector>

namespace tapegrad::detail {

/// Parameters seen as one real vector, in which a complex element takes two places. The vector is
/// Float64 if any of them has double precision, and otherwise Float32.
///
/// A list of tensors has one for each parameter, of its shape and dtype, or else an undefined one.
class FlatParameters {
 public:
  explicit FlatParameters(std::vector<Tensor> parameters);

  const std::vector<Tensor>& tensors() const { return parameters_; }
  int64_t length() const { return length_; }
  DType dtype() const { return dtype_; }

  /// A new vector, with zeros for the undefined tensors.
  Tensor joined(const std::vector<Tensor>& list) const;

  /// Zeroes the places of the parameters whose tensor in `chosen` is undefined.
  void keep_only(const Tensor& vector, const std::vector<Tensor>& chosen) const;

  /// Rounds each element to the dtype of its parameter.
  void round(const Tensor& vector) const;

  /// Copies from the vector to the parameters whose tensor in `chosen` is defined: to all or none.
  void assign(const Tensor& vector, const std::vector<Tensor>& chosen, CallSite site) const;

  /// Throws ValueError if a parameter has been converted since this was made.
  void check_dtypes() const;

 private:
  struct Place {
    int64_t start;
    DType dtype;
  };

  /// Borrows one parameter's part of the vector, in its shape.
  Tensor part(const Tensor& vector, size_t i) const;

  std::vector<Tensor> parameters_;
  std::vector<Place> places_;
  int64_t length_ = 0;
  DType dtype_ = DType::Float32;
};

}  // namespace tapegrad::detail
