// The ops that work along an axis take different paths for long rows, short rows, wide and narrow
// columns, pieces of long slices, strides and 16-bit floats. Each is met here by a plain loop.
#include <tapegrad/arrays.h>
#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/normalization.h>
#include <tapegrad/reductions.h>
#include <tapegrad/runtime.h>
#include <tapegrad/softmax.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/relative.h"

namespace test {
namespace {

using Numbers = std::vector<double>;

/// [outer, length, inner]; ops work along the middle.
const std::vector<Shape>& sliced_shapes() {
  static const std::vector<Shape> shapes = {{275, 3, 1}, {5, 77, 1}, {2, 4133, 1}, {19, 5, 3},
                                            {1, 531, 2}, {3, 7, 37}, {1, 133, 19}, {1, 9, 1027}};
  return shapes;
}

Tensor drawn_between(const Shape& shape, double low, double high, DType dtype) {
  Random random(static_cast<uint64_t>(shape.numel()));
  Numbers values(static_cast<size_t>(shape.numel()));
  for (double& value : values) value = low + (high - low) * random.unit();
  return tg::from_vector(values, shape).to(dtype);
}

/// The same numbers: contiguous, with the axes in reverse order, and with gaps between rows.
std::vector<Tensor> layouts_of(const Tensor& x) {
  const Tensor wider = tg::concat({x, x}, x.size(2) > 1 ? 2 : 1);
  return {x, tg::transpose(tg::transpose(x, {2, 1, 0}).contiguous(), {2, 1, 0}),
          wider[{tg::Slice(), tg::Slice(0, x.size(1)), tg::Slice(0, x.size(2))}]};
}

std::vector<Numbers> slices_in(const Tensor& x) {
  const Numbers values = x.detach().to(DType::Float64).to_vector<double>();
  const int64_t length = x.size(1);
  const int64_t inner = x.size(2);
  std::vector<Numbers> slices(static_cast<size_t>(x.size(0) * inner));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    slices[i / (length * inner) * inner + i % inner].push_back(values[i]);
  }
  return slices;
}

double sum_of(const Numbers& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double mean_of(const Numbers& x) { return sum_of(x) / static_cast<double>(x.size()); }

template <class Term>
Numbers terms_at(const Numbers& x, Term term) {
  Numbers out(x.size());
  for (size_t i = 0; i < x.size(); ++i) out[i] = term(i);
  return out;
}

Numbers times(const Numbers& a, const Numbers& b) {
  return terms_at(a, [&](size_t i) { return a[i] * b[i % b.size()]; });
}

Numbers less(const Numbers& x, double shift) {
  return terms_at(x, [&](size_t i) { return x[i] - shift; });
}

double log_sum_of(const Numbers& x) {
  return std::log(sum_of(terms_at(x, [&](size_t i) { return std::exp(x[i]); })));
}

Numbers shares_of(const Numbers& x) {
  return terms_at(x, [&, shift = log_sum_of(x)](size_t i) { return std::exp(x[i] - shift); });
}

/// What an op gives for one slice, and the gradient of that slice.
struct OfSlice {
  Numbers result;
  Numbers gradient;
};

/// `op` keeps the middle axis. Errors are relative to the largest number in a slice, or to `unit`.
void check_slices(const std::function<Tensor(const Tensor&)>& op,
                  const std::function<OfSlice(const Numbers& x, const Numbers& grad)>& reference,
                  double unit = 0, double low = -2, double high = 3) {
  for (const auto& [dtype, tolerance] : {std::pair{DType::Float32, 2e-5},
                                         {DType::Float64, 1e-12},
                                         {DType::BFloat16, 5e-3},
                                         {DType::Float16, 6e-4}}) {
    const auto error_of = [&](const Numbers& found, const Numbers& expected) {
      double error = 0;
      double size = std::max(unit, 1e-4);
      for (size_t i = 0; i < expected.size(); ++i) {
        error =
            std::isnan(found.at(i)) ? HUGE_VAL : std::max(error, std::abs(found[i] - expected[i]));
        size = std::max(size, std::abs(expected[i]));
      }
      return error / size;
    };
    for (const Shape& shape : sliced_shapes()) {
      std::vector<Tensor> layouts = layouts_of(drawn_between(shape, low, high, dtype));
      if (dtype == DType::Float64 || dtype == DType::Float16) layouts.resize(1);
      std::vector<OfSlice> expected;
      for (const Tensor& laid : layouts) {
        SCOPED_TRACE(testing::Message() << dtype << shape << " strides " << laid.strides()[1]);
        const Tensor x = laid.detach().requires_grad_();
        const Tensor y = op(x);
        const Tensor grad = drawn_between(y.shape(), 1, -0.5, dtype);
        if (expected.empty()) {
          std::ranges::transform(slices_in(x), slices_in(grad), std::back_inserter(expected),
                                 reference);
        }
        y.backward(grad);
        const auto results = slices_in(y);
        const auto gradients = slices_in(x.grad());
        double worst_result = 0;
        double worst_gradient = 0;
        for (size_t i = 0; i < expected.size(); ++i) {
          worst_result = std::max(worst_result, error_of(results[i], expected[i].result));
          worst_gradient = std::max(worst_gradient, error_of(gradients[i], expected[i].gradient));
        }
        EXPECT_LE(worst_result, tolerance);
        EXPECT_LE(worst_gradient, tolerance);
      }
    }
  }
}

TEST(Slices, Softmax) {
  check_slices([](auto& x) { return tg::softmax(x, 1); },
               [](auto& x, auto& grad) {
                 const Numbers y = shares_of(x);
                 return OfSlice{y, times(y, less(grad, sum_of(times(y, grad))))};
               },
               0.02);
  check_slices([](auto& x) { return tg::log_softmax(x, 1); },
               [](auto& x, auto& grad) {
                 const Numbers expected = times(shares_of(x), {sum_of(grad)});
                 return OfSlice{less(x, log_sum_of(x)),
                                terms_at(x, [&](size_t i) { return grad[i] - expected[i]; })};
               },
               0.1);
  check_slices([](auto& x) { return tg::logsumexp(x, 1, true); },
               [](auto& x, auto& grad) {
                 return OfSlice{{log_sum_of(x)}, times(shares_of(x), grad)};
               },
               0, 0, 5);
}

TEST(Slices, CrossEntropy) {
  check_slices(
      [](auto& x) {
        const Tensor labels = tg::full({x.size(0), x.size(2)}, 2);
        return tg::unsqueeze(
            tg::cross_entropy(x, labels,
                              {.reduction = tg::Reduction::None, .label_smoothing = 0.25}),
            1);
      },
      [](auto& x, auto& grad) {
        const Numbers shares = less(shares_of(x), 0.25 / static_cast<double>(x.size()));
        return OfSlice{
            {log_sum_of(x) - 0.75 * x[2] - 0.25 * mean_of(x)},
            times(terms_at(x, [&](size_t i) { return shares[i] - (i == 2 ? 0.75 : 0); }), grad)};
      },
      0.1);
}

TEST(Slices, SumsAndProducts) {
  check_slices([](auto& x) { return tg::sum(x, 1, true); },
               [](auto& x, auto& grad) {
                 return OfSlice{{sum_of(x)}, Numbers(x.size(), grad[0])};
               },
               1);
  check_slices([](auto& x) { return tg::cumsum(x, 1); },
               [](Numbers x, Numbers grad) {
                 std::partial_sum(x.begin(), x.end(), x.begin());
                 std::partial_sum(grad.rbegin(), grad.rend(), grad.rbegin());
                 return OfSlice{x, grad};
               });
  check_slices([](auto& x) { return tg::prod(x, 1, true); },
               [](auto& x, auto& grad) {
                 const double all = std::accumulate(x.begin(), x.end(), 1.0, std::multiplies());
                 return OfSlice{{all}, terms_at(x, [&](size_t i) { return grad[0] * all / x[i]; })};
               },
               0, -1.05, -0.95);
}

TEST(Slices, SpreadsAndNorms) {
  check_slices([](auto& x) { return tg::stddev(x, 1, {.keepdim = true}); },
               [](auto& x, auto& grad) {
                 const Numbers centred = less(x, mean_of(x));
                 const double spread = std::sqrt(mean_of(times(centred, centred)));
                 const double factor =
                     spread == 0 ? 0 : grad[0] / spread / static_cast<double>(x.size());
                 return OfSlice{{spread}, times(centred, {factor})};
               });
  check_slices([](auto& x) { return tg::norm(x, 1, {.keepdim = true}); },
               [](auto& x, auto& grad) {
                 const double size = std::sqrt(sum_of(times(x, x)));
                 return OfSlice{{size}, times(x, {grad[0] / size})};
               });
}

TEST(Slices, Normalizations) {
  const auto reference = [](const Numbers& x, const Numbers& grad) {
    const Numbers centred = less(x, mean_of(x));
    const double scale = 1 / std::sqrt(mean_of(times(centred, centred)) + 0.5);
    const Numbers y = times(centred, {scale});
    const Numbers excess = less(grad, mean_of(grad));
    const double slope = mean_of(times(grad, y));
    return OfSlice{y, terms_at(x, [&](size_t i) { return (excess[i] - y[i] * slope) * scale; })};
  };
  check_slices(
      [](auto& x) {
        return tg::swapaxes(
            tg::layer_norm(tg::swapaxes(x, 1, 2), {x.size(1)}, {}, {}, {.eps = 0.5}), 1, 2);
      },
      reference, 0.1);
  check_slices(
      [](auto& x) {
        const Tensor samples = tg::reshape(tg::swapaxes(x, 0, 1), {x.size(1), -1});
        const Tensor y = tg::batch_norm(samples, {}, {}, {}, {}, {.training = true, .eps = 0.5});
        return tg::swapaxes(tg::reshape(y, {x.size(1), x.size(0), x.size(2)}), 0, 1);
      },
      reference, 0.1);
}

TEST(Slices, WeightsOfALayerNormGatherEveryRow) {
  for (const Shape& shape : {Shape{1100, 3}, Shape{150, 21}}) {
    const Tensor x = drawn_between(shape, -2, 3, DType::Float32);
    const Tensor grad = drawn_between(shape, 1, -0.5, DType::Float32);
    const Tensor weight = tg::ones({shape[1]}).requires_grad_();
    const Tensor bias = tg::zeros({shape[1]}).requires_grad_();
    const Tensor y = tg::layer_norm(x, {shape[1]}, weight, bias);
    y.backward(grad);
    const auto column_sums = [](const Tensor& terms) {
      Numbers sums;
      for (const Numbers& column : slices_in(tg::unsqueeze(terms, 0)))
        sums.push_back(sum_of(column));
      return sums;
    };
    EXPECT_TRUE(has_digits(weight.grad(), column_sums(grad * y)));
    EXPECT_TRUE(has_digits(bias.grad(), column_sums(grad)));
  }
}

TEST(Slices, ExtremesAndTotalsOfEveryDType) {
  for (const DType dtype : {DType::Bool, DType::UInt8, DType::Int8, DType::Int32, DType::Int64,
                            DType::BFloat16, DType::Float32, DType::Float64}) {
    for (const Shape& shape : sliced_shapes()) {
      // Whole numbers, so that many tie.
      const Tensor whole = drawn_between(shape, is_unsigned(dtype) ? 0 : -100, 100, DType::Int64);
      const Tensor x = dtype == DType::Bool ? whole > 2 : whole.to(dtype);
      Numbers largest, smallest, first_largest, first_smallest, totals, sizes;
      for (const Numbers& slice : slices_in(x)) {
        largest.push_back(std::ranges::max(slice));
        smallest.push_back(std::ranges::min(slice));
        first_largest.push_back(
            static_cast<double>(std::ranges::max_element(slice) - slice.begin()));
        first_smallest.push_back(
            static_cast<double>(std::ranges::min_element(slice) - slice.begin()));
        totals.push_back(sum_of(slice));
        sizes.push_back(std::max(largest.back(), -smallest.back()));
      }
      for (const Tensor& laid : layouts_of(x)) {
        SCOPED_TRACE(testing::Message() << dtype << shape << " strides " << laid.strides()[1]);
        EXPECT_TRUE(has_values(tg::max(laid, 1), largest));
        EXPECT_TRUE(has_values(tg::min(laid, 1), smallest));
        EXPECT_TRUE(has_values(tg::argmax(laid, 1), first_largest));
        EXPECT_TRUE(has_values(tg::argmin(laid, 1), first_smallest));
        EXPECT_TRUE(has_values(tg::norm(laid, 1, {.ord = HUGE_VAL}), sizes));
        if (dtype == DType::BFloat16) continue;
        EXPECT_TRUE(has_values(tg::sum(laid, 1), totals));
        EXPECT_TRUE(has_values(tg::sum(laid), {sum_of(totals)}));
      }
    }
  }
}

TEST(Slices, ANanWinsWhereverItIs) {
  for (const Shape& shape : sliced_shapes()) {
    for (const int64_t position : {int64_t{0}, shape[1] / 2, shape[1] - 1}) {
      const Tensor x = drawn_between(shape, -2, 3, DType::Float32);
      x.at({-1, tg::Slice(position, {}, 11), -1}) = NAN;
      const auto last_of = [](const Tensor& y) { return tg::reshape(y, {-1})[-1].item<double>(); };
      EXPECT_EQ(last_of(tg::argmax(x, 1)), position);
      EXPECT_EQ(last_of(tg::argmin(x, 1)), position);
      for (const Tensor& y : {tg::max(x, 1), tg::min(x, 1), tg::logsumexp(x, 1), tg::prod(x, 1)}) {
        EXPECT_TRUE(has_values(tg::sum(tg::isnan(y)), {1})) << shape;
        EXPECT_TRUE(std::isnan(last_of(y)));
      }
    }
  }
}

TEST(Extremes, AProductOutOfRangeHasGradientsWithin) {
  // The product is 2^-160.
  const Tensor x = tg::full({81}, 0.5);
  x.at(tg::Slice(0, 2)) = 0x1p-40;
  x.at(80) = 0.25;
  Numbers gradient(81, 0);
  gradient[0] = gradient[1] = 0x1p-120;
  expect_digits([](auto& factors) { return tg::prod(factors); }, x, {0}, gradient);
}

TEST(Extremes, TheSmallestSharesAreRoundedAsSubnormals) {
  for (const double gap : {87.0, 88.0, 95.0, 103.0, 110.0}) {
    const double share = static_cast<float>(std::exp(-gap));
    EXPECT_TRUE(has_digits(tg::softmax(tg::tensor({0.0, -gap}), 0), {1, share}, 1e-6));
    expect_digits([](auto& x) { return tg::logsumexp(x); }, tg::tensor({0.0, -gap}), {share},
                  {1, share}, 1e-6);
  }
}

TEST(Slices, SixteenBitOpsKeepNoWideCopy) {
  const Tensor x = drawn_between({64, 32, 32}, -2, 3, DType::BFloat16).requires_grad_();
  const Tensor labels = tg::zeros({64, 32}, DType::Int64);
  const std::vector<std::function<Tensor()>> ops = {
      [&] { return tg::sum(tg::softmax(x, 1)); },
      [&] { return tg::sum(tg::layer_norm(x, {32})); },
      [&] { return tg::sum(tg::batch_norm(x, {}, {}, {}, {}, {.training = true})); },
      [&] { return tg::cross_entropy(x, labels); },
      [&] { return tg::logsumexp(x); },
      [&] { return tg::var(x); },
      [&] { return tg::norm(x); }};
  for (const auto& op : ops) {
    const auto before = tg::memory_stats().live_bytes;
    const Tensor y = op();
    EXPECT_LT(tg::memory_stats().live_bytes - before, x.numel());
  }
}

}  // namespace
}  // namespace test
