#include "grad_ops/src/gradcheck/differences/findings.h"

#include <algorithm>

namespace tapegrad {
namespace {

int severity_of(GradcheckVerdict verdict) {
  switch (verdict) {
    case GradcheckVerdict::Passed: return 0;
    case GradcheckVerdict::Inconclusive: return 1;
    case GradcheckVerdict::Kink: return 2;
    case GradcheckVerdict::WrongGradient: return 3;
    default: return 4;
  }
}

}  // namespace

bool is_worse(double analytic, const Judgement& found, double other_analytic,
              const Judgement& other) {
  if (found.verdict != other.verdict) {
    return severity_of(found.verdict) > severity_of(other.verdict);
  }
  const auto excess = [](double slope, const Judgement& entry) {
    return std::abs(slope - entry.numerical) / std::max(entry.tolerance, 1e-300);
  };
  return excess(analytic, found) > excess(other_analytic, other);
}

void Findings::add(const Probe& probe, Direction line_moves, double first_step,
                   const Comparison& comparison, const Judgement& found, bool projected) {
  report.failed += found ? 0 : 1;
  has_slope = has_slope || std::abs(found.numerical) > found.tolerance - probe.allowed().given_atol;
  widest_tolerance = std::max(widest_tolerance, found.tolerance);
  const bool is_new =
      blind_moves.empty() || blind_moves.back().position != line_moves.back().position;
  if (found && found.is_blind && is_new) {
    blind_moves.insert(blind_moves.end(), line_moves.begin(), line_moves.end());
  }
  const Judgement worst{
      .verdict = report.verdict, .numerical = report.numerical, .tolerance = report.tolerance};
  if (report.checked++ > 0 && !is_worse(comparison.analytic, found, report.analytic, worst)) return;

  report.verdict = found.verdict;
  report.analytic = comparison.analytic;
  report.numerical = found.numerical;
  report.left_slope = found.left_slope;
  report.right_slope = found.right_slope;
  report.tolerance = found.tolerance;
  report.diagnosis = found.doubt;
  report.projected = projected;
  report.input = element_at(probe.inputs(), line_moves[0].position);
  report.output = element_at(probe.outputs(), comparison.of[0].position);
  if (projected) report.input.index = report.output.index = Shape();
  if (found) return;
  moves.assign(line_moves.begin(), line_moves.end());
  best_factor = found.step / first_step;
  best_step = found.step;
  of.assign(comparison.of.begin(), comparison.of.end());
}

PoolVector<Reals> backward_noise_of(const Probe& probe, std::span<const Direction> sums,
                                    std::span<const Reals> gradients) {
  Generator generator(probe.options().seed);
  Weights nudges = random_weights(probe.point().size(), generator);
  for (auto& [position, nudge] : nudges) {
    const double value = probe.point()[position];
    nudge *= std::isfinite(value) ? 2 * probe.allowed().epsilon * value : 0;
  }
  const auto gradients_after = [&](double factor) {
    PoolVector<Reals> found;
    // The point may lie on the very edge of the domain.
    unless_it_throws([&] {
      const Probe::Call call = probe.call_after(nudges, factor);
      for (const Direction sum : sums) found.push_back(probe.gradient_of(sum, call));
    });
    return found;
  };
  PoolVector<Reals> noise(sums.size(), Reals(probe.point().size()));
  if (!std::ranges::equal(gradients_after(0), gradients)) return noise;

  // Each side by itself, since backward may take another branch at the point or beyond it.
  for (const double side : {-1, 1}) {
    const PoolVector<Reals> nearest = gradients_after(side);
    for (const double distance : {2, 5}) {
      const PoolVector<Reals> farther = gradients_after(side * distance);
      for (size_t k = 0; k < std::min(nearest.size(), farther.size()); ++k) {
        for (size_t i = 0; i < noise[k].size(); ++i) {
          const double change = std::abs(farther[k][i] - nearest[k][i]);
          if (std::isfinite(change)) noise[k][i] = std::max(noise[k][i], change);
        }
      }
    }
  }
  return noise;
}

}  // namespace tapegrad
