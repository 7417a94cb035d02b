// What tapegrad.profiler is built on.

#include <tapegrad/profiler.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

ProfilerGuard& read(Argument argument, As<ProfilerGuard>) {
  return read_instance<ProfilerGuard>(argument, "a profiler");
}

namespace {

nb::object start(int64_t max_trace_events) {
  return nb::cast(new ProfilerGuard({max_trace_events}), nb::rv_policy::take_ownership);
}

nb::object ops(ProfilerGuard& self) {
  const nb::object type = package_attribute("_results", "OpProfile");
  nb::list list;
  for (const OpProfile& op : self.ops()) {
    list.append(type(to_python(op.name), op.backward, op.calls, op.seconds, op.bytes));
  }
  return list;
}

}  // namespace

void bind_profiler(const nb::module_& module) {
  const Binder bind(module, nb::class_<ProfilerGuard>(module, "NativeProfiler"));
  bind.function("start_profiler(max_trace_events) -> NativeProfiler", "", start);
  bind.method("stop(profiler)", "", [](ProfilerGuard& self) { self.stop(); });
  bind.method("ops(profiler) -> list[OpProfile]", "", ops);
  bind.method("table(profiler)", "", [](ProfilerGuard& self) { return self.table(); });
  bind.long_method("chrome_trace(profiler)", "",
                   [](ProfilerGuard& self) { return self.chrome_trace(); });
  bind.long_method("save_chrome_trace(profiler, path)", "",
                   [](ProfilerGuard& self, const Path& path) { self.save_chrome_trace(path); });
}

}  // namespace tapegrad::python
