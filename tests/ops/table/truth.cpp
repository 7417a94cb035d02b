#include "tests/ops/table/truth.h"

#include <tapegrad/autograd.h>
#include <tapegrad/errors.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace test {
namespace {

constexpr Value kUnknown{NAN, 0};

Value in_dtype(Value value, DType dtype) { return tg::is_complex(dtype) ? value : value.real(); }

/// The elements of all the arrays.
std::vector<Value> flattened(const Arrays& arrays) {
  std::vector<Value> all;
  for (const Array& x : arrays) {
    for (const Value value : x.values) all.push_back(in_dtype(value, x.dtype));
  }
  return all;
}

/// Maps the parts of every weight and of the operands at `places`. A weight comes with a number of
/// its own, and an operand with zero.
template <class Change>
Arguments changed(Arguments arguments, const std::vector<size_t>& places, const Change& change) {
  const auto apply = [&](Value& x, uint64_t id) {
    x = {change(x.real(), id), change(x.imag(), id)};
  };
  for (const size_t place : places) {
    for (Value& x : arguments.operands[place].values) apply(x, 0);
  }
  uint64_t id = 0;
  for (Array& weights : arguments.weights) {
    for (Value& x : weights.values) apply(x, ++id);
  }
  return arguments;
}

/// Exponents are rounded to multiples of 64 first, so that neighbours keep their ratio.
double with_exponent_cut(double x, int eighths) {
  if (x == 0 || !std::isfinite(x)) return x;
  return std::ldexp(x, (eighths - 8) * 8 * static_cast<int>(std::lround(std::ilogb(x) / 64.0)));
}

/// The eighth term of a series that grows by a power of two, if these can be its first terms.
Value eighth_term(Value first, Value second) {
  if (first == second) return first;
  const double growth = std::round(std::log2(std::abs(second)) - std::log2(std::abs(first)));
  if (!std::isfinite(growth)) return kUnknown;
  const int step = static_cast<int>(growth);
  const bool fits = std::abs(scaled(first, step) - second) <= 0x1p-50 * std::abs(second);
  return fits ? scaled(second, 6 * step) : kUnknown;
}

}  // namespace

bool is_finite(Value value) { return std::isfinite(value.real()) && std::isfinite(value.imag()); }

Arrays outputs_of(const Row& row, const std::vector<size_t>& places, const Arguments& arguments,
                  bool create_graph) {
  Tensors operands;
  for (const Array& x : arguments.operands) operands.push_back(x.to_tensor());
  Tensors leaves;
  for (const size_t place : places) {
    if (row.differentiable) leaves.push_back(operands[place].requires_grad_());
  }
  Arrays outputs;
  Tensors tracked;
  tg::GradOptions options{.create_graph = create_graph, .allow_unused = true};
  for (const Tensor& result : row.call.run(operands).list) {
    if (result.requires_grad()) {
      tracked.push_back(result);
      Array weights = arguments.weights[outputs.size()];
      weights.dtype = result.dtype();
      options.grad_outputs.push_back(weights.to_tensor());
    }
    outputs.emplace_back(result.detach());
  }
  if (tracked.empty()) return outputs;
  const Tensors found = tg::grad(tracked, leaves, options);
  for (size_t i = 0; i < found.size(); ++i) {
    outputs.push_back(found[i].defined() ? Array(found[i].detach())
                                         : Array(leaves[i].shape(), leaves[i].dtype()));
  }
  return outputs;
}

Truth::Truth(const Row& row, const std::vector<size_t>& places, const Arguments& ordinary,
             const Arguments& arguments, DType dtype)
    : row_(row),
      places_(places),
      ordinary_(ordinary),
      arguments_(arguments),
      dtype_(dtype),
      outputs_(true_outputs(arguments)) {
  for (const Array& x : outputs_) errors_.emplace_back(x.shape, DType::Float64);
  // Differences of the reference are no more to be trusted at Float64's extremes than it is.
  if (as_real(dtype) == DType::Float64) return;
  for (size_t output = arguments.weights.size(); output < outputs_.size(); ++output) {
    for (size_t i = 0; i < outputs_[output].values.size(); ++i) {
      if (!is_finite(outputs_[output].values[i])) find_slope(output, i);
    }
  }
}

Arrays Truth::wide_outputs(Arguments arguments) const {
  for (const size_t place : places_) {
    DType& dtype = arguments.operands[place].dtype;
    dtype = tg::is_complex(dtype) ? DType::Complex128 : DType::Float64;
  }
  Arrays outputs = row_.reference(arguments.operands).list;
  for (Array& x : outputs) {
    for (Value& value : x.values) value = in_dtype(value, x.dtype);
  }
  try {
    const Arrays own = outputs_of(row_, places_, arguments);
    outputs.insert(outputs.end(), own.begin() + std::ssize(outputs), own.end());
  } catch (const tg::ValueError&) {
    // Such as a matrix with a NaN.
    for (const size_t place : places_) {
      Array& gradient = outputs.emplace_back(arguments.operands[place]);
      std::fill(gradient.values.begin(), gradient.values.end(), kUnknown);
    }
  }
  return outputs;
}

