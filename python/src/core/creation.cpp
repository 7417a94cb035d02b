// New tensors, random ones included.

#include <tapegrad/creation.h>
#include <tapegrad/modes.h>
#include <tapegrad/random.h>

#include <optional>

#include "python/src/binding/arrays.h"
#include "python/src/binding/binder.h"

namespace tapegrad::python {
namespace {

template <Tensor (*Make)(const Shape&, DType)>
Tensor filled(const Shape& shape, MaybeDType dtype, bool requires_grad) {
  return Make(shape, dtype.value_or(get_default_dtype())).requires_grad_(requires_grad);
}

template <Tensor (*Draw)(const Shape&, DType, Generator&)>
Tensor drawn(const Shape& shape, MaybeDType dtype, Generator& generator, bool requires_grad) {
  return Draw(shape, dtype.value_or(get_default_dtype()), generator).requires_grad_(requires_grad);
}

Tensor new_tensor(Argument data, MaybeDType dtype, bool requires_grad) {
  const bool loses_gradient = is_grad_enabled() && contains_tracked_tensor(data.value);
  // Else NumPy's reading of each item would warn as well.
  std::optional<NoGradGuard> no_grad;
  if (loses_gradient) no_grad.emplace();
  const Tensor copy = copy_of_array(data.value, data.label(), dtype, std::nullopt);
  no_grad.reset();
  if (loses_gradient && (is_floating(copy.dtype()) || is_complex(copy.dtype()))) {
    warn_in_python(
        "tensor: the copy has no history, so the tracked tensors in it get no gradient; use "
        "stack() or clone() to keep it, or pass their detach()");
  }
  return copy.requires_grad_(requires_grad);
}

void bind_makers(const Binder& bind) {
  bind.function("tensor(array: TensorLike, dtype=None, requires_grad=False)",
                "A copy of an array, a nested list or a number. An array keeps its dtype; Python's "
                "numbers give bool, int64, the default dtype or the complex one that holds it.",
                new_tensor);
  bind.function("_leaves_of(data) -> tuple[str, list[Any]]", "", leaves_of);
  bind.function("from_dlpack(source)",
                "Shares the memory of an array that has __dlpack__. For a Tensor it is detach().",
                from_dlpack);
  bind.function("empty(shape, dtype=None, requires_grad=False)",
                "A tensor whose elements are not set.", filled<empty>);
  bind.function("zeros(shape, dtype=None, requires_grad=False)",
                "Zeros, in the default dtype unless one is given.", filled<zeros>);
  bind.function("ones(shape, dtype=None, requires_grad=False)",
                "Ones, in the default dtype unless one is given.", filled<ones>);
  bind.function("full(shape, value, dtype=None, requires_grad=False)", "One value throughout.",
                [](const Shape& shape, const Scalar& value, MaybeDType dtype, bool requires_grad) {
                  return full(shape, value, dtype).requires_grad_(requires_grad);
                });
  bind.op("empty_like(x, dtype=None)", "empty() with x's shape and dtype.", empty_like);
  bind.op("zeros_like(x, dtype=None)", "Zeros with x's shape and dtype.", zeros_like);
  bind.op("ones_like(x, dtype=None)", "Ones with x's shape and dtype.", ones_like);
  bind.op("full_like(x, value, dtype=None)", "One value, with x's shape and dtype.", full_like);
  bind.long_function("arange(start, stop=None, step=1, dtype=None)",
                     "start, start + step, ... short of stop. With one bound, from 0 to that.",
                     [](const Scalar& start, const std::optional<Scalar>& stop, const Scalar& step,
                        MaybeDType dtype) {
                       return stop ? arange(start, *stop, step, dtype)
                                   : arange(0, start, step, dtype);
                     });
  bind.function("linspace(start, stop, count, dtype=None)",
                "Evenly spaced values from start to stop, both included.", linspace);
  bind.long_function("eye(rows, columns=None, dtype=None)", "Ones on the diagonal, else zeros.",
                     [](int64_t rows, std::optional<int64_t> columns, MaybeDType dtype) {
                       return eye(rows, columns.value_or(rows),
                                  dtype.value_or(get_default_dtype()));
                     });
}

void bind_generator(const Binder& bind) {
  nb::class_<Generator> type(bind.module(), "Generator",
                             "A counter-based source of random numbers. Threads may share one.");
  type.def(nb::init<uint64_t>(), nb::arg("seed") = 0);
  const Binder members(bind.module(), type);
  members.method("manual_seed(generator, seed)", "Starts again from seed.",
                 [](Generator& generator, uint64_t seed) { generator.manual_seed(seed); });
  members.method("state(generator) -> GeneratorState", "All that the generator holds.",
                 [](Generator& generator) -> nb::object {
                   const GeneratorState state = generator.state();
                   return package_attribute("_results", "GeneratorState")(state.seed, state.offset);
                 });
  members.method("set_state(generator, state: GeneratorState)",
                 "Repeats the numbers that followed this state.",
                 [](Generator& generator, Argument state) {
                   const nb::object seed = state.value[0], offset = state.value[1];
                   generator.set_state({read(state.item(seed), As<uint64_t>()),
                                        read(state.item(offset), As<uint64_t>())});
                 });
  members.method("__reduce__(generator) -> tuple[Any, ...]", "", [](nb::handle self) -> nb::object {
    return package_attribute("_copying", "reduce_generator")(self);
  });
  bind.function("default_generator() -> Generator", "The generator of calls that are given none.",
                [] { return nb::cast(&default_generator(), nb::rv_policy::reference); });
  bind.function("manual_seed(seed)", "Seeds the default generator.", manual_seed);
}

void bind_random(const Binder& bind) {
  bind.function("rand(shape, dtype=None, generator=None, requires_grad=False)",
                "Uniform on [0, 1).", drawn<rand>);
  bind.function("randn(shape, dtype=None, generator=None, requires_grad=False)",
                "Normal with mean 0 and variance 1.", drawn<randn>);
  bind.function(
      "randint(low, high, shape, dtype=None, generator=None)", "Integers uniform on [low, high).",
      [](int64_t low, int64_t high, const Shape& shape, MaybeDType dtype, Generator& generator) {
        return randint(low, high, shape, dtype.value_or(DType::Int64), generator);
      });
  using Like = Tensor (*)(const Tensor&, MaybeDType, Generator&);
  bind.op("rand_like(x, dtype=None, generator=None)", "rand() with x's shape and dtype.",
          Like{rand_like});
  bind.op("randn_like(x, dtype=None, generator=None)", "randn() with x's shape and dtype.",
          Like{randn_like});
  bind.op("randint_like(x, low, high, dtype=None, generator=None)",
          "randint() with x's shape and dtype.",
          [](const Tensor& x, int64_t low, int64_t high, MaybeDType dtype, Generator& generator) {
            return randint_like(x, low, high, dtype, generator);
          });
  bind.function("randperm(n, dtype=None, generator=None)", "0 to n - 1 in random order.",
                [](int64_t n, MaybeDType dtype, Generator& generator) {
                  return randperm(n, dtype.value_or(DType::Int64), generator);
                });
  bind.op(
      "bernoulli(probabilities, generator=None)",
      "Ones with a probability for each element, else zeros.",
      [](const Tensor& chances, Generator& generator) { return bernoulli(chances, generator); });
  bind.op("multinomial(weights, count=1, replacement=False, generator=None)",
          "Draws int64 indices along the last axis of weights, which need not sum to one.",
          [](const Tensor& weights, int64_t count, bool replacement, Generator& generator) {
            return multinomial(weights, count, {.replacement = replacement}, generator);
          });
}

}  // namespace

void bind_creation(const Binder& bind) {
  bind_makers(bind);
  bind_generator(bind);
  bind_random(bind);
}

}  // namespace tapegrad::python
