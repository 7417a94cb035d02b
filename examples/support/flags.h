#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace example {

/// The command line. Every flag takes a value, as `--name value` or `--name=value`. A program asks
/// for each of its flags, which also builds the help, and then calls `done`.
class Flags {
 public:
  Flags(int argc, const char* const* argv, std::string summary);

  int64_t integer(const std::string& name, int64_t fallback, const std::string& help,
                  int64_t least = 1);
  /// A finite number above zero, or zero if that is the fallback.
  double number(const std::string& name, double fallback, const std::string& help);
  /// `kind` stands for the value in the help, as in `--data DIR`.
  std::string text(const std::string& name, const std::string& kind, const std::string& fallback,
                   const std::string& help);
  /// The first choice is the default.
  std::string choice(const std::string& name, const std::vector<std::string>& choices,
                     const std::string& help);

  /// The argument that is not a flag. One that is not required may be missing, and is then empty.
  std::string argument(const std::string& kind, bool required, const std::string& help);

  /// Reads `--seed`, and seeds the default generator with it.
  int64_t seed();

  /// Ends the program with the help if that was asked for, or on anything that nobody asked for.
  void done() const;

 private:
  std::optional<std::string> take(const std::string& name, const std::string& kind,
                                  const std::string& help, const std::string& fallback);

  std::string program_;
  std::string summary_;
  std::string usage_;
  std::string help_;
  bool wants_help_ = false;
  /// Empty for a flag that came without a value.
  std::map<std::string, std::string> values_;
  std::vector<std::string> arguments_;
  std::string missing_argument_;
};

/// An example's `main`. It returns 2 after a bad command line, and 1 after any other error.
int run(int argc, const char* const* argv, const char* summary, void (*program)(Flags&));

}  // namespace example
