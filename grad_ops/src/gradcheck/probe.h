#pragma once

#include <tapegrad/gradcheck.h>

#include <span>
#include <vector>

#include "tensor/src/memory/allocator.h"

namespace tapegrad {

using Reals = PoolVector<double>;

/// Where one floating or complex tensor of a list lies among the list's real numbers.
struct Segment {
  size_t tensor;
  Shape shape;
  DType dtype;
  size_t begin;
  size_t end;

  bool operator==(const Segment&) const = default;
};

/// The element that holds the real number at `position`.
GradcheckElement element_at(const std::vector<Segment>& segments, size_t position);

/// Calls the user's function, with ops recorded and under their own names.
std::vector<Tensor> call_recorded(const GradcheckFunction& function,
                                  const std::vector<Tensor>& inputs);

/// A function seen as a map from real numbers to real numbers, near one point. A complex element
/// counts as two. Every call gets new Float64 or Complex128 leaves, so none can disturb another.
class Probe {
 public:
  Probe(const GradcheckFunction& function, const std::vector<Tensor>& inputs);

  const std::vector<Segment>& inputs() const { return input_segments_; }
  const std::vector<Segment>& outputs() const { return output_segments_; }
  const Reals& point() const { return point_; }
  const Reals& values() const { return values_; }

  /// The values when `scale * steps` is added to the inputs from position `first` on.
  Reals values_after(size_t first, std::span<const double> steps, double scale) const;

  /// By backward: the gradient of the sum of `weights` times the values from position `first` on,
  /// which all belong to one output.
  Reals gradient_of(size_t first, std::span<const double> weights) const;

 private:
  std::vector<Tensor> arguments_at(const Reals& point) const;
  void check_outputs() const;

  const GradcheckFunction& function_;
  std::vector<Tensor> originals_;
  std::vector<Segment> input_segments_;
  Reals point_;
  /// The one call whose tape is kept.
  std::vector<Tensor> arguments_;
  std::vector<Tensor> results_;
  std::vector<Segment> output_segments_;
  Reals values_;
};

}  // namespace tapegrad
