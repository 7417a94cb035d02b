#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>
#include <tapegrad/reductions.h>

#include "grad_ops/src/decompositions/factor_rules.h"
#include "ops/src/linalg/nodes.h"

namespace tapegrad {
namespace {

/// The lower triangle, with half the diagonal.
Tensor lower_half(const Tensor& x) { return 0.5 * (tril(x) + tril(x, -1)); }

/// Q depends on the first k columns alone. It turns by the skew-Hermitian `Ω = Qᴴ dQ`, whose lower
/// triangle is that of `Qᴴ dA R⁻¹`, and a tall Q also leaves its own span.
class QrRules final : public FactorRules {
 public:
  explicit QrRules(Factors at) : FactorRules(std::move(at)) {
    const Tensor sizes = abs(leading(factors.right));
    is_dependent_ = diagonal(sizes, 0, -2, -1) <= rounding_noise(factors.left) * max(sizes, -2);
  }

  Tensor pull(FactorPart part, const Tensor& grad) const override {
    const Tensor &q = factors.left, &r = factors.right;
    const bool is_r = part == FactorPart::Right;
    const Tensor g = is_r ? triu(grad) : grad;
    const Tensor of_turn = is_r ? -matmul(g, adjoint(r)) : matmul(adjoint(q), g);
    const Tensor inner = lower_half(of_turn - adjoint(of_turn));
    const Tensor outer = !is_r && is_tall() ? g + matmul(q, inner - of_turn) : matmul(q, inner);
    Tensor result = matmul(outer, adjoint(inverse()));
    if (const int64_t more = r.size(-1) - r.size(-2); more > 0) {
      Shape rest = result.shape();
      rest[-1] = more;
      result = concat({result, zeros(rest, result.dtype())}, -1);
    }
    return is_r ? result + matmul(q, g) : result;
  }

  Tensor push(FactorPart part, const Tensor& tangents) const override {
    const Tensor &q = factors.left, &r = factors.right;
    const Tensor projected = matmul(adjoint(q), tangents);
    const Tensor divisor = inverse();
    const Tensor inner = matmul(leading(projected), divisor);
    const Tensor lower = lower_half(inner);
    const Tensor turn = lower - adjoint(lower);
    if (part == FactorPart::Right) return triu(projected - matmul(turn, r));
    return is_tall() ? matmul(tangents, divisor) + matmul(q, turn - inner) : matmul(q, turn);
  }

  /// A column that depends on earlier ones spoils all from there on.
  Tensor undefined(FactorPart /*part*/) const override { return cumsum(is_dependent_, -1) > 0; }

 private:
  bool is_tall() const { return factors.left.size(-2) > factors.left.size(-1); }
  static Tensor leading(const Tensor& x) { return x[{Ellipsis, Slice(0, x.size(-2))}]; }

  /// Of R's leading square, with the identity's columns for those that are spoilt.
  Tensor inverse() const {
    const Tensor square = leading(factors.right);
    return inv(where(unsqueeze(undefined(FactorPart::Left), -2),
                     eye(square.size(-1), square.dtype()), square));
  }

  Tensor is_dependent_;
};

}  // namespace

std::unique_ptr<FactorRules> qr_rules(Factors factors) {
  return std::make_unique<QrRules>(std::move(factors));
}

}  // namespace tapegrad
