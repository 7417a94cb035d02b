#pragma once

#include <tapegrad/indexing.h>

#include <vector>

#include "tests/support/array.h"

// What each indexing op means, as plain loops. A bad index throws std::out_of_range.
namespace test {

/// The elements of a row-major array that an op addresses.
struct Picks {
  Shape shape;
  /// For each position of `shape`, a place in the array.
  std::vector<int64_t> places;
};

/// `index`, of any rank, takes the place of the axis.
Picks pick_slices(const Shape& x, const Array& index, int64_t axis);
/// The same after dropping the second axis of an index of shape [N, 1].
Picks pick_rows(const Shape& x, Array index, int64_t axis);
Picks pick_tuples(const Shape& x, const Array& index);
Picks pick_along_axis(const Shape& x, const Array& index, int64_t axis, bool broadcast);
Picks pick_flat(const Shape& x, const Array& index, tg::TakeMode mode);
Picks pick_masked(const Shape& x, const Array& mask);
/// By NumPy's rules. Any fault throws std::out_of_range.
Picks pick_subscript(const Shape& x, const std::vector<tg::Index>& items);
/// Every element, with axis i of the result taken from axis `order[i]`.
Picks pick_permuted(const Shape& x, const Shape& order);
Picks pick_broadcast(const Shape& x, const Shape& shape);
/// The elements at the same positions, in an array that may be larger.
Picks pick_corner(const Shape& x, const Shape& shape);
Picks pick_diagonal(const Shape& x, int64_t offset, int64_t axis1, int64_t axis2);

Array read(const Array& x, const Picks& picks);
/// The gradient of `read`.
Array read_grad(const Shape& x, const Picks& picks, const Array& out_grad);

struct Combine {
  tg::Reduce reduce = tg::Reduce::Assign;
  bool include_self = true;
};

/// x after `values`, one for each pick, were combined into it.
Array written(Array x, const Picks& picks, const Array& values, Combine combine = {});

struct PlainGrads {
  Array x;
  Array values;
};
/// The gradients of `written`, for real values.
PlainGrads written_grad(const Array& x, const Picks& picks, const Array& values, Combine combine,
                        const Array& out_grad);

}  // namespace test
