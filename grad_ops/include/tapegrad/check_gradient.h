#pragma once

#include <tapegrad/creation.h>
#include <tapegrad/gradcheck.h>

#include <functional>
#include <initializer_list>
#include <span>
#include <type_traits>
#include <vector>

// `gradcheck` for code that uses no tapegrad. <tapegrad/eigen.h> has the same for Eigen's types.
//
//     auto area = [](auto x) { return x[0] * x[1]; };
//     auto slopes = [](auto x) { return std::vector{x[1], x[0]}; };
//     std::cout << check_gradient(area, slopes, {2.0, 3.0});
namespace tapegrad {
namespace detail {

/// The names that `check_derivative` takes. The first asks for a value that is one number.
inline constexpr const char* kCheckGradient = "check_gradient";
inline constexpr const char* kCheckJacobian = "check_jacobian";

using PlainValue = std::function<Tensor(const Tensor& x)>;
using PlainDerivative = std::function<Tensor(const Tensor& x, const Shape& output)>;

/// Both functions get a contiguous copy of x in the options' dtype. The derivative has the axes of
/// the value and then those of x, or is the same as a matrix, or flat.
GradcheckReport check_derivative(const char* name, const PlainValue& value,
                                 const PlainDerivative& derivative, const Tensor& x,
                                 const GradcheckOptions& options);

/// Throws ShapeError if the rows' lengths differ.
Tensor matrix_of_rows(const char* name, const std::vector<std::vector<double>>& rows);

/// Zero if the range does not know it.
template <class Range>
size_t known_size([[maybe_unused]] Range& range) {
  if constexpr (requires { range.size(); }) return static_cast<size_t>(range.size());
  return 0;
}

template <class Range>
std::vector<double> doubles_in(Range&& range) {
  std::vector<double> numbers;
  numbers.reserve(known_size(range));
  for (const auto number : range) numbers.push_back(static_cast<double>(number));
  return numbers;
}

template <class Range>
concept RangeOfNumbers = requires(Range& range) {
  static_cast<double>(*std::ranges::begin(range));
};

/// From a number, a range of numbers or a range of rows.
template <class Result>
Tensor copy_of_result(const char* name, Result&& result) {
  if constexpr (std::is_convertible_v<Result, double>) {
    return from_vector(std::vector{static_cast<double>(result)}, Shape());
  } else if constexpr (RangeOfNumbers<Result>) {
    return from_vector(doubles_in(result));
  } else {
    static_assert(
        requires { std::ranges::begin(result); },
        "return a number, or a range of numbers or of rows");
    std::vector<std::vector<double>> rows;
    rows.reserve(known_size(result));
    for (auto&& row : result) rows.push_back(doubles_in(row));
    return matrix_of_rows(name, rows);
  }
}

template <class Value, class Derivative>
GradcheckReport check_on_spans(const char* name, Value& value, Derivative& derivative,
                               std::span<const double> x, const GradcheckOptions& options) {
  using Point = std::span<const double>;
  const auto returned_by = [name](auto& function, const Tensor& at) {
    const std::vector<double> numbers = at.to_vector<double>();
    Point point = numbers;
    return copy_of_result(name, function(point));
  };
  const auto derivative_at = [&](const Tensor& at, [[maybe_unused]] const Shape& output) {
    if constexpr (std::is_invocable_v<Derivative&, Point&>) {
      return returned_by(derivative, at);
    } else {
      static_assert(std::is_invocable_v<Derivative&, Point&, std::span<double>&>,
                    "the derivative takes a std::span<const double>, and returns a range or fills "
                    "a second parameter std::span<double>");
      const std::vector<double> numbers = at.to_vector<double>();
      std::vector<double> slopes(static_cast<size_t>(output.numel()) * numbers.size());
      Point point = numbers;
      std::span<double> out = slopes;
      static_cast<void>(derivative(point, out));
      return from_vector(slopes);
    }
  };
  return check_derivative(
      name, [&](const Tensor& at) { return returned_by(value, at); }, derivative_at,
      from_vector(doubles_in(x)), options);
}

}  // namespace detail

/// Compares `gradient` with finite differences of `value` at x. Both take a
/// `std::span<const double>`. `value` returns a number. `gradient` returns a range of numbers, or
/// fills a second parameter `std::span<double>`, which starts as zeros.
template <class Value, class Gradient>
[[nodiscard]] GradcheckReport check_gradient(Value&& value, Gradient&& gradient,
                                             std::span<const double> x,
                                             const GradcheckOptions& options = {}) {
  return detail::check_on_spans(detail::kCheckGradient, value, gradient, x, options);
}

template <class Value, class Gradient>
[[nodiscard]] GradcheckReport check_gradient(Value&& value, Gradient&& gradient,
                                             std::initializer_list<double> x,
                                             const GradcheckOptions& options = {}) {
  return detail::check_on_spans(detail::kCheckGradient, value, gradient, x, options);
}

/// The same for a function that returns a range of numbers. The Jacobian has a row for each of
/// those. It is returned as a range of rows or flat, or is filled in; flat means row by row.
template <class Function, class Jacobian>
[[nodiscard]] GradcheckReport check_jacobian(Function&& function, Jacobian&& jacobian,
                                             std::span<const double> x,
                                             const GradcheckOptions& options = {}) {
  return detail::check_on_spans(detail::kCheckJacobian, function, jacobian, x, options);
}

template <class Function, class Jacobian>
[[nodiscard]] GradcheckReport check_jacobian(Function&& function, Jacobian&& jacobian,
                                             std::initializer_list<double> x,
                                             const GradcheckOptions& options = {}) {
  return detail::check_on_spans(detail::kCheckJacobian, function, jacobian, x, options);
}

}  // namespace tapegrad
