#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/src/graphs/pass.h"
#include "tensor/src/core/raw.h"

namespace tapegrad::kernels {

/// Where a message's elements lie in a row of an operand or of the result: in order, as lines of
/// `length` elements that are `step` apart. A step of 0 broadcasts an operand and sums a result.
struct Lines {
  /// `rows` has a row for each node or edge, which broadcasts to `message`. That is not empty.
  Lines(const Layout& rows, const Shape& message, int64_t longest = INT64_MAX) {
    const int64_t rank = rows.shape.ndim();
    const Strides strides =
        broadcast({subshape(rows.shape, 1, rank), subshape(rows.strides, 1, rank), 0}, message)
            .strides;
    int64_t axis = message.ndim();
    for (; axis > 0 && length * message[axis - 1] <= longest; length *= message[--axis]) {
      if (message[axis - 1] == 1) continue;
      if (length == 1) step = strides[axis - 1];
      if (strides[axis - 1] != step * length) break;
    }
    while (axis-- > 0) {
      const size_t inner = starts.size();
      for (int64_t i = 1; i < message[axis]; ++i) {
        for (size_t k = 0; k < inner; ++k) starts.push_back(starts[k] + i * strides[axis]);
      }
    }
  }

  bool is_contiguous() const { return starts.size() == 1 && step == 1; }

  PoolVector<int64_t> starts{0};
  int64_t length = 1;
  int64_t step = 1;
};

/// The edges in some order: for each place in it, the rows of its source, its destination and the
/// edge. Null stands for the place itself.
struct Walk {
  const int32_t* rows[3] = {};

  const int32_t*& operator[](Per per) { return rows[static_cast<size_t>(per)]; }
  const int32_t* operator[](Per per) const { return rows[static_cast<size_t>(per)]; }
};

inline Walk given_walk(const EdgeList& edges) {
  return {{elements_or_null<int32_t>(edges.ids(Per::Source)),
           elements<int32_t>(edges.ids(Per::Destination)), nullptr}};
}

}  // namespace tapegrad::kernels
