#include <tapegrad/check_gradient.h>
#include <tapegrad/custom_op.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <memory>
#include <string_view>

#include "grad_ops/src/gradcheck/check.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// A user's function and its derivative, with their results checked and copied.
class PlainFunctions {
 public:
  PlainFunctions(const char* name, const detail::PlainValue& value,
                 const detail::PlainDerivative& derivative)
      : name_(name), value_(value), derivative_(derivative) {}

  Tensor real_copy(const char* what, const Tensor& x, DType dtype) const {
    if (is_complex(x.dtype())) {
      throw DTypeError(join(name_, ": ", what, " is ", x.dtype(), "; it needs real numbers, so ",
                            "keep the real and imaginary parts apart"));
    }
    return kernels::copy_of(x, dtype);
  }

  Tensor value_at(const Tensor& x) const {
    const EnableGradGuard may_use_autograd;
    Tensor value = real_copy("the value", value_(kernels::copy_of(x)), x.dtype());
    if (!is_gradient()) return value;
    if (value.numel() != 1) {
      throw ShapeError(join(name_, ": the value has shape ", value.shape(), "; it needs to be one ",
                            "number, so sum it or use check_jacobian"));
    }
    return reshape(value, Shape());
  }

  /// Float64, with the elements of a row-major Jacobian.
  Tensor derivative_at(const Tensor& x, const Shape& output) const {
    const CallbackScope callback;
    const EnableGradGuard may_use_autograd;
    Tensor slopes = real_copy(what(), derivative_(kernels::copy_of(x), output), DType::Float64);
    const Shape needed = output + x.shape();
    const Shape matrix{output.numel(), x.numel()};
    const auto fits = [&](const Shape& shape) {
      return long_axes(shape) == long_axes(needed) || long_axes(shape) == long_axes(matrix);
    };
    if (fits(slopes.shape()) || slopes.shape() == Shape{needed.numel()}) return slopes;
    throw ShapeError(join(name_, ": ", what(), " has shape ", slopes.shape(), "; it needs ", needed,
                          ", so ", fits(transpose(slopes).shape()) ? "transpose it to " : "",
                          is_gradient() ? "give a number for each element of x"
                                        : "give a row for each output and a column for each "
                                          "element of x"));
  }

 private:
  /// Axes of size one do not change the order of the elements, so a row will do for a column.
  static Shape long_axes(const Shape& shape) {
    Shape sizes;
    for (const int64_t size : shape) {
      if (size != 1) sizes.push_back(size);
    }
    return sizes;
  }

  bool is_gradient() const { return std::string_view(name_) == detail::kCheckGradient; }
  const char* what() const { return is_gradient() ? "the gradient" : "the Jacobian"; }

  const char* name_;
  const detail::PlainValue& value_;
  const detail::PlainDerivative& derivative_;
};

/// Leaves out the rows of weight zero, so that a NaN is blamed on its own row.
Tensor weighted_sum_of_rows(const Tensor& jacobian, const Tensor& weights, const Shape& shape) {
  Tensor total = kernels::filled(shape, 0, DType::Float64);
  auto* sums = elements<double>(total);
  const int64_t columns = total.numel();
  const double* row = elements<double>(jacobian);
  for (const double weight : weights.to_vector<double>()) {
    for (int64_t i = 0; weight != 0 && i < columns; ++i) sums[i] += weight * row[i];
    row += columns;
  }
  return total;
}

}  // namespace

Tensor detail::matrix_of_rows(const char* name, const std::vector<std::vector<double>>& rows) {
  const size_t columns = rows.empty() ? 0 : rows[0].size();
  std::vector<double> numbers;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].size() != columns) {
      throw ShapeError(join(name, ": row ", i, " has ", rows[i].size(), " numbers and row 0 has ",
                            columns, "; give all rows the same length"));
    }
    numbers.insert(numbers.end(), rows[i].begin(), rows[i].end());
  }
  return from_vector(numbers, Shape{rows.size(), columns});
}

GradcheckReport detail::check_derivative(const char* name, const PlainValue& value,
                                         const PlainDerivative& derivative, const Tensor& x,
                                         const GradcheckOptions& options) {
  const PlainFunctions plain(name, value, derivative);
  const Tensor point = plain.real_copy("x", x, DType::Float64);
  // Each call has a place for its Jacobian, which the first backward fills. Those at x share one.
  const auto jacobian_at_x = std::make_shared<Tensor>();
  const auto forward = [&](CustomContext& context, const std::vector<Tensor>& in) {
    const bool is_at_x = array_equal(in[0], point.to(in[0].dtype()));
    context.state() = is_at_x ? jacobian_at_x : std::make_shared<Tensor>();
    context.save_for_backward(in);
    return std::vector{plain.value_at(in[0])};
  };
  const auto backward = [&](CustomContext& context, const std::vector<Tensor>& weights) {
    const Tensor& at = context.saved_tensors()[0];
    Tensor& jacobian = *std::any_cast<const std::shared_ptr<Tensor>&>(context.state());
    if (!jacobian.defined()) jacobian = plain.derivative_at(at, weights[0].shape());
    return std::vector{weighted_sum_of_rows(jacobian, weights[0], at.shape()).to(at.dtype())};
  };
  const CustomOp op(name, forward, backward, {.once_differentiable = true});
  const ScopedValue running(thread_state.op, intern(name));
  return run_gradcheck(op, {point}, options, Suspects::None);
}

}  // namespace tapegrad
