#include "python/src/binding/binder.h"

#include <array>
#include <deque>
#include <stdexcept>
#include <string_view>

#include "python/src/binding/signature.h"

namespace tapegrad::python {
namespace {

constexpr size_t kMostParameters = 9;

/// Moves each alias that was given to the place of its parameter, and drops the aliases.
std::span<nb::handle> without_aliases(const Function& function, std::span<nb::handle> arguments) {
  const size_t count = arguments.size() - function.aliased.size();
  for (size_t alias = count; alias < arguments.size(); ++alias) {
    if (arguments[alias].is_none()) continue;
    const size_t position = function.aliased[alias - count];
    if (!arguments[position].is_none() && !arguments[position].is(Py_False)) {
      throw DTypeError(function.name + ": got both " + function.parameters[position] + " and " +
                       function.parameters[alias] + ", which are two names of one parameter");
    }
    arguments[position] = arguments[alias];
  }
  return arguments.first(count);
}

nb::object call_function(const Function& function, std::span<nb::handle> arguments) {
  if (!function.aliased.empty()) arguments = without_aliases(function, arguments);
  if (function.is_operator && !is_operand(arguments[1])) return nb::not_implemented();
  if (function.reflected) std::swap(arguments[0], arguments[1]);
  Call call{function, arguments};
  if (function.in_place && tensor_in(arguments[0]) == nullptr) {
    Argument{call, 0, arguments[0]}.refuse("a Tensor to write to");
  }
  nb::object result = function.invoke(call);
  return function.in_place ? nb::borrow(arguments[0]) : result;
}

/// What nanobind needs to know to make a function.
struct Definition {
  const Function* function;
  const Signature& signature;
  const char* text;
  const char* doc;
  nb::handle scope;
  nb::handle globals;
};

auto describe(const Definition& definition, size_t position) {
  const Signature::Parameter& parameter = definition.signature.parameters[position];
  nb::object default_value;
  if (!parameter.default_value.empty()) {
    PyObject* globals = definition.globals.ptr();
    default_value =
        nb::steal(PyRun_String(parameter.default_value.c_str(), Py_eval_input, globals, globals));
    if (!default_value.is_valid()) throw nb::python_error();
  }
  using AcceptsNone = decltype(nb::arg() = nb::none());
  return AcceptsNone(nb::arg(parameter.name.c_str()), std::move(default_value));
}

template <size_t>
using Handle = nb::handle;

/// nanobind matches keywords and defaults to positions; every value then arrives unconverted.
template <bool IsMethod, size_t... Position>
nb::object create(const Definition& definition, std::index_sequence<Position...>) {
  const Function* function = definition.function;
  const nb::name name(definition.signature.name.c_str());
  if constexpr (IsMethod) {
    const auto forward = [function](nb::handle self, Handle<Position>... values) {
      std::array<nb::handle, sizeof...(Position) + 1> arguments{self, values...};
      return call_function(*function, arguments);
    };
    return nb::cpp_function(forward, nb::is_method(), nb::scope(definition.scope), name,
                            nb::sig(definition.text), definition.doc,
                            describe(definition, Position + 1)...);
  } else {
    const auto forward = [function](Handle<Position>... values) {
      std::array<nb::handle, sizeof...(Position)> arguments{values...};
      return call_function(*function, arguments);
    };
    return nb::cpp_function(forward, nb::scope(definition.scope), name, nb::sig(definition.text),
                            definition.doc, describe(definition, Position)...);
  }
}

template <bool IsMethod, size_t Count = 0>
nb::object create(const Definition& definition) {
  if (definition.signature.parameters.size() == Count + (IsMethod ? 1 : 0)) {
    return create<IsMethod>(definition, std::make_index_sequence<Count>());
  }
  if constexpr (Count < kMostParameters) return create<IsMethod, Count + 1>(definition);
  throw std::logic_error(std::string("too many parameters: ") + definition.text);
}

}  // namespace

nb::object Binder::define(Place place, const std::string& signature, const char* doc,
                          const Target& target, Function traits) const {
  // Never destroyed: a daemon thread may call a function while the process exits.
  static auto& functions = *new std::deque<Function>;

  const Signature parsed = Signature::parse(signature, target.takes_, target.gives_);
  Function& function = functions.emplace_back(std::move(traits));
  function.name = parsed.name.substr(parsed.name.starts_with("__") ? 0 : parsed.name[0] == '_');
  for (const auto& parameter : parsed.parameters) {
    function.parameters.push_back(parameter.name);
    if (parameter.alias_of) function.aliased.push_back(*parameter.alias_of);
  }
  function.target = target.function_;
  function.invoke = target.invoke_;
  function.in_place |=
      parsed.name.ends_with('_') && !parsed.name.ends_with("__") && parsed.result == "Tensor";

  const std::string text = parsed.text(place != Place::Module, function.in_place);
  const nb::object globals = module_.attr("__dict__");
  if (place == Place::Module) {
    return create<false>({&function, parsed, text.c_str(), doc, module_, globals});
  }
  nb::object method = create<true>({&function, parsed, text.c_str(), doc, type_, globals});
  if (place == Place::Property) nb::delattr(type_, parsed.name.c_str());
  return method;
}

nb::object Target::result_of(const Call& call, Tensor result) {
  const Tensor* const first = call.arguments.empty() ? nullptr : tensor_in(call.arguments[0]);
  // Each tensor has a shape of its own.
  if (first != nullptr && first->defined() && result.defined() &&
      &first->shape() == &result.shape()) {
    return nb::borrow(call.arguments[0]);
  }
  return to_python(std::move(result));
}

void Binder::function(const char* signature, const char* doc, const Target& target) const {
  define(Place::Module, signature, doc, target);
}

void Binder::long_function(const char* signature, const char* doc, const Target& target) const {
  define(Place::Module, signature, doc, target, {.is_long = true});
}

void Binder::op(const char* signature, const char* doc, const Target& target) const {
  function(signature, doc, target);
  method(signature, doc, target);
}

void Binder::method(const char* signature, const char* doc, const Target& target) const {
  define(Place::Class, signature, doc, target);
}

void Binder::long_method(const char* signature, const char* doc, const Target& target) const {
  define(Place::Class, signature, doc, target, {.is_long = true});
}

void Binder::binary_operator(const char* name, const Target& target) const {
  define(Place::Class, std::string("__") + name + "__(x, other)", "", target,
         {.is_operator = true});
}

void Binder::arithmetic_operator(const char* name, const Target& target,
                                 const Target& in_place) const {
  binary_operator(name, target);
  define(Place::Class, std::string("__r") + name + "__(x, other)", "", target,
         {.is_operator = true, .reflected = true});
  define(Place::Class, std::string("__i") + name + "__(x, other)", "", in_place,
         {.in_place = true});
}

void Binder::property(const char* signature, const char* doc, const Target& getter) const {
  const nb::object get = define(Place::Property, signature, doc, getter);
  const nb::object name = get.attr("__name__");
  type_.attr(name) = nb::handle(&PyProperty_Type)(get, nb::none(), nb::none(), doc);
}

void Binder::property(const char* signature, const char* doc, const Target& getter,
                      const char* setter_signature, const Target& setter) const {
  const nb::object get = define(Place::Property, signature, doc, getter);
  const nb::object set = define(Place::Property, setter_signature, "", setter);
  const nb::object name = get.attr("__name__");
  type_.attr(name) = nb::handle(&PyProperty_Type)(get, set, nb::none(), doc);
}

}  // namespace tapegrad::python
