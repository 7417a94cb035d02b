#pragma once

// This folder is a program written against the whole public API as released. It may grow, but no
// line of it may change: if one has to, users' programs would break too. Option structs are filled
// by name and in full, which also fixes the order of their fields.

#include <tapegrad/tapegrad.h>

#include "tests/support/expect.h"
#include "tests/support/files.h"

namespace test {

using tg::DType;
using tg::Tensor;
using Tensors = std::vector<Tensor>;

inline std::vector<tg::Shape> shapes_of(const Tensors& tensors) {
  std::vector<tg::Shape> shapes;
  shapes.reserve(tensors.size());
  for (const Tensor& x : tensors) shapes.push_back(x.shape());
  return shapes;
}

inline void expect_all_shaped(const tg::Shape& shape, const Tensors& tensors) {
  EXPECT_EQ(shapes_of(tensors), std::vector(tensors.size(), shape));
}

}  // namespace test
