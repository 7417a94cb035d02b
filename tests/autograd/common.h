#pragma once

#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <vector>

#include "tests/support/array.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

namespace test {

using tg::AutogradError;
using tg::Slice;
using Tensors = std::vector<Tensor>;

inline Tensor doubles(const std::vector<double>& values, const Shape& shape = {-1}) {
  return tg::from_vector(values, shape);
}

inline Tensor leaf(const std::vector<double>& values, const Shape& shape = {-1}) {
  return doubles(values, shape).requires_grad_();
}

}  // namespace test
