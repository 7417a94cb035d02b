#include "python/src/binding/interpreter.h"

#include <tapegrad/detail/fork_safe_mutex.h>
#include <tapegrad/errors.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace tapegrad::python {
namespace {

struct References {
  std::vector<PyObject*> queued;
  std::set<PyObject**> callbacks;
};

constinit detail::ForkSafeMutex references_mutex;

/// Needs the mutex. Never destroyed, since tensors may outlive static objects.
References& references() {
  static constinit References* instance = nullptr;
  if (instance == nullptr) instance = new References;
  return *instance;
}

std::atomic<bool> any_queued = false;
thread_local int open_scopes = 0;

/// What these objects release in turn waits for the next round, so a chain of any length is freed
/// without recursion.
void release_queued() noexcept {
  thread_local bool is_releasing = false;
  if (std::exchange(is_releasing, true)) return;
  const nb::error_scope keep_pending_error;
  while (any_queued) {
    std::vector<PyObject*> objects;
    {
      const std::lock_guard lock(references_mutex);
      objects.swap(references().queued);
      any_queued = false;
    }
    for (PyObject* object : objects) Py_DECREF(object);
  }
  is_releasing = false;
}

void release(PyObject** slot) noexcept {
  const bool safe_now = open_scopes == 0 && nb::is_alive() && PyGILState_Check() != 0;
  std::unique_lock lock(references_mutex);
  references().callbacks.erase(slot);
  PyObject* const object = *slot;
  delete slot;
  if (object == nullptr) return;
  references().queued.push_back(object);
  any_queued = true;
  lock.unlock();
  if (safe_now) release_queued();
}

void resume(PyThreadState* thread) noexcept {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    wait_for_exit();
  }
}

/// The frame's file as a string that is never freed, or null if it is part of this package.
const char* interned_file_name(PyFrameObject* frame) {
  static const nb::handle names = nb::dict().release();
  const auto code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const nb::handle file = reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename;
  PyObject* name = PyDict_GetItem(names.ptr(), file.ptr());
  if (name == nullptr) {
    const nb::object lasting = package_attribute("_call_site", "name_to_blame")(file);
    name = PyDict_SetDefault(names.ptr(), file.ptr(), lasting.ptr());
    if (name == nullptr) throw nb::python_error();
  }
  return name == Py_None ? nullptr : PyBytes_AsString(name);
}

const char* error_name(const Error& error) {
  if (dynamic_cast<const IndexError*>(&error) != nullptr) return "IndexError";
  if (dynamic_cast<const ShapeError*>(&error) != nullptr) return "ShapeError";
  if (dynamic_cast<const DTypeError*>(&error) != nullptr) return "DTypeError";
  if (dynamic_cast<const ValueError*>(&error) != nullptr) return "ValueError";
  if (dynamic_cast<const AutogradError*>(&error) != nullptr) return "AutogradError";
  if (dynamic_cast<const FileError*>(&error) != nullptr) return "FileError";
  if (dynamic_cast<const OutOfMemoryError*>(&error) != nullptr) return "OutOfMemoryError";
  return "Error";
}

/// A message may quote a path or a file's bytes, which need not be UTF-8.
nb::object decoded(std::string_view message) {
  return nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
}

}  // namespace

void wait_for_exit() noexcept {
  for (;;) pause();
}

LibraryScope::LibraryScope(bool release_gil) noexcept
    : suspended_(release_gil ? PyEval_SaveThread() : nullptr) {
  ++open_scopes;
}

LibraryScope::~LibraryScope() {
  --open_scopes;
  if (suspended_ != nullptr) resume(suspended_);
  if (any_queued.load(std::memory_order_relaxed)) release_queued();
}

Kept::Kept(nb::handle object) : object_(new PyObject*(nullptr), release) {
  *object_ = object.inc_ref().ptr();
}

Kept Kept::owner(nb::handle object) { return Kept(object); }

Kept Kept::callback(nb::handle object) {
  Kept kept(object);
  const std::lock_guard lock(references_mutex);
  references().callbacks.insert(kept.object_.get());
  return kept;
}

nb::object Kept::get() const {
  if (*object_ == nullptr) {
    throw AutogradError("backward: Python is exiting, so hooks and custom ops are gone");
  }
  return nb::borrow(*object_);
}

void drop_callbacks() {
  {
    const std::lock_guard lock(references_mutex);
    for (PyObject** slot : std::exchange(references().callbacks, {})) {
      references().queued.push_back(std::exchange(*slot, nullptr));
      any_queued = true;
    }
  }
  release_queued();
}

CallSite python_call_site() {
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame.is_valid()) {
    auto* running = reinterpret_cast<PyFrameObject*>(frame.ptr());
    if (const char* file = interned_file_name(running))
      return {file, PyFrame_GetLineNumber(running)};
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(running)));
  }
  return {"<python>", 0};
}

nb::object package_attribute(const char* module, const char* name) {
  const nb::str path((std::string("tapegrad.") + module).c_str());
  // Importing it again would take microseconds.
  PyObject* loaded = PyImport_GetModule(path.ptr());
  return (loaded != nullptr ? nb::steal(loaded) : nb::module_::import_(path)).attr(name);
}

void translate_errors() {
  static const nb::handle errors = nb::module_::import_("tapegrad.errors").release();
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const nb::object text = decoded(error.what());
      const auto* file_error = dynamic_cast<const FileError*>(&error);
      if (file_error != nullptr && file_error->code()) {
        const nb::object made = errors.attr("_file_error")(text, file_error->code().value());
        return PyErr_SetObject(made.type().ptr(), made.ptr());
      }
      PyErr_SetObject(nb::getattr(errors, error_name(error), PyExc_RuntimeError).ptr(), text.ptr());
    }
  });
}

void warn_in_python(const std::string& message) {
  with_gil([&] { return package_attribute("_call_site", "warn")(decoded(message)).is_none(); });
}

}  // namespace tapegrad::python
