#include "support/flags.h"

#include <tapegrad/random.h>

#include <algorithm>
#include <iostream>
#include <sstream>
#include <stdexcept>

#include "support/text.h"

namespace example {
namespace {

/// Keeps the products of two flags within 64 bits.
constexpr int64_t kLargestCount = 1'000'000'000;
constexpr size_t kHelpColumn = 24;

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct HelpShown : std::exception {};

std::string program_name(int argc, const char* const* argv) {
  const std::string path = argc > 0 ? argv[0] : "example";
  return path.substr(path.find_last_of('/') + 1);
}

std::string help_line(const std::string& term, const std::string& meaning) {
  std::string line = "  " + term + "  ";
  line.resize(std::max(line.size(), kHelpColumn), ' ');
  return line + meaning + "\n";
}

[[noreturn]] void refuse(const std::string& name, const std::string& value,
                         const std::string& needed) {
  throw UsageError(name + " is '" + value + "'; it needs " + needed);
}

int64_t parse_in_range(const std::string& name, const std::string& text, int64_t least,
                       int64_t most) {
  const std::optional<int64_t> value = parse_integer(text);
  if (!value || *value < least || *value > most) {
    refuse(name, text,
           "a whole number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return *value;
}

}  // namespace

Flags::Flags(int argc, const char* const* argv, std::string summary)
    : program_(program_name(argc, argv)), summary_(std::move(summary)) {
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    if (word == "--help" || word == "-h") {
      wants_help_ = true;
    } else if (!word.starts_with('-')) {
      arguments_.push_back(word);
    } else if (const size_t equals = word.find('='); equals != std::string::npos) {
      values_[word.substr(0, equals)] = word.substr(equals + 1);
    } else {
      const bool has_value = i + 1 < argc && !std::string_view(argv[i + 1]).starts_with("--");
      values_[word] = has_value ? argv[++i] : "";
    }
  }
}

std::optional<std::string> Flags::take(const std::string& name, const std::string& kind,
                                       const std::string& help, const std::string& fallback) {
  help_ += help_line(name + " " + kind, fallback.empty() ? help : help + " (" + fallback + ")");
  const auto given = values_.extract(name);
  if (!given || wants_help_) return std::nullopt;
  if (given.mapped().empty()) throw UsageError(name + " needs a value: " + name + " " + kind);
  return given.mapped();
}

int64_t Flags::integer(const std::string& name, int64_t fallback, const std::string& help,
                       int64_t least) {
  const auto given = take(name, "N", help, std::to_string(fallback));
  return given ? parse_in_range(name, *given, least, kLargestCount) : fallback;
}

double Flags::number(const std::string& name, double fallback, const std::string& help) {
  std::ostringstream shown;
  shown << fallback;
  const auto given = take(name, "X", help, shown.str());
  if (!given) return fallback;
  const std::optional<double> value = parse_number(*given);
  if (value != fallback && (!value || *value <= 0)) refuse(name, *given, "a number above 0");
  return *value;
}

std::string Flags::text(const std::string& name, const std::string& kind,
                        const std::string& fallback, const std::string& help) {
  return take(name, kind, help, fallback).value_or(fallback);
}

std::string Flags::choice(const std::string& name, const std::vector<std::string>& choices,
                          const std::string& help) {
  std::string kind;
  for (const std::string& choice : choices) kind += (kind.empty() ? "" : "|") + choice;
  std::string chosen = text(name, kind, choices.front(), help);
  if (std::find(choices.begin(), choices.end(), chosen) == choices.end()) {
    refuse(name, chosen, "one of " + kind);
  }
  return chosen;
}

std::string Flags::argument(const std::string& kind, bool required, const std::string& help) {
  usage_ += required ? " " + kind : " [" + kind + "]";
  help_ += help_line(kind, help);
  if (arguments_.empty()) {
    if (required) missing_argument_ = kind + " is missing: " + help;
    return {};
  }
  std::string first = arguments_.front();
  arguments_.erase(arguments_.begin());
  return first;
}

int64_t Flags::seed() {
  const auto given = take("--seed", "N", "seeds all random numbers", "0");
  const int64_t seed = given ? parse_in_range("--seed", *given, 0, INT64_MAX) : 0;
  tapegrad::manual_seed(static_cast<uint64_t>(seed));
  return seed;
}

void Flags::done() const {
  if (wants_help_) {
    std::cout << "usage: " << program_ << usage_ << " [flags]\n\n"
              << summary_ << "\n\n"
              << help_ << help_line("--help", "shows this text");
    throw HelpShown();
  }
  if (!values_.empty()) throw UsageError("unknown flag " + values_.begin()->first);
  if (!arguments_.empty()) throw UsageError("unexpected argument '" + arguments_.front() + "'");
  if (!missing_argument_.empty()) throw UsageError(missing_argument_);
}

int run(int argc, const char* const* argv, const char* summary, void (*program)(Flags&)) {
  try {
    Flags flags(argc, argv, summary);
    program(flags);
    return 0;
  } catch (const HelpShown&) {
    return 0;
  } catch (const UsageError& error) {
    std::cerr << program_name(argc, argv) << ": " << error.what() << "; see --help\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << program_name(argc, argv) << ": " << error.what() << "\n";
    return 1;
  }
}

}  // namespace example
