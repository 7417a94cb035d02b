#include <tapegrad/detail/fork_safe_mutex.h>
#include <tapegrad/random.h>

#include <mutex>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/loops/function_ref.h"
#include "tensor/src/random/philox.h"
#include "tensor/src/threads/once.h"

namespace tapegrad {
namespace {

// One lock for all generators: it is held for a few instructions a call.
constinit detail::ForkSafeMutex generator_mutex;

/// A result that `draw` writes in the dtype `drawn`.
Tensor draw_as(const Shape& shape, DType dtype, DType drawn, Generator& generator,
               FunctionRef<void(Stream, const Tensor&)> draw) {
  Tensor out = allocate(shape, dtype);
  const Tensor values = drawn == dtype ? out : allocate(shape, drawn);
  draw(next_stream(generator), values);
  if (drawn != dtype) kernels::copy(out, values);
  return out;
}

void check_inexact(DType dtype) {
  if (!is_differentiable(dtype)) {
    fail<DTypeError>("got ", dtype, "; it needs a floating or complex dtype (or use randint)");
  }
}

/// A complex element counts as two.
int64_t real_count(const Tensor& x) { return x.numel() * (is_complex(x.dtype()) ? 2 : 1); }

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

}  // namespace

struct detail::GeneratorAccess {
  static GeneratorState& state(Generator& generator) { return generator.state_; }
};

Stream next_stream(Generator& generator) {
  const std::lock_guard lock(generator_mutex);
  GeneratorState& state = detail::GeneratorAccess::state(generator);
  return {state.seed, state.offset++};
}

GeneratorState Generator::state() const {
  const std::lock_guard lock(generator_mutex);
  return state_;
}

void Generator::set_state(const GeneratorState& state) {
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
  return draw_as(shape, dtype, compute_dtype(dtype), generator,
                 [&](Stream stream, const Tensor& to) {
                   if (real_dtype(dtype) == DType::Float64) {
                     kernels::draw_uniform(stream, elements<double>(to), real_count(to));
                   } else {
                     // No more bits than the dtype has, or rounding could give 1.
                     kernels::draw_uniform(stream, elements<float>(to), real_count(to),
                                           significant_bits(dtype));
                   }
                 });
}

Tensor randn(const Shape& shape, DType dtype, Generator& generator) {
  const OpScope scope("randn");
  check_inexact(dtype);
  const double variance = is_complex(dtype) ? 0.5 : 1;
  return draw_as(shape, dtype, compute_dtype(dtype), generator,
                 [&](Stream stream, const Tensor& to) {
                   if (real_dtype(dtype) == DType::Float64) {
                     kernels::draw_normal(stream, elements<double>(to), real_count(to), variance);
                   } else {
                     kernels::draw_normal(stream, elements<float>(to), real_count(to), variance);
                   }
                 });
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype, Generator& generator) {
  const OpScope scope("randint");
  if (low >= high) fail<ValueError>("[", low, ", ", high, ") is empty; high must be above low");
  check_holds(low, high - 1, dtype);
  return draw_as(shape, dtype, DType::Int64, generator, [&](Stream stream, const Tensor& to) {
    kernels::draw_integers(stream, elements<int64_t>(to), to.numel(), low, high);
  });
}

Tensor randperm(int64_t n, DType dtype, Generator& generator) {
  const OpScope scope("randperm");
  if (n > 0) check_holds(0, n - 1, dtype);
  return draw_as({n}, dtype, DType::Int64, generator, [&](Stream stream, const Tensor& to) {
    kernels::draw_permutation(stream, elements<int64_t>(to), n);
  });
}

Tensor bernoulli(const Shape& shape, double p, DType dtype, Generator& generator) {
  const OpScope scope("bernoulli");
  check_probability(p);
  const DType drawn = dtype == DType::Float32 ? dtype : DType::Bool;
  return draw_as(shape, dtype, drawn, generator, [&](Stream stream, const Tensor& to) {
    if (drawn == DType::Bool) {
      kernels::draw_bernoulli(stream, elements<bool>(to), to.numel(), p);
    } else {
      kernels::draw_bernoulli(stream, elements<float>(to), to.numel(), p);
    }
  });
}

Tensor bernoulli(const Tensor& probabilities, Generator& generator) {
  const OpScope scope("bernoulli", {probabilities});
  if (!is_floating(probabilities.dtype())) {
    fail<DTypeError>("got ", probabilities.dtype(), " probabilities; they must be floating");
  }
  const Tensor wide = kernels::copy_of(probabilities, DType::Float64);
  const double* p = elements<double>(wide);
  const int64_t count = wide.numel();
  for (int64_t i = 0; i < count; ++i) check_probability(p[i]);
  return draw_as(wide.shape(), probabilities.dtype(), DType::Float64, generator,
                 [&](Stream stream, const Tensor& to) {
                   auto* values = elements<double>(to);
                   kernels::draw_uniform(stream, values, count);
                   for (int64_t i = 0; i < count; ++i) values[i] = values[i] < p[i] ? 1 : 0;
                 });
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
  return rand(shape, DType::Float32, generator);
}

Tensor randn(const Shape& shape, Generator& generator) {
  return randn(shape, DType::Float32, generator);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, Generator& generator) {
  return randint(low, high, shape, DType::Int64, generator);
}

Tensor randperm(int64_t n, Generator& generator) { return randperm(n, DType::Int64, generator); }

Tensor bernoulli(const Shape& shape, double p, Generator& generator) {
  return bernoulli(shape, p, DType::Float32, generator);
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
