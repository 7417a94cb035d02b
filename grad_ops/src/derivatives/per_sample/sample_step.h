#pragma once

#include <optional>

#include "autograd/src/tape/node.h"

namespace tapegrad {

// Note [Per-sample gradients]
// A node is *separate* if no two losses depend on one of its elements. Then one backward pass of
// the sum of the losses gives each element the gradient of its own loss. Going back from the
// losses, couplings and selections show which inputs are separate too. The others are *shared*, as
// parameters are, and only the rules that lead to them must keep an axis for the samples.

/// Which loss each element of a separate tensor serves.
struct SampleAxis {
  int64_t samples;
  /// In row-major positions.
  int64_t stride;

  int64_t sample_at(int64_t position) const { return position / stride % samples; }
  bool operator==(const SampleAxis&) const = default;

  /// The axis of `shape` that it lies within, if there is one, and its own stride along that.
  struct Place {
    int64_t axis;
    int64_t stride;
  };
  std::optional<Place> place_in(const Shape& shape) const;
};

/// What a separate node needs to give the gradients, [samples, …], of one shared input.
class SampleStep {
 public:
  SampleStep(Node& node, int64_t input, Tensor grad, SampleAxis axis)
      : node_(node), input_(input), grad_(std::move(grad)), axis_(axis) {}

  int64_t input() const { return input_; }
  Shape input_shape() const { return node_.edges()[input_]->shape(); }
  /// The gradient of the result, from all the losses.
  const Tensor& grad() const { return grad_; }
  const SampleAxis& axis() const { return axis_; }
  /// For each element of the result, its sample.
  Tensor owners() const;

  /// For an input that is broadcast: sums terms shaped like the result within each sample.
  /// If it is not broadcast along the samples, this gives the default rule's result instead.
  Tensor summed(const Tensor& terms) const;

  /// For a matrix that multiplies rows: `[samples, a's width, b's width]`, each the sum of the
  /// outer products of the sample's rows. Each sample has runs of `rows` rows.
  Tensor outer_products(const Tensor& a, const Tensor& b, int64_t rows) const;

 private:
  Node& node_;
  int64_t input_;
  Tensor grad_;
  SampleAxis axis_;
};

}  // namespace tapegrad
