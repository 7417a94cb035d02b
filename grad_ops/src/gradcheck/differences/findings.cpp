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
  has_slope = has_slope || std::abs(found.numerical) > found.tolerance;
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
  constexpr int kTries = 5;
  const PoolVector<Reals> zeros(sums.size(), Reals(probe.point().size()));
  PoolVector<Reals> noise = zeros;
  const double epsilon = probe.allowed().epsilon;
  Generator generator(probe.options().seed);
  bool repeats = true;
  for (int attempt = 0; attempt < kTries && repeats; ++attempt) {
    Weights moves = random_weights(probe.point().size(), generator);
    for (auto& [position, move] : moves) {
      const double value = probe.point()[position];
      move *= std::isfinite(value) ? 2 * attempt * epsilon * value : 0;
    }
    // The point may lie on the very edge of the domain.
    unless_it_throws([&] {
      const Probe::Call call = probe.call_after(moves, 1);
      for (size_t k = 0; k < sums.size(); ++k) {
        const Reals gradient = probe.gradient_of(sums[k], call);
        for (size_t i = 0; i < gradient.size(); ++i) {
          const double change = std::abs(gradient[i] - gradients[k][i]);
          if (!std::isfinite(change)) continue;
          repeats = repeats && (attempt > 0 || change <= 64 * epsilon * std::abs(gradient[i]));
          noise[k][i] = std::max(noise[k][i], change);
        }
      }
    });
  }
  return repeats ? noise : zeros;
}

}  // namespace tapegrad
