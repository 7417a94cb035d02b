// Internal interface, open to autograd/, ops/src/graphs/, grad_ops/.
#pragma once

#include <type_traits>
#include <utility>

namespace tapegrad {

template <class Signature>
class FunctionRef;

/// A callable parameter that never allocates. It does not outlive the call it is passed to.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F, std::enable_if_t<std::is_class_v<F>, int> = 0>
  FunctionRef(const F& callable)
      : target_{.object = &callable}, call_([](Target target, Args... args) -> Result {
          return (*static_cast<const F*>(target.object))(std::forward<Args>(args)...);
        }) {}

  FunctionRef(Result (*function)(Args...))
      : target_{.function = function}, call_([](Target target, Args... args) -> Result {
          return target.function(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(target_, std::forward<Args>(args)...); }

 private:
  union Target {
    const void* object;
    Result (*function)(Args...);
  };

  Target target_;
  Result (*call_)(Target, Args...);
};

}  // namespace tapegrad
