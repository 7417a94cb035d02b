#pragma once

#include <tapegrad/detail/misuse.h>
#include <tapegrad/tensor.h>

#include <cstdint>
#include <optional>

// Random numbers depend on the generator's state and the call alone, never on the thread count.
namespace tapegrad {
namespace detail {

struct GeneratorAccess;

}  // namespace detail

/// All that a generator holds: restoring it repeats the numbers that followed.
struct GeneratorState {
  uint64_t seed = 0;
  /// How many calls have drawn from the generator since it was seeded.
  uint64_t offset = 0;

  bool operator==(const GeneratorState&) const = default;
};

/// A counter-based source of random numbers (Philox4x32-10). Threads may share one. A copy
/// continues from the same state, independently.
class Generator {
 public:
  explicit Generator(uint64_t seed = 0) noexcept : state_{.seed = seed} {}
  Generator(const Generator& other) : state_(other.state()) {}
  Generator& operator=(const Generator& other) {
    set_state(other.state());
    return *this;
  }

  /// Starts again from `seed`.
  void manual_seed(uint64_t seed) { set_state({.seed = seed}); }
  GeneratorState state() const;
  void set_state(const GeneratorState& state);

 private:
  friend struct detail::GeneratorAccess;

  GeneratorState state_;
};

/// The generator of calls that are given none. Its seed starts as 0.
Generator& default_generator();

/// Seeds the default generator.
void manual_seed(uint64_t seed);

/// Uniform on [0, 1); for a complex dtype, each part is.
Tensor rand(const Shape& shape, DType dtype = get_default_dtype(),
            Generator& generator = default_generator());
Tensor rand(const Shape& shape, Generator& generator);

/// Normal with mean 0 and variance 1; for a complex dtype, each part has variance 1/2.
Tensor randn(const Shape& shape, DType dtype = get_default_dtype(),
             Generator& generator = default_generator());
Tensor randn(const Shape& shape, Generator& generator);

/// Integers uniform on [low, high).
Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype = DType::Int64,
               Generator& generator = default_generator());
Tensor randint(int64_t low, int64_t high, const Shape& shape, Generator& generator);

/// The same with x's shape and, by default, its dtype.
Tensor rand_like(const Tensor& x, std::optional<DType> dtype = std::nullopt,
                 Generator& generator = default_generator());
Tensor rand_like(const Tensor& x, Generator& generator);
Tensor randn_like(const Tensor& x, std::optional<DType> dtype = std::nullopt,
                  Generator& generator = default_generator());
Tensor randn_like(const Tensor& x, Generator& generator);
Tensor randint_like(const Tensor& x, int64_t low, int64_t high,
                    std::optional<DType> dtype = std::nullopt,
                    Generator& generator = default_generator());
Tensor randint_like(const Tensor& x, int64_t low, int64_t high, Generator& generator);

/// 0 to n - 1 in random order.
Tensor randperm(int64_t n, DType dtype = DType::Int64, Generator& generator = default_generator());
Tensor randperm(int64_t n, Generator& generator);

/// Ones with probability `p`, else zeros. The pattern is the same for every dtype.
Tensor bernoulli(const Shape& shape, double p, DType dtype = get_default_dtype(),
                 Generator& generator = default_generator());
Tensor bernoulli(const Shape& shape, double p, Generator& generator);

/// The same with a probability for each element, in the dtype of `probabilities`. No gradient.
Tensor bernoulli(const Tensor& probabilities, Generator& generator = default_generator());

struct MultinomialOptions {
  /// An index may be drawn more than once.
  bool replacement = false;
};

/// Draws `count` Int64 indices along the last axis of `weights`, which need not sum to one.
Tensor multinomial(const Tensor& weights, int64_t count = 1, const MultinomialOptions& options = {},
                   Generator& generator = default_generator());
Tensor multinomial(const Tensor& weights, int64_t count, Generator& generator);

TAPEGRAD_MISLEADS("this is the count: write multinomial(weights, count, {.replacement = true})")
Tensor multinomial(const Tensor& weights, detail::Flag auto count) {
  return multinomial(weights, static_cast<int64_t>(count));
}

}  // namespace tapegrad
