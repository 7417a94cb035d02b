#pragma once

#include <memory>

#include "ops/src/decompositions/nodes.h"

namespace tapegrad {

/// The derivatives of a decomposition at one stack of matrices, which is not empty. They are always
/// finite, and mean nothing where `undefined` says so. Tangents have a further first axis.
class FactorRules {
 public:
  explicit FactorRules(Factors at) : factors(std::move(at)) {}
  FactorRules(const FactorRules&) = delete;
  FactorRules& operator=(const FactorRules&) = delete;
  virtual ~FactorRules() = default;

  /// The matrices' gradient, from that of one part.
  virtual Tensor pull(FactorPart part, const Tensor& grad) const = 0;
  /// One part's tangents, from those of the matrices.
  virtual Tensor push(FactorPart part, const Tensor& tangents) const = 0;
  /// Bool [..., k]: the values, columns or rows of that part which have no derivative. It is an
  /// undefined tensor for values that always have one.
  virtual Tensor undefined(FactorPart part) const = 0;

  /// Made without history. Give them that before calling a rule that is recorded.
  Factors factors;
};

/// The factors have k columns or rows, and no further ones.
std::unique_ptr<FactorRules> qr_rules(Factors factors);
std::unique_ptr<FactorRules> svd_rules(Factors factors);
std::unique_ptr<FactorRules> eigh_rules(Factors factors);
std::unique_ptr<FactorRules> eig_rules(Factors factors, const Tensor& a);

/// How far rounding may have moved what was computed from `factor`'s matrices, relative to their
/// norm: in the elements themselves, and in a decomposition in double precision.
double rounding_noise(const Tensor& factor);

}  // namespace tapegrad
