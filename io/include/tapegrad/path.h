#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace tapegrad {

/// A parameter that takes a file's name as a string or as a `std::filesystem::path`. It spares
/// programs that use no paths the cost of compiling <filesystem>.
class Path {
 public:
  Path(const char* name) : name_(name != nullptr ? name : "") {}
  Path(std::string name) : name_(std::move(name)) {}
  Path(std::string_view name) : name_(name) {}
  template <class FilesystemPath,
            class = decltype(std::declval<const FilesystemPath&>().generic_string())>
  Path(const FilesystemPath& path) : name_(path.string()) {}

  const std::string& string() const noexcept { return name_; }

 private:
  std::string name_;
};

}  // namespace tapegrad
