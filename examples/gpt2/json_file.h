#pragma once

#include <tapegrad/errors.h>

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

#include "support/text.h"

namespace gpt2 {

using Json = nlohmann::json;

/// Gives `use` the object in a JSON file. Whatever either of them throws becomes a FileError that
/// names the file.
template <class Use>
auto with_json(const std::string& path, Use use) {
  const std::string bytes = example::read_bytes(path);
  try {
    const Json content = Json::parse(bytes);
    if (!content.is_object()) throw std::runtime_error("it holds no JSON object");
    return use(content);
  } catch (const std::exception& error) {
    throw tapegrad::FileError("cannot use '" + path + "': " + error.what());
  }
}

/// An object's field, or `fallback` if that is missing or null.
template <class T>
T field(const Json& object, const std::string& name, T fallback) {
  if (!object.contains(name) || object[name].is_null()) return fallback;
  try {
    return object[name].get<T>();
  } catch (const Json::exception&) {
    throw std::runtime_error("'" + name + "' cannot be of the type " + object[name].type_name());
  }
}

}  // namespace gpt2
