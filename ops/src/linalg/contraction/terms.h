#pragma once

#include <tapegrad/tensor.h>

#include <array>

#include "ops/src/linalg/contraction/equation.h"

// The steps of a contraction. They are views and recorded ops, so none has a rule of its own.
namespace tapegrad::contraction {

/// A tensor whose axes have distinct labels, and sizes above one.
struct Term {
  Tensor values;
  Labels labels;
};

/// For each label, where it had best lie in a result: the highest is innermost.
using Places = std::array<int64_t, kMostLabels>;

/// A view of x, with a diagonal for each repeated label, and without its axes of size one.
Term term_of(const Tensor& x, const Labels& labels);

/// A view with an axis for each of these labels, which has size one if the term lacks it.
Tensor arranged(const Term& term, const Labels& labels);

/// The sum over the labels that are not kept.
Term summed(const Term& term, LabelSet kept);

/// The product of two terms of one dtype, summed over the labels that are not kept, which both
/// have. 16-bit terms may give a Float32 one.
Term contracted(const Term& a, const Term& b, LabelSet kept, const Equation& equation,
                const Places& places);

}  // namespace tapegrad::contraction
