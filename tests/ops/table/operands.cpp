#include "tests/ops/table/operands.h"

#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "tests/support/expect.h"

namespace test {
namespace {

/// One value from each of `count` equal parts of the range, shuffled. They lie on a grid that is
/// shifted by `place`, so that finite differences cross neither a whole number nor another operand.
std::vector<double> spread(const Input& input, size_t count, size_t place, Random& random) {
  constexpr double kGrid = 0x1p-16;
  const double part = (input.high - input.low) / static_cast<double>(count);
  const double shift = kGrid * static_cast<double>(place % 7 + 1) / 8;
  std::vector<double> values(count);
  for (size_t i = 0; i < count; ++i) {
    const double value = input.low + part * (static_cast<double>(i) + 0.25 + random.unit() / 2);
    values[i] = std::floor(value / kGrid) * kGrid + shift;
    std::swap(values[i], values[random.between(0, static_cast<int64_t>(i))]);
  }
  return values;
}

void fill(Array& array, const Input& input, size_t place) {
  Random random(place * 1000 + array.values.size());
  const size_t count = array.values.size();
  if (!input.listed.empty()) {
    if (input.listed.size() != count)
      throw std::invalid_argument("the values do not fit the shape");
    array.values.assign(input.listed.begin(), input.listed.end());
  } else if (!is_fractional(array.dtype)) {
    auto low = static_cast<int64_t>(std::ceil(input.low));
    if (is_unsigned(array.dtype)) low = std::max<int64_t>(low, 0);
    auto high = std::max(low, static_cast<int64_t>(std::floor(input.high)));
    if (array.dtype == DType::Bool) high = std::max(low, std::min<int64_t>(high, 1));
    for (Value& value : array.values) value = static_cast<double>(random.between(low, high));
  } else {
    const std::vector<double> reals = spread(input, count, place, random);
    array.values.assign(reals.begin(), reals.end());
    if (!tg::is_complex(array.dtype)) return;
    const std::vector<double> imaginary = spread(input, count, place, random);
    for (size_t i = 0; i < count; ++i) array.values[i].imag(imaginary[i]);
  }
}

template <class Compare>
testing::AssertionResult compare_all(const Tensors& actual, const Tensors& expected,
                                     const Compare& compare) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " tensors, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    testing::AssertionResult result = compare(actual[i], expected[i]);
    if (!result) return result << " (tensor " << i << ")";
  }
  return testing::AssertionSuccess();
}

}  // namespace

std::vector<DType> each_of(DTypes set) {
  std::vector<DType> dtypes;
  for (unsigned bit = 0; (set >> bit) != 0; ++bit) {
    if (((set >> bit) & 1U) != 0) dtypes.push_back(static_cast<DType>(bit));
  }
  return dtypes;
}

Tensors draw(const Sample& sample, DType dtype) {
  Tensors operands;
  for (const Input& input : sample) {
    Array array(input.shape, input.role == Input::Role::Fixed ? input.fixed_dtype : dtype);
    if (input.role == Input::Role::Indices) {
      array.dtype = tg::element_size(dtype) <= 4 ? DType::Int32 : DType::Int64;
    }
    fill(array, input, operands.size());
    if (input.adjust) input.adjust(array);
    operands.push_back(array.to_tensor());
  }
  return operands;
}

Arrays to_arrays(const Tensors& tensors) {
  Arrays arrays;
  arrays.reserve(tensors.size());
  for (const Tensor& tensor : tensors) arrays.emplace_back(tensor);
  return arrays;
}

Tensors with_dtype(const Sample& sample, Tensors operands, DType dtype) {
  for (const size_t place : differentiable_places(sample)) {
    operands[place] = operands[place].to(dtype);
  }
  return operands;
}

std::vector<size_t> differentiable_places(const Sample& sample) {
  std::vector<size_t> places;
  for (size_t place = 0; place < sample.size(); ++place) {
    if (sample[place].role == Input::Role::Numbers) places.push_back(place);
  }
  return places;
}

bool fits_in_place(const Row& row, const Tensors& operands) {
  const Tensor result = row.call.run(operands).list[0];
  return result.shape() == operands[0].shape() && result.dtype() == operands[0].dtype();
}

double tolerance_of(DType dtype) {
  switch (as_real(dtype)) {
    case DType::BFloat16: return 0x1p-7;
    case DType::Float16: return 0x1p-10;
    case DType::Float32: return 1e-5;
    case DType::Float64: return 1e-12;
    default: return 0;
  }
}

testing::AssertionResult all_close(const Tensors& actual, const Tensors& expected, double scale) {
  return compare_all(actual, expected, [scale](const Tensor& x, const Tensor& wanted) {
    return is_close(x, wanted.detach().to(x.dtype()), scale * tolerance_of(x.dtype()));
  });
}

testing::AssertionResult all_identical(const Tensors& actual, const Tensors& expected) {
  return compare_all(actual, expected, is_identical);
}

Tensor weights_like(const Tensor& x, uint64_t seed) {
  Random random(seed);
  const auto weight = [&] {
    const auto size = static_cast<double>(random.between(4, 16)) / 16;
    return random.chance(0.5) ? size : -size;
  };
  Array weights(x.shape(), x.dtype());
  for (Value& value : weights.values) {
    value.real(weight());
    if (tg::is_complex(x.dtype())) value.imag(weight());
  }
  return weights.to_tensor();
}

Tensors gradients(const Call& call, Tensors operands, const Pass& pass) {
  Tensors leaves;
  for (const size_t place : pass.places) {
    leaves.push_back(operands[place] = operands[place].detach().requires_grad_());
  }
  tg::GradOptions options{.create_graph = pass.create_graph, .allow_unused = true};
  const Tensors results = call(operands).list;
  Tensors tracked;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].requires_grad()) continue;
    tracked.push_back(results[i]);
    options.grad_outputs.push_back(laid_out(weights_like(results[i], i), pass.layout));
  }
  Tensors found = tracked.empty() ? Tensors(leaves.size()) : tg::grad(tracked, leaves, options);
  for (size_t i = 0; i < found.size(); ++i) {
    found[i] = found[i].defined() ? found[i].detach() : tg::zeros_like(leaves[i]);
  }
  return found;
}

}  // namespace test
