// The rules of eigh, eig and svd. In the basis of the vectors, a change in the matrix moves the
// values by its diagonal, and turns two vectors by its element over the gap between their values.

#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/linalg.h>
#include <tapegrad/reductions.h>

#include <cmath>
#include <complex>

#include "grad_ops/src/decompositions/factor_rules.h"
#include "ops/src/decompositions/kernels/factors.h"
#include "ops/src/linalg/nodes.h"

namespace tapegrad {
namespace {

constexpr std::complex<double> kQuarterTurn(0, 1);

Tensor one_row(const Tensor& values) { return unsqueeze(values, -2); }
Tensor one_column(const Tensor& values) { return unsqueeze(values, -1); }

Tensor hermitian_part(const Tensor& x) { return 0.5 * (x + adjoint(x)); }
Tensor skew_part(const Tensor& x) { return 0.5 * (x - adjoint(x)); }

/// The inner product of each column of a with that of b, as a row.
Tensor column_products(const Tensor& a, const Tensor& b) { return sum(conj(a) * b, -2, true); }

Tensor reciprocal_unless(const Tensor& left_out, const Tensor& x) {
  return where(left_out, 0, reciprocal(where(left_out, 1, x)));
}

/// `[i][j]` is value j less value i.
Tensor gaps_between(const Tensor& values) { return one_row(values) - one_column(values); }

/// [..., 1]: how far rounding may have moved a value of a normal matrix.
Tensor noise_in_values(const Factors& factors) {
  const Tensor& longer = factors.right.defined() && factors.right.size(-1) > factors.left.size(-2)
                             ? factors.right
                             : factors.left;
  return rounding_noise(longer) * max(abs(factors.values), -1, true);
}

/// Which pairs are equal up to rounding. Each value is equal to itself.
Tensor ties_of(const Factors& factors) {
  return abs(gaps_between(factors.values)) <= one_column(noise_in_values(factors));
}

Tensor repeated_among(const Tensor& ties) { return sum(ties, -1) > 1; }

/// Keeps the pivots of complex vectors real: see Note [Phases of vectors].
class PivotPhases {
 public:
  explicit PivotPhases(const Tensor& vectors) {
    if (!is_complex(vectors.dtype())) return;
    const int64_t length = vectors.size(-2);
    const Tensor rows = one_column(arange(length));
    const Tensor parts = real(vectors);
    const Tensor weights = kernels::pivot_weight(rows.to(DType::Float64), length);
    const Tensor is_pivot = rows == argmax(parts.detach() * weights, -2, true);
    probe_ =
        kQuarterTurn * where(is_pivot, reciprocal(sum(where(is_pivot, parts, 0), -2, true)), 0);
  }

  /// The tangents `of` some `vectors`, less the turn that `moves` would give the pivots.
  Tensor push(const Tensor& moves, const Tensor& vectors, const Tensor& of) const {
    if (!probe_.defined()) return of;
    return of - vectors * (kQuarterTurn * real(column_products(probe_, moves)));
  }
  Tensor push(const Tensor& moves, const Tensor& vectors) const {
    return push(moves, vectors, moves);
  }

  /// Adds to `sum` the gradient of `moves` through that turn.
  Tensor pull(const Tensor& sum, const Tensor& vectors, const Tensor& grad) const {
    return probe_.defined() ? sum + probe_ * imag(column_products(grad, vectors)) : sum;
  }

 private:
  /// At each pivot, i over its value.
  Tensor probe_;
};

/// Its input is a lower triangle.
class EighRules final : public FactorRules {
 public:
  using FactorRules::FactorRules;

  Tensor pull(FactorPart part, const Tensor& grad) const override {
    const Tensor& v = factors.left;
    Tensor left;
    if (part == FactorPart::Values) {
      left = v * one_row(grad);
    } else {
      const Tensor inner = matmul(adjoint(v), PivotPhases(v).pull(grad, v, grad));
      left = matmul(v, inner * over_gaps());
    }
    // The op's `tril` drops the upper triangle.
    const Tensor whole = hermitian_part(matmul(left, adjoint(v)));
    return whole + tril(whole, -1);
  }

