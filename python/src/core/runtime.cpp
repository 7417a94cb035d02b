// Threads, memory, dtypes and files.

#include <tapegrad/io.h>
#include <tapegrad/runtime.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <string>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

/// Remembers its file, which a copy opens again.
template <class Reader>
struct ReaderWithPath : Reader {
  explicit ReaderWithPath(const Path& given)
      : Reader(given), path(std::filesystem::absolute(given.string()).string()) {}

  std::string path;
};

template <class Reader>
const ReaderWithPath<Reader>& read(Argument argument, As<ReaderWithPath<Reader>>) {
  return read_instance<ReaderWithPath<Reader>>(argument, "a reader");
}

AnyReader read(Argument argument, As<AnyReader>) {
  using Npz = ReaderWithPath<NpzReader>;
  if (nb::isinstance<Npz>(argument.value)) return {read(argument, As<Npz>())};
  return {read(argument, As<ReaderWithPath<SafetensorsReader>>())};
}

namespace {

nb::object dict_of(const Metadata& metadata) {
  nb::dict dict;
  for (const auto& [key, text] : metadata) dict[to_python(key)] = to_python(text);
  return dict;
}

nb::object load_with_metadata(const Path& path) {
  const SafetensorsFile file = without_gil([&] { return load_safetensors_with_metadata(path); });
  return package_attribute("_results", "SafetensorsFile")(to_python(file.tensors),
                                                          dict_of(file.metadata));
}

template <class Format>
Binder bind_reader(const nb::module_& module, const char* type_name, const char* doc) {
  using Reader = ReaderWithPath<Format>;
  nb::class_<Reader> type(module, type_name, doc);
  const auto open = [](Reader* self, nb::handle path) {
    const nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(path));
    const std::string name(encoded.c_str(), encoded.size());
    new (self) Reader(without_gil([&] { return Reader(name); }));
  };
  type.def("__init__", open, nb::arg("path"),
           nb::sig("def __init__(self, path: PathLike) -> None"));
  using Name = const std::string&;
  Binder members(module, type);
  members.method("names(reader) -> list[str]", "Every name in the file, sorted.",
                 [](const Reader& reader) -> nb::object {
                   nb::list names;
                   for (Name name : reader.names()) names.append(to_python(name));
                   return names;
                 });
  members.long_method("can_read(reader, name)",
                      "Whether the file has this name, of a type that a tensor can hold.",
                      [](const Reader& reader, Name name) { return reader.can_read(name); });
  members.long_method("shape(reader, name)", "The shape that read() gives.",
                      [](const Reader& reader, Name name) { return reader.shape(name); });
  members.long_method("dtype(reader, name)", "The dtype that read() gives.",
                      [](const Reader& reader, Name name) { return reader.dtype(name); });
  members.long_method("read(reader, name)", "Reads one tensor.",
                      [](const Reader& reader, Name name) { return reader.read(name); });
  members.method("__reduce__(reader) -> tuple[Any, ...]", "", [](Argument self) -> nb::object {
    const std::string& path = read(self, As<Reader>()).path;
    return package_attribute("_copying", "reduce_to_arguments")(
        self.value, nb::type<Reader>(), nb::bytes(path.data(), path.size()));
  });
  return members;
}

void bind_files(const Binder& bind) {
  bind.long_function("save_npy(path, x)", "Writes NumPy's .npy format.", save_npy);
  bind.long_function("load_npy(path)", "Reads a .npy file. Wide unsigned integers become signed.",
                     load_npy);
  bind.long_function("save_npz(path, tensors, compress=False)",
                     "Writes a zip archive with one .npy file for each tensor.",
                     [](const Path& path, const TensorMap& tensors, bool compress) {
                       save_npz(path, tensors, {compress});
                     });
  bind.long_function("load_npz(path)", "Reads a .npz archive, stored or deflated.", load_npz);
  bind.long_function(
      "save_safetensors(path, tensors, metadata=None)", "Writes the safetensors format.",
      [](const Path& path, const TensorMap& tensors, const std::optional<Metadata>& metadata) {
        save_safetensors(path, tensors, {metadata.value_or(Metadata())});
      });
  bind.long_function("load_safetensors(path)", "Reads a safetensors file.", load_safetensors);
  bind.function("load_safetensors_with_metadata(path) -> SafetensorsFile",
                "Reads the tensors and the metadata of a safetensors file.", load_with_metadata);
  bind.long_function("load_idx(path)", "Reads an IDX file, as of MNIST, gzipped or not.", load_idx);
  bind_reader<NpzReader>(bind.module(), "NpzReader", "Reads a .npz archive by name.");
  bind_reader<SafetensorsReader>(bind.module(), "SafetensorsReader",
                                 "Reads a safetensors file, or the shards of an index, by name.")
      .method("metadata(reader) -> dict[str, str]", "The free text beside the tensors.",
              [](const ReaderWithPath<SafetensorsReader>& reader) {
                return dict_of(reader.metadata());
              });
}

void bind_dtypes(const Binder& bind) {
  bind.function("is_integer(dtype)", "uint8 to int64; not bool.", is_integer);
  bind.function("is_floating(dtype)", "float16 to float64; not the complex dtypes.", is_floating);
  bind.function("is_complex(dtype)", "complex64 or complex128.", is_complex);
  bind.function("element_size(dtype)", "Bytes an element.", element_size);
  bind.function("promote_types(a, b)", "The dtype of a sum of two tensors.", promote_types);
  bind.function("get_default_dtype()",
                "The dtype of Python's floats, of factories and new layers, and of a floating op "
                "on integers. It is float32 at first.",
                [] { return get_default_dtype(); });
  bind.function("set_default_dtype(dtype)",
                "Sets the default dtype, for all threads, to a floating one.", set_default_dtype);
}

}  // namespace

void bind_runtime(const Binder& bind) {
  bind_files(bind);
  bind_dtypes(bind);
  bind.function("set_num_threads(count)",
                "Sets how many threads an op may use. Results do not depend on it.",
                [](int64_t count) {
                  set_num_threads(static_cast<int>(std::clamp<int64_t>(count, INT_MIN, INT_MAX)));
                });
  bind.function("get_num_threads()", "How many threads an op may use.",
                [] { return int64_t{get_num_threads()}; });
  bind.function("memory_stats() -> MemoryStats", "The memory that the engine holds.",
                []() -> nb::object {
                  const MemoryStats stats = memory_stats();
                  return package_attribute("_results", "MemoryStats")(
                      stats.live_bytes, stats.peak_bytes, stats.cached_bytes, stats.total_bytes,
                      stats.total_allocations, stats.live_nodes);
                });
  bind.function("reset_peak_memory()", "Starts peak_bytes again from what is in use now.",
                reset_peak_memory);
  bind.long_function("empty_cache()", "Gives cached memory back to the system.", empty_cache);
}

}  // namespace tapegrad::python
