// Windows and pieces of an axis, as a program with both using-directives calls them.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <vector>

namespace {

using namespace std;
using namespace tapegrad;

TEST(Api, WindowsAndPieces) {
  const Tensor x = tensor({1, 2, 3, 4, 5});
  EXPECT_TRUE(array_equal(unfold(x, 0, 3, 2), tensor({{1, 2, 3}, {3, 4, 5}})));
  const vector<Tensor> sized = split_sizes(x, {1, 4});
  EXPECT_TRUE(array_equal(sized.at(1), tensor({2, 3, 4, 5})));
  EXPECT_EQ(split_sizes(ones({2, 3}), {2, 1}, 1).at(0).shape(), (Shape{2, 2}));
  const vector<Tensor> halves = chunk(x, 2);
  EXPECT_TRUE(array_equal(halves.at(1), tensor({4, 5})));
  EXPECT_EQ(chunk(ones({2, 3}), 3, 1).size(), 3U);
}

}  // namespace