Arrays Truth::true_outputs(const Arguments& arguments) const {
  if (as_real(dtype_) != DType::Float64) return wide_outputs(arguments);
  const auto at = [&](int eighths) {
    return wide_outputs(changed(arguments, places_,
                                [=](double x, uint64_t) { return with_exponent_cut(x, eighths); }));
  };
  Arrays outputs = at(1);
  const Arrays second = at(2);
  // An element-wise reference is mostly one call of the C library, which covers the whole range.
  const Arrays direct = row_.is_element_wise ? row_.reference(arguments.operands).list : Arrays();
  for (size_t k = 0; k < outputs.size(); ++k) {
    for (size_t i = 0; i < outputs[k].values.size(); ++i) {
      Value& value = outputs[k].values[i];
      value = eighth_term(value, second[k].values[i]);
      if (k < direct.size() && (std::isnan(value.real()) || value == 0.0))
        value = direct[k].values[i];
    }
  }
  return outputs;
}

/// For each element of the results, whether an operand's element can change it.
std::vector<bool> Truth::depend_on(size_t place, size_t element) const {
  if (row_.is_element_wise) {
    std::vector<bool> depends(outputs_[0].values.size());
    depends[element] = true;
    return depends;
  }
  Arrays operands = ordinary_.operands;
  const auto results_at = [&](double x) {
    operands[place].values[element] = x;
    return flattened(row_.reference(operands).list);
  };
  const std::vector<Value> above = results_at(9);
  const std::vector<Value> below = results_at(-11);
  std::vector<bool> depends(above.size());
  for (size_t i = 0; i < above.size(); ++i) depends[i] = above[i] != below[i];
  return depends;
}

/// A central difference, if all that depends on the element is finite. At an infinity that gives
/// zero, the slope of whatever has a finite limit.
void Truth::find_slope(size_t output, size_t element) {
  const size_t place = places_[output - arguments_.weights.size()];
  const std::vector<bool> depends = depend_on(place, element);
  const std::vector<Value> results = flattened(outputs_);
  for (size_t i = 0; i < depends.size(); ++i) {
    if (depends[i] && !is_finite(results[i])) return;
  }
  const std::vector<Value> weights = flattened(arguments_.weights);
  Arrays operands = arguments_.operands;
  const Value x = operands[place].values[element];
  const double step = is_finite(x) && x != 0.0 ? 0x1p-26 * std::abs(x) : 0x1p-26;
  Value slope = 0;
  double error = 0;
  for (const Value direction : {Value(1), Value(0, 1)}) {
    const auto results_at = [&](double distance) {
      operands[place].values[element] = x + distance * direction;
      return flattened(row_.reference(operands).list);
    };
    const std::vector<Value> above = results_at(step);
    const std::vector<Value> below = results_at(-step);
    for (size_t i = 0; i < depends.size(); ++i) {
      if (!depends[i]) continue;
      slope += direction * (std::conj(weights[i]) * (above[i] - below[i])).real() / (2 * step);
      const double bend = std::abs(above[i] + below[i] - 2.0 * results[i]);
      error += std::abs(weights[i]) * (bend + 0x1p-50 * std::abs(results[i]) + 0x1p-1070) / step;
    }
    if (!tg::is_complex(dtype_)) break;
  }
  outputs_[output].values[element] = slope;
  errors_[output].values[element] = error;
}

double Truth::uncertainty(size_t output, size_t element) {
  const double error = errors_[output].values[element].real();
  if (error != 0) return error;
  // A double needs a few roundings' room to differ at all.
  const double size = std::max(std::ldexp(1.0, 1 - Format(dtype_).digits), 0x1p-50);
  for (uint64_t round = nudged_.size(); round < 4; ++round) {
    nudged_.push_back(true_outputs(changed(arguments_, places_, [&](double x, uint64_t id) {
      Random random(std::bit_cast<uint64_t>(x) + 4 * id + round);
      return x * (1 + size * (2 * random.unit() - 1));
    })));
  }
  double largest = 0;
  for (const Arrays& outputs : nudged_) {
    const double change =
        std::abs(outputs[output].values[element] - outputs_[output].values[element]);
    largest = std::isnan(change) ? HUGE_VAL : std::max(largest, change);
  }
  return largest;
}

}  // namespace test
