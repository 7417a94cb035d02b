// Internal interface, open to grad_ops/src/decompositions/.
#pragma once

#include "autograd/src/tape/node.h"
#include "ops/src/decompositions/kernels/factors.h"

namespace tapegrad {

using kernels::Factors;

enum class Decomposition : uint8_t { Qr, Svd, Eigh, Eig };
enum class FactorPart : uint8_t { Left, Values, Right };

/// The factors are saved without history, since their nodes would hold one another. A rule that is
/// recorded gives them new nodes.
struct SavedDecomposition {
  SavedTensor a, left, values, right;
};

/// One result of a decomposition of input 0. Vectors have their values as input 1, which they send
/// nothing: see Note [Undefined derivatives].
struct FactorNode final : NodeOf<2, SavedDecomposition> {
  FactorNode(Decomposition of, FactorPart which, bool refusing)
      : decomposition(of), part(which), refuses(refusing) {
    keeps_pieces = true;
  }
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;

  Decomposition decomposition;
  FactorPart part;
  /// Its rules throw: they would be a second derivative at a singular point.
  bool refuses;
};

/// Gives each of the untracked `factors` its node, if `a` is tracked.
void record_factors(Decomposition decomposition, const Tensor& a, const Factors& factors,
                    bool refuses = false);

/// The results are recorded, and in a's compute dtype. Values alone leave the rest undefined.
enum class Vectors { None, Thin, Full };
Factors decompose(Decomposition decomposition, const Tensor& a, Vectors vectors);

/// Throws ShapeError unless `a` has two axes or more.
void check_has_matrices(const Tensor& a);

/// What `pinv` found out about a matrix. None of it is tracked.
struct Truncation {
  Factors factors;
  /// Bool [..., k]: the singular values that count.
  Tensor kept;
};

/// The base of a node that saves a Truncation beside its own tensors.
template <size_t Inputs, size_t Others>
struct TruncationNode : NodeOf<Inputs> {
  TruncationNode() { this->may_save = true; }
  void for_each_saved(SavedVisitor visit) final {
    for (SavedTensor* tensor : {&u, &s, &vh, &kept}) visit(*tensor);
    for (SavedTensor& tensor : saved) visit(tensor);
  }
  void save_truncation(const Truncation& from) {
    u.save(from.factors.left), s.save(from.factors.values), vh.save(from.factors.right);
    kept.save(from.kept);
  }
  Truncation unpack_truncation() {
    return {{this->unpack(u), this->unpack(s), this->unpack(vh)}, this->unpack(kept)};
  }

  SavedTensor u, s, vh, kept;
  std::array<SavedTensor, Others> saved;
};

/// Of a matrix that is not wide. It saves that and the result.
struct PseudoInverseNode final : TruncationNode<1, 2> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
};

}  // namespace tapegrad
