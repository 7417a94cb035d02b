#pragma once

#include <tapegrad/shape.h>

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

namespace tapegrad::contraction {

inline constexpr int64_t kMostLabels = 64;

/// A label, from 0, for each axis of a tensor.
using Labels = Shape;

/// One bit for each label.
using LabelSet = uint64_t;

constexpr LabelSet set_of(int64_t label) { return LabelSet{1} << label; }

inline LabelSet set_of(const Labels& labels) {
  LabelSet set = 0;
  for (const int64_t label : labels) set |= set_of(label);
  return set;
}

/// The product of some operands, summed over the labels that the output lacks.
struct Equation {
  /// A label may repeat in an input, but not in the output.
  std::vector<Labels> inputs;
  Labels output;
  /// Of each label. An axis has its label's size, or else size one.
  std::array<int64_t, kMostLabels> sizes = {};

  /// The elements of a tensor with these labels, kept low enough for sums of them to be finite.
  double count(LabelSet labels) const {
    double product = 1;
    for (; labels != 0 && product < 1e200; labels &= labels - 1) {
      product *= static_cast<double>(sizes[static_cast<size_t>(std::countr_zero(labels))]);
    }
    return product;
  }
  int64_t& size(int64_t label) { return sizes[static_cast<size_t>(label)]; }
  int64_t size(int64_t label) const { return sizes[static_cast<size_t>(label)]; }
};

}  // namespace tapegrad::contraction
