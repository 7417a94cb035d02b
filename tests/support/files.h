#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace test {

/// A new, empty folder that is removed with all it holds at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  /// The path of `name` in the folder.
  std::string operator/(std::string_view name) const;
  /// Writes a file and returns its path.
  std::string write(std::string_view name, std::string_view bytes) const;
  /// Sorted.
  std::vector<std::string> names() const;

 private:
  std::string path_;
};

std::string read_file(const std::string& path);

}  // namespace test
