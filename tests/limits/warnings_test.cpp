#include <tapegrad/tapegrad.h>

#include "tests/support/expect.h"

namespace test {
namespace {

TEST(Warnings, GatherOfALabelForEachRowPointsToTakeAlongAxis) {
  const tg::Tensor x = tg::tensor({{1, 2, 3}, {4, 5, 6}}), labels = tg::tensor({{2}, {0}});
  tg::Tensor picked;
  const auto raised = warnings_of([&] { picked = tg::gather(x, labels, 1); });
  EXPECT_TRUE(has_values(picked, {3, 1, 6, 4}));
  ASSERT_EQ(raised.size(), 1);
  EXPECT_NE(raised[0].find("take_along_axis"), std::string::npos);

  const auto as_in_paddle = [&] {
    tg::gather(x, tg::flatten(labels), 1);
    tg::gather(tg::transpose(x), labels, 0);
  };
  EXPECT_TRUE(warnings_of(as_in_paddle).empty());
}

TEST(Warnings, EachIsLoggedOnce) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto twice = [] {
    for (int i = 0; i < 2; ++i) tg::gather(tg::ones({2, 2}), tg::tensor({{0}, {1}}), -1);
    std::_Exit(0);
  };
  EXPECT_EXIT(twice(), testing::ExitedWithCode(0), "^[^\n]*take_along_axis[^\n]*\n$");
}

}  // namespace
}  // namespace test
