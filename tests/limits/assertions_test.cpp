// The preconditions of the internal interfaces are checked in the debug and sanitizer builds.

#include <gtest/gtest.h>
#include <tapegrad/tapegrad.h>

#include "autograd/src/tape/node.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/indexing/selection.h"
#include "tensor/src/loops/copy.h"

namespace test {
namespace {

namespace tg = tapegrad;

TEST(Assertions, CatchBrokenPreconditions) {
#ifdef NDEBUG
  GTEST_SKIP() << "this build has no assertions";
#endif
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const tg::Tensor x = tg::zeros({3});
  EXPECT_DEATH(tg::elements<double>(x), "element_size");
  EXPECT_DEATH(tg::alias(x, tg::contiguous_layout({4})), "lies_within");
  EXPECT_DEATH(tg::kernels::copy(x, tg::zeros({2})), "broadcasts_to");
  EXPECT_DEATH(tg::Selection::of_slices({3}, 0, 1, tg::tensor({3}))->offsets_in(tg::layout_of(x)),
               "all_below");
  EXPECT_DEATH(tg::SavedTensor().unpack("op", nullptr), "was_saved");
}

}  // namespace
}  // namespace test
