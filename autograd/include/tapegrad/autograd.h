#pragma once

#include <tapegrad/modes.h>
#include <tapegrad/tensor.h>

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace tapegrad {

/// A parameter that takes one tensor or a list of them.
class TensorList {
 public:
  TensorList(const Tensor& tensor) : tensors_{tensor} {}
  TensorList(std::initializer_list<Tensor> tensors) : tensors_(tensors) {}
  TensorList(std::vector<Tensor> tensors) : tensors_(std::move(tensors)) {}

  const std::vector<Tensor>& tensors() const noexcept { return tensors_; }

 private:
  std::vector<Tensor> tensors_;
};

/// Returns a `Tensor` or a `std::vector<Tensor>`.
using TensorListFunction = std::function<TensorList(const std::vector<Tensor>&)>;

struct GradOptions {
  /// The gradient of the result with respect to each output. An output of one element needs none.
  std::vector<Tensor> grad_outputs = {};
  /// Keeps the saved tensors for another pass. Defaults to `create_graph`.
  std::optional<bool> retain_graph = std::nullopt;
  /// Records the backward pass, so that the gradients can be differentiated.
  bool create_graph = false;
  /// An input that the outputs do not depend on gets an undefined tensor instead of an error.
  bool allow_unused = false;
  /// A gradient of exactly zero stays zero, even through a slope that is infinite or NaN.
  bool strong_zero = false;
  /// Frees saved tensors as soon as their op's backward has run. A pass that throws cannot then
  /// be run again.
  bool free_early = false;
};

/// The gradient of the outputs with respect to each input. No stored gradient changes.
std::vector<Tensor> grad(const TensorList& outputs, const TensorList& inputs,
                         const GradOptions& options = {});

/// A gradient that is zero outside some rows of axis 0.
struct RowGrad {
  /// Int64 [count], without repeats.
  Tensor rows;
  /// [count, …]: the gradient of each of those rows.
  Tensor values;
};

/// A copy of x's stored gradient if that is still held as rows, as it is after lookups in a large
/// table until `grad()` is called. The cost is proportional to those rows, not to the table.
std::optional<RowGrad> row_grad(const Tensor& x);

/// Replaces x's stored gradient by a copy of these rows. Repeats are summed.
void set_row_grad(const Tensor& x, const RowGrad& gradient);

/// Tells autograd of a write to x's elements that it cannot see, such as one through `data()`.
/// Call it just before writing.
void declare_write(const Tensor& x, CallSite site = CallSite::here());

/// The tape behind `outputs` in Graphviz's DOT language, with op names, dtypes and shapes.
std::string to_graphviz(const TensorList& outputs);

}  // namespace tapegrad
