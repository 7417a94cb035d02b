#include <gtest/gtest.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <string>

#include "tests/ops/table/op_table.h"

namespace test {
namespace {

namespace fs = std::filesystem;

std::string text_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// The free functions that a formatted header declares: those whose line is not indented.
/// Operators are other spellings of named functions, and are left out.
std::set<std::string> functions_in(const std::string& header) {
  std::set<std::string> names;
  std::istringstream lines(header);
  bool in_detail = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("namespace") != std::string::npos && line.find("detail") != std::string::npos) {
      in_detail = line.starts_with("namespace");
    }
    const size_t open = line.find('(');
    if (in_detail || open == std::string::npos || std::isalpha(line[0]) == 0) continue;
    if (line.starts_with("template") || line.starts_with("using")) continue;
    const size_t start = line.find_last_of(" &*", open) + 1;
    const std::string name = line.substr(start, open - start);
    const bool is_member = name.find("::") != std::string::npos;
    if (start != 0 && !is_member && line.find("operator") > open) names.insert(name);
  }
  return names;
}

TEST(OpCoverage, FindsTheFunctionsOfAHeader) {
  const std::string header =
      "/// Like f(x).\nTensor exp(const Tensor& x);\nstd::vector<Tensor> split(int a,\n"
      "  int b = f());\nnamespace detail {\nTensor hidden();\n}  // namespace detail\n"
      "inline Tensor operator*(int a) { return f(a); }\nconst Tensor& add_(int a);\n";
  EXPECT_EQ(functions_in(header), (std::set<std::string>{"add_", "exp", "split"}));
}

TEST(OpCoverage, EveryPublicOpHasARowInItsFamily) {
  std::set<std::string> covered;
  for (const Row& row : op_table().rows) {
    covered.insert({row.family + "/" + row.call.name, row.family + "/" + row.twin.name});
  }
  for (const auto& entry : op_table().tested_elsewhere) covered.insert(entry.first);
  size_t count = 0;
  for (const auto& header : fs::directory_iterator(TAPEGRAD_SOURCE_DIR "/ops/include/tapegrad")) {
    if (!header.is_regular_file()) continue;
    for (const std::string& name : functions_in(text_of(header.path()))) {
      ++count;
      const std::string in_family = header.path().stem().string() + "/" + name;
      EXPECT_TRUE(covered.contains(in_family) || covered.contains(name)) << in_family;
    }
  }
  EXPECT_GT(count, 0U);
}

TEST(OpCoverage, EveryTestNamedInPlaceOfARowExists) {
  std::string sources;
  for (const auto& file : fs::recursive_directory_iterator(TAPEGRAD_SOURCE_DIR "/tests")) {
    if (file.path().string().ends_with("_test.cpp")) sources += text_of(file.path());
  }
  for (const auto& [function, test_name] : op_table().tested_elsewhere) {
    std::string heading = "(" + test_name + ")";
    heading.replace(heading.find('.'), 1, ", ");
    EXPECT_NE(sources.find(heading), std::string::npos) << test_name << " for " << function;
  }
}

TEST(OpCoverage, EveryOpHasAnEmptyALargeAndATimedSample) {
  const auto is_empty = [](const Sample& sample) {
    return std::any_of(sample.begin(), sample.end(),
                       [](const Input& input) { return input.shape.numel() == 0; });
  };
  std::set<std::string> names;
  std::set<std::string> with_empty;
  std::set<std::string> with_large;
  std::set<std::string> with_timed;
  for (const Row& row : op_table().rows) {
    names.insert(row.call.name);
    if (row.is_view || !row.large_samples.empty()) with_large.insert(row.call.name);
    if (row.is_view || !row.timed_samples.empty()) with_timed.insert(row.call.name);
    if (std::any_of(row.samples.begin(), row.samples.end(), is_empty))
      with_empty.insert(row.call.name);
    for (const Refusal& refusal : row.refusals) {
      if (is_empty(refusal.sample)) with_empty.insert(row.call.name);
    }
  }
  for (const std::string& name : names) {
    EXPECT_TRUE(with_empty.contains(name)) << name << " has no empty sample";
    EXPECT_TRUE(with_large.contains(name)) << name << " has no large sample";
    EXPECT_TRUE(with_timed.contains(name)) << name << " has no timed sample";
  }
}

}  // namespace
}  // namespace test
