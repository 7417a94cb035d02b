#include <tapegrad/creation.h>
#include <tapegrad/normalization.h>

#include <algorithm>
#include <cmath>

#include "tests/ops/table/op_table.h"

namespace test {
namespace {

/// Standardises each of `groups` sets of elements. The parameter of element i is `parameter(i)`.
Array plain_normalize(const Arrays& in, int64_t groups,
                      const std::function<int64_t(int64_t)>& group,
                      const std::function<int64_t(int64_t)>& parameter, double eps,
                      const std::vector<double>& known = {}) {
  Array x = in[0];
  x.dtype = as_floating(x.dtype);
  const double count = static_cast<double>(x.numel()) / static_cast<double>(groups);
  // Distances from one element of the group are exact where the mean is not.
  std::vector<long double> origins(groups);
  for (int64_t i = 0; known.empty() && i < x.numel(); ++i) origins[group(i)] = x.values[i].real();
  const auto distance = [&](int64_t i) { return x.values[i].real() - origins[group(i)]; };
  std::vector<long double> moments(2 * groups);
  for (int64_t i = 0; i < x.numel(); ++i) moments[group(i)] += distance(i) / count;
  for (int64_t i = 0; i < x.numel(); ++i) {
    moments[groups + group(i)] += std::pow(distance(i) - moments[group(i)], 2) / count;
  }
  if (!known.empty()) moments.assign(known.begin(), known.end());
  for (int64_t i = 0; i < x.numel(); ++i) {
    x.values[i] = static_cast<double>((distance(i) - moments[group(i)]) /
                                      std::sqrt(moments[groups + group(i)] + eps));
    if (in.size() > 1) x.values[i] *= in[1].values[parameter(i)];
    if (in.size() > 2) x.values[i] += in[2].values[parameter(i)];
  }
  return x;
}

Row& layer_norm_row(const Shape& row) {
  const int64_t length = row.numel();
  return op(OP(layer_norm, in[0], row, if_given(in, 1), if_given(in, 2), OPTION(eps, 0.125)),
            [=](const Arrays& in) {
              return plain_normalize(
                  in, length == 0 ? 0 : in[0].numel() / length,
                  [=](int64_t i) { return i / length; }, [=](int64_t i) { return i % length; },
                  0.125);
            })
      .dtypes(kReals);
}

/// `running` holds the means of three channels and then their variances, or nothing in training.
Row& batch_norm_row(const std::vector<double>& running) {
  const auto known = [=](int64_t which) {
    return running.empty() ? Tensor() : tg::from_vector(running, {2, 3})[which].to(DType::Float32);
  };
  const OpCall call = OP(batch_norm, in[0], known(0), known(1), if_given(in, 1), if_given(in, 2),
                         OPTION(training, running.empty()) + OPTION(eps, 0.125));
  const auto reference = [=](const Arrays& in) {
    const int64_t plane = in[0].numel() / std::max<int64_t>(3 * in[0].shape[0], 1);
    const auto channel = [=](int64_t i) { return i / plane % 3; };
    return plain_normalize(in, 3, channel, channel, 0.125, running);
  };
  const auto affine = [](const Shape& x) { return Sample{numbers(x), numbers({3}), numbers({3})}; };
  return op(call, reference)
      .dtypes(kReals)
      .sample({numbers({4, 3})})
      .sample({numbers({2, 3, 7}), numbers({3})})
      .sample(affine({2, 3, 2, 2}))
      .sample(affine({2, 3, 67}))
      .sample(affine({0, 3, 2}))
      .large(affine({41, 3, 26, 27}))
      .large(affine({2001, 3, 7}))
      .refuses<tg::ShapeError>({numbers({3})}, "[N, C, ...]")
      .refuses<tg::ShapeError>({numbers({2, 3}), numbers({2})}, "weight");
}

}  // namespace

OP_ROWS(normalization) {
  layer_norm_row({2, 3})
      .sample({numbers({2, 2, 3})})
      .sample({numbers({2, 3}), numbers({2, 3})})
      .sample({numbers({2, 2, 2, 3}), numbers({2, 3}), numbers({2, 3})})
      .sample({numbers({0, 2, 3}), numbers({2, 3}), numbers({2, 3})})
      .refuses<tg::ShapeError>({numbers({3, 2})}, "[3, 2]")
      .refuses<tg::ShapeError>({numbers({2, 3}), numbers({3})}, "weight")
      .refuses<tg::ValueError>({numbers({3})},
                               CALL(tg::layer_norm(in[0], {3}, {}, {}, {.eps = -1})), "eps is -1");
  layer_norm_row({83})
      .sample({numbers({2, 83})})
      .timed(BY_ROWS(numbers({6 * n, 83}), numbers({83}), numbers({83})))
      .large({numbers({701, 83}), numbers({83}), numbers({83})});
  layer_norm_row({0}).sample({numbers({2, 0})});
  batch_norm_row({})
      .timed(BY_ROWS(numbers({n / 20, 3, 56, 56}), numbers({3}), numbers({3})))
      .refuses<tg::ShapeError>({numbers({1, 3})}, "more than one value");
  batch_norm_row({-1, 0.5, 2, 0.25, 1, 3});
}

}  // namespace test
