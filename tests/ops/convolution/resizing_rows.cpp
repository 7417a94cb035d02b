#include <tapegrad/convolution.h>

#include <algorithm>
#include <cmath>

#include "tests/ops/table/op_table.h"

namespace test {

template <>
inline constexpr auto kEnumNames<tg::InterpolateMode> = std::array{"nearest", "linear", "bilinear"};

namespace {

using tg::InterpolateMode;

/// The elements of an axis of `source` that make element i of `result`, with their weights.
using Shares = std::vector<std::pair<int64_t, double>>;
using SharesOf = std::function<Shares(int64_t axis, int64_t i)>;

/// Gives x the last sizes of `shape`, one axis at a time.
Array resized(Array x, const Shape& sizes, DType dtype, const SharesOf& shares_of) {
  for (int64_t axis = -sizes.ndim(); axis < 0; ++axis) {
    Shape shape = x.shape;
    shape[axis] = sizes[axis];
    Array out(shape, dtype);
    for (const Position& at : positions(shape)) {
      Position from = at;
      Value sum = 0;
      for (const auto& [index, weight] : shares_of(axis, at[axis])) {
        from[axis] = index;
        if (weight != 0) sum += x.at(from) * weight;
      }
      out.at(at) = sum;
    }
    x = out;
  }
  return x;
}

Row& adaptive_row(tg::Size2d size) {
  return op(OP(adaptive_avg_pool2d, in[0], size), [=](const Arrays& in) {
    const Shape parts{size.height, size.width};
    return resized(in[0], parts, as_floating(in[0].dtype), [&](int64_t axis, int64_t i) {
      Shares touched;
      const int64_t pixels = in[0].shape[axis];
      for (int64_t j = 0; j < pixels; ++j) {
        if (j * parts[axis] < (i + 1) * pixels && i * pixels < (j + 1) * parts[axis])
          touched.emplace_back(j, 0);
      }
      for (auto& share : touched) share.second = 1 / static_cast<double>(touched.size());
      return touched;
    });
  });
}

/// One of `sizes` and `factors` is empty, and the other has a number for each axis.
Array plain_interpolate(const Array& x, Shape sizes, const std::vector<double>& factors,
                        InterpolateMode mode, bool aligns) {
  for (const double factor : factors) {
    sizes.push_back(static_cast<int64_t>(factor * static_cast<double>(x.shape[2 + sizes.ndim()])));
  }
  const bool is_nearest = mode == InterpolateMode::Nearest;
  return resized(x, sizes, is_nearest ? x.dtype : as_floating(x.dtype),
                 [&](int64_t axis, int64_t index) {
                   const auto i = static_cast<double>(index);
                   const auto from = static_cast<double>(x.shape[axis]);
                   const auto to = static_cast<double>(sizes[axis]);
                   const double step = factors.empty() ? from / to : 1 / factors.end()[axis];
                   if (is_nearest) return Shares{{static_cast<int64_t>(i * step), 1}};
                   const double at = aligns ? i * (from - 1) / std::max(to - 1, 1.0)
                                            : std::clamp((i + 0.5) * step - 0.5, 0.0, from - 1);
                   Shares shares;
                   for (auto j = static_cast<int64_t>(at);
                        j < std::min(static_cast<int64_t>(at) + 2, x.shape[axis]); ++j) {
                     shares.emplace_back(j, 1 - std::abs(at - static_cast<double>(j)));
                   }
                   return shares;
                 });
}

std::optional<bool> corners(InterpolateMode mode, bool aligns) {
  return mode == InterpolateMode::Nearest ? std::nullopt : std::optional(aligns);
}

auto in_mode(InterpolateMode mode, bool aligns) {
  // PyTorch wants None for nearest.
  return OPTION(mode, mode) +
         option("align_corners", corners(mode, aligns),
                [](auto& options, auto value) { options.align_corners = value.value_or(false); });
}

Row& sized_row(const std::vector<int64_t>& sizes, InterpolateMode mode, bool aligns = false) {
  return op(OP(interpolate, in[0], OPTION(size, sizes) + in_mode(mode, aligns)),
            [=](const Arrays& in) { return plain_interpolate(in[0], sizes, {}, mode, aligns); });
}

Row& scaled_row(const std::vector<double>& factors, InterpolateMode mode, bool aligns = false) {
  return op(OP(interpolate, in[0], OPTION(scale_factor, factors) + in_mode(mode, aligns)),
            [=](const Arrays& in) { return plain_interpolate(in[0], {}, factors, mode, aligns); });
}

}  // namespace

OP_ROWS(convolution) {
  adaptive_row(1)
      .sample({numbers({2, 2, 3, 4})})
      .timed({numbers({2, 512, 7, 7})}, {numbers({20, 2048, 7, 7})})
      .refuses<tg::ShapeError>({numbers({2, 0, 3})}, "above 0")
      .refuses<tg::ValueError>({numbers({1, 2, 3})}, CALL(tg::adaptive_avg_pool2d(in[0], {2, -1})),
                               "output_size is [2, -1]");
  adaptive_row({3, 7})
      .sample({numbers({2, 2, 5, 4})})
      .sample({numbers({1, 3, 7})})
      .sample({numbers({1, 2, 17})})
      .sample({numbers({0, 2, 4, 4})})
      .large({numbers({5, 23, 26, 27})})
      .timed({numbers({2, 32, 28, 28})}, {numbers({10, 64, 56, 56})});
  adaptive_row({0, 2}).sample({numbers({2, 3, 3})});

  using enum InterpolateMode;
  const auto refused = [](const tg::InterpolateOptions& options) {
    return CALL(tg::interpolate(in[0], options));
  };
  const Sample image = {numbers({1, 1, 2, 2})};
  for (const InterpolateMode mode : {Nearest, Bilinear}) {
    scaled_row({2, 2}, mode)
        .sample({numbers({2, 2, 3, 2})})
        .sample({numbers({0, 2, 3, 3})})
        .large({numbers({3, 7, 37, 41})})
        .timed({numbers({1, 32, 20, 20})}, {numbers({2, 64, 64, 64})})
        .refuses<tg::ShapeError>({numbers({1, 1, 0, 2})}, "above 0")
        .refuses<tg::ShapeError>({numbers({2, 2})}, "[N, C, H, W]");
    scaled_row({0.625, 1.75}, mode).sample({numbers({1, 2, 7, 3})});
    sized_row({3, 2}, mode).sample({numbers({1, 2, 2, 5})}).sample({numbers({1, 1, 3, 2})});
  }
  sized_row({5, 1}, Bilinear, true)
      .sample({numbers({1, 2, 3, 4})})
      .sample({numbers({1, 1, 1, 2})})
      .refuses<tg::ValueError>(image, refused({}), "neither")
      .refuses<tg::ValueError>(image, refused({.size = 2, .scale_factor = 2}), "both")
      .refuses<tg::ShapeError>(image, refused({.size = {1, 2, 3}}), "3 numbers")
      .refuses<tg::ValueError>(image, refused({.size = {2, 0}}), "size is 0")
      .refuses<tg::ValueError>(image, refused({.scale_factor = 0.25}), "scale_factor is 0.25")
      .refuses<tg::ValueError>(image, refused({.scale_factor = 1e300}), "scale_factor")
      .refuses<tg::ValueError>(image, refused({.scale_factor = NAN}), "scale_factor")
      .refuses<tg::ValueError>(image, refused({.size = 2, .align_corners = true}), "align_corners")
      .refuses<tg::ShapeError>(image, refused({.size = 2, .mode = Linear}), "[N, C, L]");
  scaled_row({2.5}, Linear)
      .sample({numbers({1, 5, 3})})
      .large({numbers({2, 3, 7001})})
      .timed({numbers({1, 32, 600})}, {numbers({4, 64, 3000})});
  scaled_row({0.5}, Linear, true).sample({numbers({2, 1, 9})});
  sized_row({7}, Nearest).sample({numbers({2, 1, 3})});
  scaled_row({2, 0.5, 1.5}, Nearest).sample({numbers({1, 2, 2, 4, 3})});
}

}  // namespace test
