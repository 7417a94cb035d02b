#include <tapegrad/creation.h>
#include <tapegrad/custom_op.h>
#include <tapegrad/maths.h>
#include <tapegrad/profiler.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "tensor/src/diagnostics/op_scope.h"
#include "tests/support/expect.h"

namespace test {
namespace {

using Tensors = std::vector<tg::Tensor>;
using Calls = std::map<std::string, int64_t>;

/// Backward rules are marked with a trailing quote.
Calls calls_of(const tg::ProfilerGuard& profiler) {
  Calls calls;
  for (const tg::OpProfile& op : profiler.ops())
    calls[op.name + (op.backward ? "'" : "")] = op.calls;
  return calls;
}

tg::CustomOp custom_exp(const std::string& name) {
  return {name, [](tg::CustomContext&, const Tensors& in) { return Tensors{tg::exp(in[0])}; },
          [](tg::CustomContext&, const Tensors& grads) { return Tensors{tg::tanh(grads[0])}; }};
}

TEST(Profiler, CountsEachOpInBothDirections) {
  const tg::Tensor x = tg::ones({1000}).requires_grad_();
  tg::ProfilerGuard profiler;
  tg::sum(custom_exp("mine")({x * x * x})[0]).backward();
  EXPECT_THROW(x + tg::ones({3}), tg::ShapeError);
  profiler.stop();
  tg::sum(x);
  EXPECT_EQ(calls_of(profiler), (Calls{{"multiply", 2},
                                       {"multiply'", 2},
                                       {"mine", 1},
                                       {"mine'", 1},
                                       {"exp", 1},
                                       {"sum", 1},
                                       {"sum'", 1},
                                       {"ones", 1},
                                       {"add", 1},
                                       {"accumulate_grad'", 1}}));
  EXPECT_NE(profiler.table().find("multiply         backward      2"), std::string::npos)
      << profiler.table();
}

TEST(Profiler, ChargesTimeAndBytesToTheInnermostOp) {
  const tg::Tensor x = tg::ones({100'000});
  const tg::ProfilerGuard profiler;
  custom_exp("mine")({x});
  double seconds = 0;
  for (const tg::OpProfile& op : profiler.ops()) {
    EXPECT_NEAR(op.bytes, op.name == "exp" ? 400'000 : 0, 2000) << op.name;
    seconds += op.seconds;
  }
  const auto events = nlohmann::json::parse(profiler.chrome_trace())["traceEvents"];
  ASSERT_EQ(events.size(), 2U);
  EXPECT_EQ(events[1]["name"], "mine");
  EXPECT_NEAR(events[1]["dur"].get<double>(), seconds * 1e6, 0.002);
  EXPECT_GE(events[0]["ts"].get<double>(), events[1]["ts"].get<double>());
}

TEST(Profiler, KeepsNamesAsTextAndBoundsTheTrace) {
  const std::string name = "a\"},\\\n\x1f</é>";
  const tg::Tensor x = tg::ones({1});
  const tg::ProfilerGuard profiler({.max_trace_events = 4});
  custom_exp(name)({x});
  custom_exp("not UTF-8 \xff")({x});
  tg::sum(x);
  const auto path = std::filesystem::path(testing::TempDir()) / "tapegrad_trace.json";
  profiler.save_chrome_trace(path);
  const auto trace = nlohmann::json::parse(std::ifstream(path));
  std::filesystem::remove(path);
  EXPECT_EQ(trace["traceEvents"][1]["name"], name);
  EXPECT_EQ(trace["traceEvents"].size(), 4U);
  EXPECT_EQ(trace["droppedEvents"], 1);
  EXPECT_EQ(calls_of(profiler)["sum"], 1);
  const std::string table = profiler.table();
  EXPECT_EQ(std::count(table.begin(), table.end(), '\n'), 6) << table;
}

TEST(Profiler, SeesItsOwnThreadAndEndsInAnyOrder) {
  const tg::Tensor x = tg::ones({1});
  const int watchers = tg::op_tracer_count;
  auto outer = std::make_unique<tg::ProfilerGuard>();
  tg::exp(x);
  tg::ProfilerGuard inner;
  tg::exp(x);
  EXPECT_EQ(calls_of(*outer), (Calls{{"exp", 2}}));
  std::thread([&] {
    tg::sum(x);
    outer.reset();
  }).join();
  tg::tanh(x);
  inner.stop();
  inner.stop();
  EXPECT_EQ(calls_of(inner), (Calls{{"exp", 1}, {"tanh", 1}}));
  EXPECT_EQ(tg::op_tracer_count, watchers);
}

}  // namespace
}  // namespace test
