#pragma once

#include <cstddef>
#include <initializer_list>
#include <type_traits>
#include <utility>

#include "python/src/binding/from_python.h"
#include "python/src/binding/to_python.h"

namespace tapegrad::python {

/// Any C++ function, as Python will call it. Code is generated once for each C++ signature, not
/// for each function, which keeps the module quick to compile.
///
/// A last parameter of type CallSite is filled with the Python caller's line. A function that takes
/// or returns Python objects runs with the GIL; any other releases it when its arguments are large.
class Target {
 public:
  template <class Result, class... Parameters>
  Target(Result (*function)(Parameters...))
      : function_(reinterpret_cast<void (*)()>(function)),
        invoke_(&invoke<Result, Parameters...>),
        takes_(kAllTake<std::decay_t<Parameters>...>),
        gives_(kGives<Result>) {}

  /// For a lambda without captures.
  template <class Lambda, class = decltype(&Lambda::operator())>
  Target(Lambda lambda) : Target(+lambda) {}

 private:
  friend class Binder;

  template <class... Parameters>
  static constexpr const char* kAllTake[] = {kTakes<Parameters>..., nullptr};

  template <class T>
  static constexpr bool kNeedsGil = std::is_base_of_v<nb::handle, T> || std::is_same_v<T, Argument>;

  template <class Result, class... Parameters>
  static nb::object invoke(Call& call) {
    return [&]<size_t... Position>(std::index_sequence<Position...>) {
      return run<Result, Parameters...>(
          call, read(argument_at(call, Position), As<std::decay_t<Parameters>>())...);
    }
    (std::index_sequence_for<Parameters...>());
  }

  template <class Result, class... Parameters, class... Values>
  static nb::object run(const Call& call, Values&&... values) {
    constexpr bool needs_gil = (kNeedsGil<Result> || ... || kNeedsGil<std::decay_t<Parameters>>);
    const auto in_scope = [&] {
      const LibraryScope scope(!needs_gil && call.is_long());
      return reinterpret_cast<Result (*)(Parameters...)>(call.function.target)(values...);
    };
    if constexpr (std::is_void_v<Result>) {
      in_scope();
      return nb::none();
    } else if constexpr (std::is_same_v<Result, Tensor>) {
      return result_of(call, in_scope());
    } else {
      return to_python(in_scope());
    }
  }

  /// The first argument itself, if the function returned that.
  static nb::object result_of(const Call& call, Tensor result);

  static Argument argument_at(Call& call, size_t position) {
    return {call, position, position < call.arguments.size() ? call.arguments[position] : nullptr};
  }

  void (*function_)();
  nb::object (*invoke_)(Call&);
  const char* const* takes_;
  const char* gives_;
};

/// Adds functions to the module and members to a class.
///
/// A signature is written as in Python: "gather(x, index, axis=0)". Annotations come from the C++
/// types unless written out. An op whose name ends in an underscore works in place.
class Binder {
 public:
  Binder(nb::module_ module, nb::handle type) : module_(std::move(module)), type_(type) {}

  const nb::module_& module() const { return module_; }

  void function(const char* signature, const char* doc, const Target& target) const;
  /// A function that always releases the GIL.
  void long_function(const char* signature, const char* doc, const Target& target) const;
  /// A function that is also a method of its first argument.
  void op(const char* signature, const char* doc, const Target& target) const;
  void method(const char* signature, const char* doc, const Target& target) const;
  void long_method(const char* signature, const char* doc, const Target& target) const;
  /// `__NAME__`, which leaves operands of foreign types to their own methods.
  void binary_operator(const char* name, const Target& target) const;
  /// `__NAME__`, `__rNAME__` and `__iNAME__`.
  void arithmetic_operator(const char* name, const Target& target, const Target& in_place) const;
  void property(const char* signature, const char* doc, const Target& getter) const;
  void property(const char* signature, const char* doc, const Target& getter,
                const char* setter_signature, const Target& setter) const;

 private:
  enum class Place { Module, Class, Property };

  nb::object define(Place place, const std::string& signature, const char* doc,
                    const Target& target, Function traits = {}) const;

  nb::module_ module_;
  nb::handle type_;
};

// The commonest parameters of bound functions.
using Self = const OwnTensor&;
using In = const Tensor&;
using Maybe = const MaybeTensor&;

inline Tensor or_undefined(Maybe x) { return x.value_or(Tensor()); }

// One function for each source file, and each for one part of the API.
void bind_tensor(const Binder& bind);
void bind_copying(const Binder& bind);
void bind_subscripts(const Binder& bind);
void bind_creation(const Binder& bind);
void bind_maths(const Binder& bind);
void bind_fuse(const Binder& bind);
void bind_indexing(const Binder& bind);
void bind_graphs(const Binder& bind);
void bind_views(const Binder& bind);
void bind_arrays(const Binder& bind);
void bind_sorting(const Binder& bind);
void bind_reductions(const Binder& bind);
void bind_linalg(const Binder& bind);
void bind_decompositions(const Binder& bind);
void bind_softmax(const Binder& bind);
void bind_attention(const Binder& bind);
void bind_convolution(const Binder& bind);
void bind_normalization(const Binder& bind);
void bind_autograd(const Binder& bind);
void bind_derivatives(const Binder& bind);
void bind_recompute(const Binder& bind);
void bind_gradcheck(const Binder& bind);
void bind_check_gradient(const Binder& bind);
void bind_runtime(const Binder& bind);
void bind_modules(const nb::module_& module);
void bind_layers(const nb::module_& module);
void bind_nn_functions(const nb::module_& module);
void bind_optim(const nb::module_& module);
void bind_profiler(const nb::module_& module);

}  // namespace tapegrad::python
