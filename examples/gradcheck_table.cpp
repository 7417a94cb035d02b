// Checks the gradients of the indexing ops against finite differences, and prints a table.

#include <tapegrad/tapegrad.h>

#include <cstdio>
#include <iostream>
#include <stdexcept>

#include "support/flags.h"

namespace tg = tapegrad;

namespace {

using Inputs = std::vector<tg::Tensor>;

struct Case {
  std::string name;
  tg::GradcheckFunction function;
  Inputs inputs;
};

// Every index has repeats, which is where gradients usually go wrong.
std::vector<Case> make_cases() {
  const tg::Tensor x = tg::randn({4, 3});
  const tg::Tensor rows = tg::tensor({3, 0, 3, -1, 1});
  const tg::Tensor columns = tg::tensor({2, 0, 2});
  const tg::Tensor points = tg::tensor({{0, 1}, {3, 2}, {0, 1}});
  const tg::Tensor places = tg::tensor({{0, 3, 1}, {0, 2, 1}, {2, 3, 1}});

  std::vector<Case> cases = {
      {"gather", [=](const Inputs& in) { return tg::gather(in[0], rows); }, {x}},
      {"index_select", [=](const Inputs& in) { return tg::index_select(in[0], columns, 1); }, {x}},
      {"scatter_nd_add",
       [=](const Inputs& in) { return tg::scatter_nd_add(in[0], points, in[1]); },
       {x, tg::randn({3})}}};

  const std::pair<std::string, tg::Reduce> reductions[] = {
      {"assign", tg::Reduce::Assign}, {"add", tg::Reduce::Add},   {"mul", tg::Reduce::Mul},
      {"mean", tg::Reduce::Mean},     {"amin", tg::Reduce::Amin}, {"amax", tg::Reduce::Amax}};
  for (const auto& [name, reduce] : reductions) {
    const auto put = [places, reduce = reduce](const Inputs& in) {
      return tg::put_along_axis(in[0], places, in[1], 0, {.reduce = reduce});
    };
    cases.push_back({"put_along_axis, " + name, put, {x, tg::randn({3, 3})}});
  }

  const auto write_through_view = [](const Inputs& in) {
    tg::Tensor y = in[0].clone();
    const tg::Tensor odd_rows = y[tg::Slice(1, {}, 2)];
    odd_rows.at({tg::Slice(), 0}) = in[1];
    return y;
  };
  cases.push_back({"setitem through a view", write_through_view, {x, tg::randn({2})}});
  return cases;
}

std::string summary(const tg::GradcheckReport& report) {
  return report ? "ok (" + std::to_string(report.checked) + ")" : "FAILED";
}

void check_all(example::Flags& flags) {
  flags.seed();
  flags.done();

  constexpr const char* kRow = "%-26s%-20s%s\n";
  std::printf(kRow, "op", "first derivatives", "second derivatives");
  bool passed = true;
  for (const Case& each : make_cases()) {
    // Most of these ops are linear: the sine gives them second derivatives that are not zero.
    const auto curved = [&](const Inputs& in) { return tg::sin(each.function(in).tensors()[0]); };
    const tg::GradcheckReport first = tg::gradcheck(each.function, each.inputs);
    const tg::GradcheckReport second = tg::gradgradcheck(curved, each.inputs);
    std::printf(kRow, each.name.c_str(), summary(first).c_str(), summary(second).c_str());
    if (!first || !second) std::cout << (first ? second : first) << "\n";
    passed = passed && first && second;
  }
  if (!passed) throw std::runtime_error("some gradients differ from finite differences");
  std::cout << "all gradients match finite differences\n";
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(argc, argv, "Checks the indexing ops' gradients against finite differences.",
                      check_all);
}
