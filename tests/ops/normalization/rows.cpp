#include <tapegrad/creation.h>
#include <tapegrad/normalization.h>

#include <algorithm>
#include <cmath>

#include "tests/ops/reductions/plain_reduce.h"
#include "tests/ops/table/op_table.h"

namespace test {
namespace {

/// For gradients that are much smaller than the terms that they are the difference of.
constexpr Excuse cancelling(Extremes operands) {
  return {"cancelling terms", operands, Excuse::Covers::Gradients};
}

constexpr Excuse kNoWiderType{"no wider type", kMixed, Excuse::Covers::Anything,
                              only(DType::Float64) | only(DType::Complex128)};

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

Row& group_norm_row(int64_t groups) {
  const auto reference = [=](const Arrays& in) {
    const int64_t samples = in[0].shape[0], channels = in[0].shape[1];
    const int64_t plane = in[0].numel() / std::max<int64_t>(samples * channels, 1);
    return plain_normalize(
        in, samples * groups, [=](int64_t i) { return i / plane / (channels / groups); },
        [=](int64_t i) { return i / plane % channels; }, 0.125);
  };
  return op(OP(group_norm, in[0], groups, if_given(in, 1), if_given(in, 2), OPTION(eps, 0.125)),
            reference)
      .dtypes(kReals)
      .excused(cancelling(kMixed));
}

Sample with_channel_parameters(const Shape& x) {
  return {numbers(x), numbers({x[1]}), numbers({x[1]})};
}

Row& rms_norm_row(const Shape& row, double eps) {
  const int64_t length = row.numel();
  const auto reference = [=](const Arrays& in) {
    Array x = in[0];
    x.dtype = as_floating(x.dtype);
    for (int64_t first = 0; first < x.numel(); first += length) {
      Value* values = &x.values[first];
      long double square = eps;
      for (int64_t i = 0; i < length; ++i) square += powl(values[i].real(), 2) / length;
      for (int64_t i = 0; i < length; ++i) {
        values[i] = static_cast<double>(values[i].real() / std::sqrt(square) *
                                        (in.size() > 1 ? in[1].values[i].real() : 1));
      }
    }
    return x;
  };
  return op(OP(rms_norm, in[0], row, if_given(in, 1), OPTION(eps, eps)), reference).dtypes(kReals);
}

Array plain_unit_vectors(Array x, double p, int64_t axis, double eps) {
  x.dtype = as_floating(x.dtype);
  if (x.numel() == 0) return x;
  const int64_t length = x.ndim() > 0 ? x.shape[axis] : 1;
  int64_t step = 1;
  for (int64_t later = (axis < 0 ? axis + x.ndim() : axis) + 1; later < x.ndim(); ++later)
    step *= x.shape[later];
  for (int64_t line = 0; line < x.numel() / length; ++line) {
    Value* first = &x.values[line / step * step * length + line % step];
    long double total = 0;
    for (int64_t i = 0; i < length; ++i)
      total += std::pow(std::abs(std::complex<long double>(first[i * step])), p);
    const long double norm = std::pow(total, 1.0L / p);
    for (int64_t i = 0; i < length; ++i) {
      first[i * step] =
          Value(std::complex<long double>(first[i * step]) / (norm < eps ? eps : norm));
    }
  }
  return x;
}

Row& normalize_row(double p, int64_t axis, double eps) {
  return op(OP(normalize, in[0], OPTION(p, p) + OPTION(axis, axis) + OPTION(eps, eps)),
            [=](const Arrays& in) { return plain_unit_vectors(in[0], p, axis, eps); });
}

Row& cosine_row(int64_t axis, double eps) {
  const auto reference = [=](const Arrays& in) {
    const Shape shape = broadcast_shape(broadcast_shape(in[0].shape, in[1].shape), {1});
    Arrays units(2, Array(shape, in[0].dtype));
    for (size_t k = 0; k < 2; ++k) {
      for (const Position& at : positions(shape)) units[k].at(at) = in[k].broadcast_at(at);
      units[k] = plain_unit_vectors(units[k], 2, axis, eps);
    }
    for (int64_t i = 0; i < shape.numel(); ++i)
      units[0].values[i] = units[0].values[i].real() * units[1].values[i].real();
    return plain_reduce(units[0], {axis}, false, units[0].dtype,
                        [](const Line& line) { return total(line); });
  };
  return op(OP(cosine_similarity, in[0], in[1], OPTION(axis, axis) + OPTION(eps, eps)), reference)
      .dtypes(kReals);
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

  group_norm_row(2)
      .sample({numbers({2, 6})})
      .sample({numbers({2, 4, 3}), numbers({4})})
      .sample(with_channel_parameters({2, 4, 2, 2}))
      .sample(with_channel_parameters({1, 2, 19}))
      .sample(with_channel_parameters({0, 4, 2}))
      .sample(with_channel_parameters({2, 4, 0}))
      .large(with_channel_parameters({2, 6, 95, 97}))
      .large(with_channel_parameters({1001, 10, 7}))
      .refuses<tg::ShapeError>({numbers({4})}, "[N, C, ...]")
      .refuses<tg::ShapeError>({numbers({2, 3})}, "divisor")
      .refuses<tg::ShapeError>({numbers({2, 4})}, CALL(tg::group_norm(in[0], 0)), "num_groups is 0")
      .refuses<tg::ShapeError>({numbers({2, 4}), numbers({2})}, "weight");
  group_norm_row(1).sample({numbers({2, 3, 2})}).sample(with_channel_parameters({2, 3, 2}));
  group_norm_row(32)
      .sample({numbers({1, 32, 5})})
      .timed(with_channel_parameters({1, 64, 28, 28}), with_channel_parameters({2, 320, 64, 64}))
      .timed(with_channel_parameters({4, 512, 4, 4}), with_channel_parameters({32, 1024, 8, 8}));

  rms_norm_row({2, 3}, 0.125)
      .excused(kNoWiderType)
      .sample({numbers({2, 2, 3})})
      .sample({numbers({2, 2, 2, 3}), numbers({2, 3})})
      .sample({numbers({0, 2, 3}), numbers({2, 3})})
      .refuses<tg::ShapeError>({numbers({3, 2})}, "[3, 2]")
      .refuses<tg::ShapeError>({numbers({2, 3}), numbers({3})}, "weight")
      .refuses<tg::ValueError>({numbers({3})}, CALL(tg::rms_norm(in[0], {3}, {}, {.eps = -1})),
                               "eps is -1");
  rms_norm_row({83}, 1e-6).sample({numbers({2, 83})}).large({numbers({701, 83}), numbers({83})});
  rms_norm_row({2048}, 1e-6)
      .sample({numbers({0, 2048})})
      .timed(BY_ROWS(numbers({n / 4, 2048}), numbers({2048})));

  normalize_row(2, 1, 1e-12)
      .sample({numbers({3, 4})})
      .sample({numbers({2, 3, 2})})
      .sample({numbers({0, 3})})
      .sample({numbers({2, 0})})
      .large({numbers({263, 401})})
      .timed(BY_ROWS(numbers({n, 500})))
      .timed(BY_ROWS(numbers({n / 100, 64, 28, 28})))
      .refuses<tg::ShapeError>({numbers({3})}, "[3]")
      .refuses<tg::ValueError>({numbers({2, 2})}, CALL(tg::normalize(in[0], {.p = 0})), "p is 0")
      .refuses<tg::ValueError>({numbers({2, 2})}, CALL(tg::normalize(in[0], {.eps = -1})),
                               "eps is -1");
  normalize_row(1, -1, 3.5).excused(kNoWiderType).sample({numbers({6, 2})});
  normalize_row(3, 0, 0.125).excused(cancelling(kMixed)).sample({numbers({4, 2})});
  // A vector of one element has a gradient of zero.
  normalize_row(2, 0, 0.125).excused(cancelling(~kNotFinite)).sample({numbers({})});

  cosine_row(1, 1e-8)
      .excused(cancelling(kEqual))
      .sample({numbers({3, 4}), numbers({3, 4})})
      .sample({numbers({0, 3}), numbers({3})})
      .sample({numbers({2, 0}), numbers({2, 0})})
      .large({numbers({263, 401}), numbers({263, 401})})
      .timed(BY_ROWS(numbers({n, 500}), numbers({n, 500})))
      .refuses<tg::ShapeError>({numbers({3}), numbers({3})}, "[3]")
      .refuses<tg::ShapeError>({numbers({2, 3}), numbers({2, 2})}, "[2, 3]");
  cosine_row(-1, 1e-8)
      .excused(cancelling(~kNotFinite))
      .sample({numbers({2, 1}), numbers({3})})
      .sample({numbers({}), numbers({})});
  cosine_row(-1, 2.25)
      .excused(cancelling(kEqual))
      .sample({numbers({3, 1, 2}), numbers({4, 2})})
      .timed(BY_ROWS(numbers({n / 20, 1, 128}), numbers({80, 128})));
}

}  // namespace test
