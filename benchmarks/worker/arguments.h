#pragma once

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>

namespace bench {

/// The `name=value` words of a worker's command line.
class Arguments {
 public:
  Arguments(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
      const std::string word = argv[i];
      const size_t equals = word.find('=');
      if (equals == std::string::npos) throw std::invalid_argument(word + " is not name=value");
      values_[word.substr(0, equals)] = word.substr(equals + 1);
    }
  }

  const std::string& text(const std::string& name) const {
    const auto found = values_.find(name);
    if (found == values_.end()) throw std::invalid_argument("pass " + name + "=VALUE");
    return found->second;
  }

  int64_t operator[](const std::string& name) const { return std::stoll(text(name)); }

  /// False when the argument is absent.
  bool is(const std::string& name, const std::string& value) const {
    return values_.contains(name) && text(name) == value;
  }

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace bench
