// Repeating, searching, sets and order statistics, as a program with both using-directives calls
// them.
#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace {

using namespace std;
using namespace tapegrad;

TEST(Api, RepeatsAndDifferences) {
  const Tensor x = tensor({1, 2, 4});
  const Tensor cube = zeros({2, 3, 4});
  EXPECT_EQ(moveaxis(cube, 0, -1).shape(), (Shape{3, 4, 2}));
  EXPECT_EQ(moveaxis(cube, {0, 1}, {2, 0}).shape(), (Shape{3, 4, 2}));
  EXPECT_TRUE(array_equal(repeat(x, 2), tensor({1, 1, 2, 2, 4, 4})));
  EXPECT_TRUE(array_equal(repeat(x, tensor({0, 2, 1}), 0), tensor({2, 2, 4})));
  EXPECT_EQ(repeat(x, 0).numel(), 0);
  EXPECT_EQ(meshgrid({x, ones({2})}, {.indexing = GridIndexing::Xy})[0].shape(), (Shape{2, 3}));
  EXPECT_EQ(meshgrid({x, ones({2})}, MeshgridOptions{GridIndexing::Ij})[1].shape(), (Shape{3, 2}));
  EXPECT_TRUE(array_equal(diff(x), tensor({1, 2})));
  const DiffOptions ends{.prepend = tensor(0), .append = tensor({8})};
  EXPECT_TRUE(array_equal(diff(x, 2, 0, ends), tensor({0, 1, 2})));
  EXPECT_TRUE(array_equal(cumprod(x), tensor({1, 2, 8})));
  EXPECT_TRUE(array_equal(cumprod(diag(x), 0)[0], tensor({1, 0, 0})));
  EXPECT_TRUE(array_equal(diag(diag(x, -1), -1), x));
}

TEST(Api, SearchingAndSets) {
  const Tensor x = tensor({3, 1, 3, 2});
  EXPECT_EQ(searchsorted(sort(x), 3, {.side = SearchSide::Left}).item<int64_t>(), 2);
  const SearchsortedOptions unsorted{.side = SearchSide::Right, .sorter = argsort(x)};
  EXPECT_TRUE(array_equal(searchsorted(x, tensor({0.5, 3.0}), unsorted), tensor({0, 4})));
  EXPECT_TRUE(isin(2, x).item<bool>());
  EXPECT_TRUE(array_equal(isin(x, 3, IsinOptions{.invert = true}), x != 3));
  EXPECT_TRUE(array_equal(unique(x), tensor({1, 2, 3})));
  EXPECT_TRUE(array_equal(unique(x, {}), unique(x, {.axis = 0})));
  const Tensor nans = full({2}, NAN);
  EXPECT_EQ(unique(nans, UniqueOptions{.equal_nan = false, .axis = nullopt}).numel(), 2);
  EXPECT_EQ(unique_all(nans, UniqueAllOptions{.equal_nan = true, .axis = 0}).values.numel(), 1);
  const UniqueAllResult found = unique_all(x);
  EXPECT_TRUE(array_equal(found.indices, tensor({1, 3, 0})));
  EXPECT_TRUE(array_equal(found.inverse_indices, tensor({2, 0, 2, 1})));
  EXPECT_TRUE(array_equal(found.counts, tensor({1, 1, 2})));

  // The standard algorithm of the same name is still found.
  vector<int> numbers = {1, 1, 2};
  EXPECT_EQ(unique(numbers.begin(), numbers.end()) - numbers.begin(), 2);
}

TEST(Api, MediansAndCounts) {
  const Tensor x = tensor({{0.0, 1.0}, {4.0, 2.0}});
  EXPECT_EQ(median(x).item<double>(), 1.5);
  EXPECT_TRUE(array_equal(median(x, 0, true), tensor({{2.0, 1.5}})));
  EXPECT_EQ(median(x, {0, 1}, {.keepdim = true}).shape(), (Shape{1, 1}));
  EXPECT_EQ(count_nonzero(x).item<int64_t>(), 3);
  EXPECT_TRUE(array_equal(count_nonzero(x, 0, {.keepdim = true}), tensor({{1, 2}})));
  EXPECT_TRUE(array_equal(norm(x, 1, {.ord = -INFINITY}), tensor({0.0, 2.0})));
}

}  // namespace
