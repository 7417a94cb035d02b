#pragma once

#include "grad_ops/src/gradcheck/differences/comparison.h"

namespace tapegrad {

/// What comparing a function's derivatives has found so far.
struct Findings {
  GradcheckReport report;
  /// If the worst comparison failed: its line's first moves, and those at its best step as a
  /// multiple of them; and its outputs.
  Weights moves;
  double best_factor = 1;
  double best_step = 0;
  Weights of;
  /// The first moves of the lines that passed blindly.
  Weights blind_moves;
  bool has_slope = false;
  double widest_tolerance = 0;

  /// Counts a comparison, and keeps it if it is the worst so far.
  void add(const Probe& probe, Direction line_moves, double first_step,
           const Comparison& comparison, const Judgement& found, bool projected = false);
  void add(const Line& line, const Comparison& comparison, const Judgement& found,
           bool projected = false) {
    add(line.probe(), line.moves(), line.first_step(), comparison, found, projected);
  }
};

/// By verdict, and then by how far the error exceeds the tolerance.
bool is_worse(double analytic, const Judgement& found, double other_analytic,
              const Judgement& other);

/// For each of `sums`, how much each element of its gradient changes when the inputs move by a few
/// roundings. Zeros if backward does not even repeat itself, since that is no rounding.
PoolVector<Reals> backward_noise_of(const Probe& probe, std::span<const Direction> sums,
                                    std::span<const Reals> gradients);

Findings compare_every_derivative(const Probe& probe);
Findings compare_projections(const Probe& probe);

}  // namespace tapegrad