  Tensor push(FactorPart part, const Tensor& tangents) const override {
    const Tensor& v = factors.left;
    const Tensor moved = matmul(hermitian_part(tangents + tril(tangents, -1)), v);
    if (part == FactorPart::Values) return squeeze(real(column_products(v, moved)), -2);
    return PivotPhases(v).push(matmul(v, matmul(adjoint(v), moved) * over_gaps()), v);
  }

  Tensor undefined(FactorPart part) const override {
    return part == FactorPart::Values ? Tensor() : repeated_among(ties_of(factors));
  }

 private:
  Tensor over_gaps() const {
    return reciprocal_unless(ties_of(factors), gaps_between(factors.values));
  }
};

class EigRules final : public FactorRules {
 public:
  EigRules(Factors at, const Tensor& a) : FactorRules(std::move(at)) {
    const Tensor& v = factors.left;
    const double noise = rounding_noise(v);
    is_defective_ = one_column(slogdet(v).sign == 0);
    const Tensor duals = adjoint(inverse());
    // Rounding the elements moves a value further, the less orthogonal its vector is to the rest.
    const Tensor reach = noise * column_products(abs(duals), matmul(abs(a), abs(v)));
    ties_ =
        ties_of(factors) | (abs(gaps_between(factors.values)) <= minimum(reach, adjoint(reach)));
    const Tensor conditions = norm(duals, -2);
    const Tensor is_lost = repeated_among(ties_) & (conditions > 1 / std::cbrt(noise));
    is_defective_ = is_defective_ | any(is_lost | ~isfinite(conditions), -1, true);
  }

  Tensor pull(FactorPart part, const Tensor& grad) const override {
    const Tensor& v = factors.left;
    const Tensor duals = adjoint(inverse());
    if (part == FactorPart::Values) return matmul(duals * one_row(grad), adjoint(v));
    const Tensor free = across(PivotPhases(v).pull(grad, v, grad));
    return matmul(matmul(duals, matmul(adjoint(v), free) * conj(over_gaps())), adjoint(v));
  }

  Tensor push(FactorPart part, const Tensor& tangents) const override {
    const Tensor& v = factors.left;
    const Tensor moved = matmul(tangents, v);
    if (part == FactorPart::Values) return squeeze(column_products(adjoint(inverse()), moved), -2);
    return PivotPhases(v).push(across(matmul(v, matmul(inverse(), moved) * over_gaps())), v);
  }

  /// Without a whole basis of vectors, even the values have no derivative.
  Tensor undefined(FactorPart part) const override {
    return part == FactorPart::Values ? broadcast_to(is_defective_, factors.values.shape())
                                      : is_defective_ | repeated_among(ties_);
  }

 private:
  Tensor inverse() const {
    const Tensor& v = factors.left;
    return inv(where(one_column(is_defective_), eye(v.size(-1), v.dtype()), v));
  }
  Tensor over_gaps() const { return reciprocal_unless(ties_, gaps_between(factors.values)); }
  /// Without the part that would change the vectors' norms.
  Tensor across(const Tensor& x) const {
    return x - factors.left * real(column_products(factors.left, x));
  }

  /// [..., 1].
  Tensor is_defective_;
  Tensor ties_;
};

/// Works on whichever of the matrix and its adjoint is not wide, as `longer diag(S) shorterᴴ`.
class SvdRules final : public FactorRules {
 public:
  using FactorRules::FactorRules;

