#pragma once

#include <nanobind/nanobind.h>
#include <tapegrad/call_site.h>

#include <exception>
#include <memory>
#include <string>

// Note [Crossing the GIL]
// The library may drop a hook or a borrowed buffer while it holds one of its locks, with or without
// the GIL. Waiting for the GIL there, or running a finalizer, could deadlock. So inside a
// LibraryScope a Python reference is only queued, and it is released when a scope ends.
namespace tapegrad::python {

namespace nb = nanobind;

/// Brackets a call into the library. With `release_gil`, other Python threads run meanwhile.
class LibraryScope {
 public:
  explicit LibraryScope(bool release_gil) noexcept;
  LibraryScope(const LibraryScope&) = delete;
  LibraryScope& operator=(const LibraryScope&) = delete;
  ~LibraryScope();

 private:
  PyThreadState* suspended_;
};

template <class Body>
auto without_gil(const Body& body) {
  const LibraryScope scope(true);
  return body();
}

/// An exiting interpreter ends a daemon thread by unwinding it, which would abort in C++ code. The
/// thread waits here instead.
[[noreturn]] void wait_for_exit() noexcept;

/// Runs `body`, which calls back into Python, on a thread that may not hold the GIL.
template <class Body>
auto with_gil(const Body& body) {
  PyGILState_STATE state{};
  try {
    state = PyGILState_Ensure();
    auto result = body();
    PyGILState_Release(state);
    return result;
  } catch (...) {
    if (!std::current_exception()) wait_for_exit();
    PyGILState_Release(state);
    throw;
  }
}

/// A strong reference to a Python object, held by the library. It may be copied and destroyed
/// without the GIL.
class Kept {
 public:
  /// For the owner of a buffer, which must live as long as any copy of this.
  static Kept owner(nb::handle object);
  /// For a callable, which may refer back to the tensor that keeps it. Python's collector cannot
  /// see such a cycle, so `drop_callbacks` breaks it.
  static Kept callback(nb::handle object);

  /// Needs the GIL.
  nb::object get() const;

 private:
  explicit Kept(nb::handle object);

  std::shared_ptr<PyObject*> object_;
};

/// Releases every callback. Runs when the interpreter exits.
void drop_callbacks();

/// The innermost line of Python that is running outside this package.
CallSite python_call_site();

/// `module.name`, for a module of this package.
nb::object package_attribute(const char* module, const char* name);

/// Translates each of the library's errors to the class of the same name in errors.py.
void translate_errors();

/// Raises a Python warning at the user's line. Needs no GIL. Throws if a filter makes it an error.
void warn_in_python(const std::string& message);

}  // namespace tapegrad::python
