#include "tests/ops/table/extreme_draws.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "tests/ops/table/operands.h"

namespace test {
namespace {

/// Scales x so that its largest part lies just below 2^exponent.
void scale_to(Array& x, int exponent) {
  double largest = 0;
  for (const Value value : x.values) {
    largest = std::max({largest, std::abs(value.real()), std::abs(value.imag())});
  }
  if (largest == 0) return;
  for (Value& value : x.values) value = scaled(value, exponent - 1 - std::ilogb(largest));
}

class Drawer {
 public:
  Drawer(const Sample& sample, const Arguments& ordinary, DType dtype)
      : sample_(sample), ordinary_(ordinary), format_(dtype) {}

  std::vector<ExtremeDraw> all() && {
    add_uniform();
    add_mixed();
    add_clustered();
    add_not_finite();
    return std::move(draws_);
  }

 private:
  /// `change` is told whether it may set single elements: not if the row has arranged them.
  void add(Extremes kind, std::string name, const std::function<void(Array&, bool)>& change,
           int weight_exponent = 0) {
    Arguments drawn = ordinary_;
    for (const size_t place : differentiable_places(sample_)) {
      Array& x = drawn.operands[place];
      if (x.numel() > 0) change(x, !sample_[place].adjust);
      x = Array(x.to_tensor());
    }
    for (Array& weights : drawn.weights) {
      // A conversion's result has a range of its own.
      if (Format(weights.dtype).digits != format_.digits) continue;
      for (Value& weight : weights.values) weight = scaled(weight, weight_exponent);
    }
    if (weight_exponent != 0) name += ", weights of 2^" + std::to_string(weight_exponent);
    draws_.push_back({kind, std::move(name), std::move(drawn)});
  }

  void add_uniform() {
    const auto add_at = [&](Extremes kind, int exponent, int weight_exponent = 0) {
      const auto change = [=](Array& x, bool) { scale_to(x, exponent); };
      add(kind, "up to 2^" + std::to_string(exponent), change, weight_exponent);
    };
    for (const int exponent : {huge_, huge_root_}) {
      add_at(kHuge, exponent);
      add_at(kHuge, exponent, huge_root_);
    }
    for (const int exponent : {subnormal_, tiny_root_}) {
      add_at(kTiny, exponent);
      add_at(kTiny, exponent, tiny_root_);
    }
    add_at(kTiny, tiny_);
    // Where tanh rounds to one, and where exp leaves the range.
    add_at(kTails, std::ilogb(format_.digits) + 1);
    add_at(kTails, std::ilogb(format_.highest));
  }

  void add_mixed() {
    const auto any_exponent = [&] {
      const int exponents[] = {huge_, huge_root_, 1, tiny_root_, tiny_, subnormal_};
      return exponents[random_.between(0, 5)];
    };
    for (size_t i = 1; i < 2 * differentiable_places(sample_).size(); ++i) {
      add(kMixed, "a scale for each operand", [&](Array& x, bool) { scale_to(x, any_exponent()); });
    }
    for (int i = 0; i < 2; ++i) {
      add(kMixed, "a scale for each element", [&](Array& x, bool is_free) {
        if (!is_free) return;
        scale_to(x, 0);
        for (Value& value : x.values) value = scaled(value, any_exponent());
      });
    }
  }

  void add_clustered() {
    for (const int exponent : {0, std::min(format_.highest - 4, 16), huge_}) {
      add(kEqual, "equal, near 2^" + std::to_string(exponent), [&](Array& x, bool is_free) {
        if (is_free) std::fill(x.values.begin(), x.values.end(), 0.7 * x.values[0]);
        scale_to(x, exponent);
      });
    }
    add(kOffset, "with an offset", [&](Array& x, bool is_free) {
      for (Value& value : x.values) value += is_free ? std::ldexp(1.3, format_.digits / 2) : 0;
    });
  }

  void add_not_finite() {
    for (const double odd : {HUGE_VAL, -HUGE_VAL, double{NAN}}) {
      for (size_t target = 0; target < differentiable_places(sample_).size(); ++target) {
        size_t operand = 0;
        add(kNotFinite, "with " + std::to_string(odd), [&](Array& x, bool) {
          if (operand++ != target) return;
          for (int64_t i = 0; i <= x.numel() / 32; ++i) {
            x.values[random_.between(0, x.numel() - 1)].real(odd);
          }
        });
      }
    }
  }

  const Sample& sample_;
  const Arguments& ordinary_;
  Format format_;
  int huge_ = format_.highest;
  int tiny_ = format_.lowest + 2;
  int subnormal_ = format_.lowest - std::min(format_.digits / 3, 8);
  /// Their squares are a little out of range.
  int huge_root_ = format_.highest / 2 + 2;
  int tiny_root_ = format_.lowest / 2 - std::min(format_.digits / 2, 12);
  Random random_{1};
  std::vector<ExtremeDraw> draws_;
};

}  // namespace

Format::Format(DType dtype) {
  const DType real = as_real(dtype);
  digits = real == DType::Float64   ? 53
           : real == DType::Float32 ? 24
           : real == DType::Float16 ? 11
                                    : 8;
  highest = real == DType::Float64 ? 1024 : real == DType::Float16 ? 16 : 128;
  lowest = 2 - highest;
}

std::vector<ExtremeDraw> extreme_draws(const Sample& sample, const Arguments& ordinary,
                                       DType dtype) {
  return Drawer(sample, ordinary, dtype).all();
}

Value scaled(Value value, int exponent) {
  return {std::ldexp(value.real(), exponent), std::ldexp(value.imag(), exponent)};
}

}  // namespace test