  Tensor pull(FactorPart part, const Tensor& grad) const override {
    if (part == FactorPart::Values) {
      return matmul(factors.left * one_row(unless_zero(grad)), factors.right);
    }
    const auto [longer, shorter] = vectors();
    const Tensor g = part == FactorPart::Right ? adjoint(grad) : grad;
    const PivotPhases phases(shorter);
    const auto through_shorter = [&, &v = shorter](const Tensor& of_v) {
      const Tensor inner = matmul(adjoint(v), of_v);
      return hermitian_part(inner * over_gaps()) - skew_part(inner * over_sums());
    };
    Tensor left;
    if (!is_longer(part)) {
      left = matmul(longer, through_shorter(phases.pull(g, shorter, g)));
    } else {
      const Tensor inner = matmul(adjoint(longer), g);
      Tensor middle = hermitian_part(inner * over_gaps()) + skew_part(inner * over_longer_sums());
      if (is_complex(g.dtype())) {
        middle = middle + through_shorter(phases.pull(zeros_like(shorter), longer, g));
      }
      left = is_square() ? matmul(longer, middle)
                         : matmul(longer, middle - inner * over_values()) + g * over_values();
    }
    return is_wide() ? matmul(shorter, adjoint(left)) : matmul(left, adjoint(shorter));
  }

  Tensor push(FactorPart part, const Tensor& tangents) const override {
    const auto [longer, shorter] = vectors();
    const Tensor moved = matmul(is_wide() ? adjoint(tangents) : tangents, shorter);
    if (part == FactorPart::Values) {
      return unless_zero(squeeze(real(column_products(longer, moved)), -2));
    }
    const Tensor inner = matmul(adjoint(longer), moved);
    const Tensor common = hermitian_part(inner) * over_gaps();
    const Tensor skew = skew_part(inner);
    const Tensor of_shorter = matmul(shorter, common - skew * over_sums());
    const PivotPhases phases(shorter);
    Tensor result;
    if (is_longer(part)) {
      const Tensor turn = common + skew * over_longer_sums();
      result = is_square() ? matmul(longer, turn)
                           : matmul(longer, turn - inner * over_values()) + moved * over_values();
      result = phases.push(of_shorter, longer, result);
    } else {
      result = phases.push(of_shorter, shorter);
    }
    return part == FactorPart::Right ? adjoint(result) : result;
  }

  /// The shorter vectors are those of `Aᴴ A`, and need no singular value above zero.
  Tensor undefined(FactorPart part) const override {
    if (part == FactorPart::Values) return {};
    const Tensor repeated = repeated_among(ties_of(factors));
    return is_longer(part) ? repeated | is_zero() : repeated;
  }

 private:
  bool is_wide() const { return factors.left.size(-2) < factors.right.size(-1); }
  bool is_square() const { return factors.left.size(-2) == factors.right.size(-1); }
  bool is_longer(FactorPart part) const { return (part == FactorPart::Right) == is_wide(); }
  std::pair<Tensor, Tensor> vectors() const {
    const Tensor v = adjoint(factors.right);
    return is_wide() ? std::pair(v, factors.left) : std::pair(factors.left, v);
  }

  /// Like `abs`, a singular value has slope zero at zero.
  Tensor unless_zero(const Tensor& x) const { return where(factors.values == 0, 0, x); }
  Tensor is_zero() const { return factors.values <= noise_in_values(factors); }
  Tensor over_values() const { return one_row(reciprocal_unless(is_zero(), factors.values)); }
  Tensor over_gaps() const {
    return reciprocal_unless(ties_of(factors), gaps_between(factors.values));
  }
  Tensor over_sums() const {
    return reciprocal_unless(ties_of(factors),
                             one_row(factors.values) + one_column(factors.values));
  }
  /// On the diagonal, the longer vector takes the whole change in the pair's relative phase.
  Tensor over_longer_sums() const {
    if (!is_complex(factors.left.dtype())) return over_sums();
    return over_sums() + eye(factors.values.size(-1), factors.values.dtype()) * over_values();
  }
};

}  // namespace

std::unique_ptr<FactorRules> svd_rules(Factors factors) {
  return std::make_unique<SvdRules>(std::move(factors));
}

std::unique_ptr<FactorRules> eigh_rules(Factors factors) {
  return std::make_unique<EighRules>(std::move(factors));
}

std::unique_ptr<FactorRules> eig_rules(Factors factors, const Tensor& a) {
  return std::make_unique<EigRules>(std::move(factors), a);
}

}  // namespace tapegrad
