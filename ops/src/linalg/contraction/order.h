#pragma once

#include <cstddef>
#include <vector>

#include "ops/src/linalg/contraction/equation.h"

namespace tapegrad::contraction {

/// Contracts two terms into a new one with these labels, which goes at the end of the list.
struct Step {
  size_t first;
  size_t second;
  LabelSet labels;
};

/// A cheap way to contract all the terms, each of whose labels is in the output or in another term.
/// It depends on the sizes alone, and the search goes on only while it takes less time than the
/// best way so far would.
std::vector<Step> choose_order(const Equation& equation, const std::vector<LabelSet>& terms);

}  // namespace tapegrad::contraction
