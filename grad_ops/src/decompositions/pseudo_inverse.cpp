#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>
#include <tapegrad/reductions.h>

#include "autograd/src/backward/backward_step.h"
#include "autograd/src/forward/forward_step.h"
#include "autograd/src/tape/record.h"
#include "ops/src/common/scaling.h"
#include "ops/src/decompositions/nodes.h"
#include "ops/src/linalg/nodes.h"

// Note [The pseudo-inverse's derivative]
// The usual formula for the change Y in X = A⁺ holds while A keeps its rank, and needs no vectors.
// But `pinv` also drops a part N = A - A X A, which need not be zero. The true change Z then solves
//
//     Z = Y + X Zᴴ Nᴴ + Nᴴ Zᴴ X
//
// In the basis of the singular vectors, that ties two elements by the ratio of a dropped value to a
// kept one. The derivative of a solution solves the same equation, which gives every order.
//
// A is not wide here, and no product is as large as [m, m].
namespace tapegrad {
namespace {

struct DroppedPart {
  Truncation truncation;
  Tensor x;
  Tensor n;
};

Tensor leak_through(const Tensor& x, const Tensor& z, const Tensor& n) {
  return matmul(matmul(x, adjoint(z)), adjoint(n)) + matmul(matmul(adjoint(n), adjoint(z)), x);
}

/// Its inputs are Y, X and N. It saves X, N and Z.
struct LeakNode final : TruncationNode<3, 3> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t /*input*/, const Shape& operand) const override {
    return Coupling::of_matrices(operand, shape());
  }
  DroppedPart unpack_dropped() { return {unpack_truncation(), unpack(saved[0]), unpack(saved[1])}; }
};

/// Z, given Y. The map is its own adjoint.
Tensor with_leaks(const Tensor& y, const DroppedPart& dropped) {
  Tensor z;
  {
    const Unrecorded unrecorded;
    const auto& [u, s, vh] = dropped.truncation.factors;
    const Tensor& kept = dropped.truncation.kept;
    const Tensor one_way =
        where(unsqueeze(kept, -1) & ~unsqueeze(kept, -2), unsqueeze(s, -2) / unsqueeze(s, -1), 0);
    const Tensor ratios = one_way + adjoint(one_way);
    const Tensor inner = matmul(vh, matmul(y, u));
    const Tensor added = (adjoint(inner) + ratios * inner) * (ratios / (1 - square(ratios)));
    z = y + matmul(matmul(adjoint(vh), added), adjoint(u));
  }
  const OpScope scope("pinv");
  if (auto* node = record<LeakNode>(z, {y, dropped.x, dropped.n})) {
    node->save_truncation(dropped.truncation);
    node->saved[0].save(dropped.x);
    node->saved[1].save(dropped.n);
    node->saved[2].save_result(z);
  }
  return z;
}

void LeakNode::backward(BackwardStep& step) {
  const DroppedPart dropped = unpack_dropped();
  const Tensor &x = dropped.x, &n = dropped.n;
  const Tensor z = unpack(saved[2]);
  const Tensor h = with_leaks(step.grad(), dropped);
  step.send(0, h);
  if (step.needs(1)) step.send(1, matmul(matmul(h, n), z) + matmul(matmul(z, n), h));
  if (step.needs(2)) {
    step.send(
        2, matmul(adjoint(h), matmul(x, adjoint(z))) + matmul(adjoint(z), matmul(x, adjoint(h))));
  }
}

void LeakNode::jvp(ForwardStep& step) {
  const DroppedPart dropped = unpack_dropped();
  const Tensor z = unpack(saved[2]);
  Tensor y = step.has(0) ? step.take_aligned(0) : zeros(step.shape(), dtype());
  if (step.has(1)) y = y + leak_through(step.take_aligned(1), z, dropped.n);
  if (step.has(2)) y = y + leak_through(dropped.x, z, step.take_aligned(2));
  step.add(with_leaks(y, dropped));
}

/// What both of the node's rules use.
struct PseudoInverseTerms {
  explicit PseudoInverseTerms(PseudoInverseNode& node)
      : truncation(node.unpack_truncation()),
        a(node.unpack(node.saved[0])),
        x(node.unpack(node.saved[1])),
        is_deficient(!all(truncation.kept).item<bool>()) {}

  /// Whether some vectors lie outside A's range. If none do, a term is zero but for rounding.
  bool misses_rows() const { return is_deficient || a.size(-2) > a.size(-1); }
  Tensor onto_null_space() const { return eye(a.size(-1), a.dtype()) - matmul(x, a); }
  Tensor leaked(const Tensor& y) const {
    return is_deficient ? with_leaks(y, {truncation, x, matmul(a, onto_null_space())}) : y;
  }

  Truncation truncation;
  Tensor a;
  Tensor x;
  bool is_deficient;
};

}  // namespace

void PseudoInverseNode::backward(BackwardStep& step) {
  const PseudoInverseTerms terms(*this);
  const Tensor &a = terms.a, &x = terms.x;
  const Tensor g = terms.leaked(step.grad());
  Tensor inner = -matmul(g, adjoint(x));
  if (terms.is_deficient) inner = inner - matmul(adjoint(inner), terms.onto_null_space());
  Tensor result = matmul(adjoint(x), inner);
  if (terms.misses_rows()) {
    const Tensor outside = adjoint(g) - matmul(a, matmul(x, adjoint(g)));
    result = result + matmul(outside, matmul(x, adjoint(x)));
  }
  step.send(0, result);
}

void PseudoInverseNode::jvp(ForwardStep& step) {
  const PseudoInverseTerms terms(*this);
  const Tensor &a = terms.a, &x = terms.x;
  const Tensor t = step.take_aligned(0);
  Tensor inner = -matmul(x, t);
  if (terms.is_deficient) inner = inner - matmul(terms.onto_null_space(), adjoint(inner));
  Tensor y = matmul(inner, x);
  if (terms.misses_rows()) {
    y = y + matmul(matmul(x, adjoint(x)), adjoint(t) - matmul(matmul(adjoint(t), a), x));
  }
  step.add(terms.leaked(y));
}

Coupling PseudoInverseNode::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling::of_matrices(operand, shape());
}

}  // namespace tapegrad
