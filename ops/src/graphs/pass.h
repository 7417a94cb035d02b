// Internal interface, open to grad_ops/src/graphs/.
#pragma once

#include "ops/src/common/extremes.h"
#include "ops/src/graphs/edge_list.h"
#include "tensor/src/core/layout.h"

namespace tapegrad {

// Note [Passes over edges]
// Every op on graphs, segments and bags is made of *passes*. A pass computes a *message* for each
// edge, from rows of its source, its destination and the edge itself, and reduces the messages into
// rows of one of those three. The messages never exist beyond a block in the cache.
//
// The gradient of a pass is a pass. For a product, an operand and the result trade places: so the
// weighted sum and the edge dot product are each other's gradients, and every order follows.
//
// A thread owns whole rows of the result, and adds in the order of the edges. Work is shared by
// edges, not nodes. A hub is cut into pieces by its count of edges alone, which keeps the bits.

/// One step of a message's formula, which is read from left to right.
struct Term {
  enum class Op : uint8_t {
    /// Starts a value. A second Load sets the first value aside, until one of the last two ops.
    Load,
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Remainder,
    /// Has no operand.
    Exp,
    /// Multiplies by the value set aside. Has no operand.
    MulAside,
    /// The value set aside where this one equals the operand or is NaN, and 0 elsewhere.
    KeepAsideIfTied,
  };

  Op op;
  Tensor operand = {};
  Per per = Per::Edge;
  bool conjugated = false;
};

using Terms = PoolVector<Term>;

struct Pass {
  Edges edges;
  Terms terms;

  /// The result has a row of this shape `per` node or edge. Messages are summed over the axes
  /// along which the row would have to be broadcast.
  Per per;
  Shape row;
  DType dtype;
  /// Add for a result per edge.
  Reduce reduce = Reduce::Add;
  /// Whether the result leaves out the last axis of `row`, which has size 1.
  bool drops_last_axis = false;

  Shape shape() const {
    return Shape{edges->rows(per)} + subshape(row, 0, row.ndim() - (drops_last_axis ? 1 : 0));
  }
};

inline Shape row_of(const Tensor& x) { return subshape(x.shape(), 1, x.ndim()); }

/// Runs a pass and records it. Its message is a sum or difference of two operands, or a product of
/// Mul and Div terms that may go on from a second Load to KeepAsideIfTied.
Tensor run_recorded(const Pass& pass);

/// For each node at one end, its count of edges, or 1 if it has none.
Tensor mean_divisors(const EdgeList& edges, Per end, DType dtype);

namespace kernels {

/// The result of any pass.
Tensor run_pass(const Pass& pass);

}  // namespace kernels
}  // namespace tapegrad
