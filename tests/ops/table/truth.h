#pragma once

#include <optional>
#include <vector>

#include "tests/ops/table/extreme_draws.h"

// What a row should give for extreme arguments.
//
// Results come from the row's plain reference, in double. Gradients come from the op in Float64 or
// Complex128, and from differences of the reference wherever those are not finite. Float64's own
// extremes are beyond both, so their exponents are cut to an eighth and to a quarter: an element
// that changes by a power of two between these is known at the full exponents too.
namespace test {

/// The op's results, then the gradient of each of the `places` if the row has gradients.
Arrays outputs_of(const Row& row, const std::vector<size_t>& places, const Arguments& arguments,
                  bool create_graph = false);

bool is_finite(Value value);

class Truth {
 public:
  /// `arguments` were drawn from `ordinary`. All must outlive this.
  Truth(const Row& row, const std::vector<size_t>& places, const Arguments& ordinary,
        const Arguments& arguments, DType dtype);

  /// In the order of `outputs_of`. An element that is not known is NaN.
  const Arrays& outputs() const { return outputs_; }

  /// How far an element moves when the arguments change by about one rounding, and how far it may
  /// be off itself. Equal operands stay equal, so a rounded mean is no excuse.
  double uncertainty(size_t output, size_t element);

 private:
  Arrays wide_outputs(Arguments arguments) const;
  Arrays true_outputs(const Arguments& arguments) const;
  void find_slope(size_t output, size_t element);
  std::vector<bool> depend_on(size_t place, size_t element) const;

  const Row& row_;
  const std::vector<size_t>& places_;
  const Arguments& ordinary_;
  const Arguments& arguments_;
  DType dtype_;
  Arrays outputs_;
  /// The error of the elements that were found by differences, and zero for the rest.
  Arrays errors_;
  std::vector<Arrays> nudged_;
};

}  // namespace test
