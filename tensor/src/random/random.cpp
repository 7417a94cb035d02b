#include <tapegrad/detail/fork_safe_mutex.h>
#include <tapegrad/random.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/random/philox.h"
#include "tensor/src/threads/once.h"
#include "tensor/src/threads/parallel.h"
#include "tensor/src/write_tracking/access_watcher.h"

namespace tapegrad {
namespace {

// One lock for all generators: it is held for a few instructions a call.
constinit detail::ForkSafeMutex generator_mutex;

void check_inexact(DType dtype) {
  if (!is_differentiable(dtype)) {
    fail<DTypeError>("got ", dtype, "; it needs a floating or complex dtype (or use randint)");
  }
}

int significant_bits(DType dtype) {
  switch (real_dtype(dtype)) {
    case DType::Bool: return 0;
    case DType::Float16: return 11;
    case DType::BFloat16: return 8;
    case DType::Float32: return 24;
    default: return 53;
  }
}

/// Throws unless `dtype` holds every integer in [lowest, highest].
void check_holds(int64_t lowest, int64_t highest, DType dtype) {
  check_fits(lowest, dtype);
  check_fits(highest, dtype);
  if (is_integer(dtype)) return;
  const int64_t top = int64_t{1} << significant_bits(dtype);
  const int64_t bottom = dtype == DType::Bool ? 0 : -top;
  if (lowest < bottom || highest > top) {
    fail<DTypeError>(lowest, " to ", highest, " does not fit ", dtype, ", which holds ", bottom,
                     " to ", top, " exactly; use a wider dtype");
  }
}

void check_probability(double p) {
  if (!(p >= 0 && p <= 1)) fail<ValueError>("got probability ", p, "; it must be in [0, 1]");
}

/// Whether each element of a contiguous, floating x is from +0 to 1. Those order as their bits do.
bool are_plainly_probabilities(const Tensor& x) {
  std::atomic<bool> all = true;
  const auto scan = [&]<class Bits>(Bits one) {
    const std::byte* const bytes = bytes_of(x);
    split_work(x.numel(), 0.2, [&](int64_t first, int64_t last) {
      Bits seen = 0;
      for (int64_t i = first; i < last; ++i) {
        Bits bits = 0;
        std::memcpy(&bits, bytes + i * int64_t{sizeof bits}, sizeof bits);
        seen |= static_cast<Bits>(bits | (one - bits));
      }
      if (seen >> (8 * sizeof seen - 1) != 0) all = false;
    });
  };
  switch (x.dtype()) {
    case DType::Float16: scan(Float16(1.0F).bits); break;
    case DType::BFloat16: scan(BFloat16(1.0F).bits); break;
    case DType::Float32: scan(std::bit_cast<uint32_t>(1.0F)); break;
    default: scan(std::bit_cast<uint64_t>(1.0));
  }
  return all;
}

}  // namespace

struct detail::GeneratorAccess {
  static GeneratorState& state(Generator& generator) { return generator.state_; }
};

Stream next_stream(Generator& generator) {
  if (is_watched()) return access_watcher->on_draw(generator);
  const std::lock_guard lock(generator_mutex);
  GeneratorState& state = detail::GeneratorAccess::state(generator);
  return {state.seed, state.offset++};
}

GeneratorState Generator::state() const {
  const std::lock_guard lock(generator_mutex);
  return state_;
}

void Generator::set_state(const GeneratorState& state) {
  if (is_watched() && access_watcher->repeats_changes_to(nullptr)) return;
  const std::lock_guard lock(generator_mutex);
  state_ = state;
}

Generator& default_generator() {
  return once([] { return Generator(); });
}

void manual_seed(uint64_t seed) { default_generator().manual_seed(seed); }

Tensor rand(const Shape& shape, DType dtype, Generator& generator) {
  const OpScope scope("rand");
  check_inexact(dtype);
  Tensor out = allocate(shape, dtype);
  // No more bits than the dtype has, or rounding could give 1.
  kernels::draw_uniform(next_stream(generator), out, significant_bits(dtype));
  return out;
}

Tensor randn(const Shape& shape, DType dtype, Generator& generator) {
  const OpScope scope("randn");
  check_inexact(dtype);
  Tensor out = allocate(shape, dtype);
  kernels::draw_normal(next_stream(generator), out);
  return out;
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype, Generator& generator) {
  const OpScope scope("randint");
  if (low >= high) fail<ValueError>("[", low, ", ", high, ") is empty; high must be above low");
  check_holds(low, high - 1, dtype);
  Tensor out = allocate(shape, dtype);
  kernels::draw_integers(next_stream(generator), out, low, high);
  return out;
}

Tensor randperm(int64_t n, DType dtype, Generator& generator) {
  const OpScope scope("randperm");
  if (n > 0) check_holds(0, n - 1, dtype);
  Tensor out = allocate({n}, dtype);
  const Tensor order = dtype == DType::Int64 ? out : allocate({n}, DType::Int64);
  kernels::draw_permutation(next_stream(generator), order);
  if (dtype != DType::Int64) kernels::copy(out, order);
  return out;
}

Tensor bernoulli(const Shape& shape, double p, DType dtype, Generator& generator) {
  const OpScope scope("bernoulli");
  check_probability(p);
  Tensor out = allocate(shape, dtype);
  kernels::draw_bernoulli(next_stream(generator), out, p);
  return out;
}

Tensor bernoulli(const Tensor& probabilities, Generator& generator) {
  const OpScope scope("bernoulli", {probabilities});
  if (!is_floating(probabilities.dtype())) {
    fail<DTypeError>("got ", probabilities.dtype(), " probabilities; they must be floating");
  }
  const Tensor chances =
      probabilities.is_contiguous() ? probabilities : kernels::copy_of(probabilities);
  if (!are_plainly_probabilities(chances)) {
    const Tensor wide = kernels::copy_of(chances, DType::Float64);
    std::for_each_n(elements<double>(wide), wide.numel(), check_probability);
  }
  Tensor out = allocate(chances.shape(), chances.dtype());
  kernels::draw_bernoulli(next_stream(generator), out, chances);
  return out;
}

Tensor rand_like(const Tensor& x, std::optional<DType> dtype, Generator& generator) {
  const OpScope scope("rand_like", {x});
  return rand(x.shape(), dtype.value_or(x.dtype()), generator);
}

Tensor randn_like(const Tensor& x, std::optional<DType> dtype, Generator& generator) {
  const OpScope scope("randn_like", {x});
  return randn(x.shape(), dtype.value_or(x.dtype()), generator);
}

Tensor randint_like(const Tensor& x, int64_t low, int64_t high, std::optional<DType> dtype,
                    Generator& generator) {
  const OpScope scope("randint_like", {x});
  return randint(low, high, x.shape(), dtype.value_or(x.dtype()), generator);
}

Tensor rand(const Shape& shape, Generator& generator) {
  return rand(shape, get_default_dtype(), generator);
}

Tensor randn(const Shape& shape, Generator& generator) {
  return randn(shape, get_default_dtype(), generator);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, Generator& generator) {
  return randint(low, high, shape, DType::Int64, generator);
}

Tensor randperm(int64_t n, Generator& generator) { return randperm(n, DType::Int64, generator); }

Tensor bernoulli(const Shape& shape, double p, Generator& generator) {
  return bernoulli(shape, p, get_default_dtype(), generator);
}

Tensor rand_like(const Tensor& x, Generator& generator) {
  return rand_like(x, std::nullopt, generator);
}

Tensor randn_like(const Tensor& x, Generator& generator) {
  return randn_like(x, std::nullopt, generator);
}

Tensor randint_like(const Tensor& x, int64_t low, int64_t high, Generator& generator) {
  return randint_like(x, low, high, std::nullopt, generator);
}

}  // namespace tapegrad
