// The full check: a backward pass for each output number, and a line for each input number.

#include <algorithm>

#include "grad_ops/src/gradcheck/differences/findings.h"

namespace tapegrad {
namespace {

class FullCheck {
 public:
  explicit FullCheck(const Probe& probe) : probe_(probe) {
    Generator generator(probe.options().seed);
    mixed_outputs_ = random_weights(probe.values().size(), generator);
    signs_ = random_weights(probe.point().size(), generator);
    scales_ = all_scales(probe);
    for (size_t output = 0; output < probe.values().size(); ++output) outputs_.push_back({output});
    for (const TensorRange& output : probe.outputs()) {
      Reals& in_column = largest_in_column_.emplace_back(scales_.size());
      for (const Weighted& unit : output.of(outputs_)) {
        const Reals& row = jacobian_.emplace_back(probe.gradient_of({&unit, 1}));
        double term = 0;
        for (size_t i = 0; i < row.size(); ++i) {
          if (row[i] == 0 || !std::isfinite(row[i])) continue;
          term = std::max(term, std::abs(row[i]) * scales_[i]);
          in_column[i] = std::max(in_column[i], std::abs(row[i]));
        }
        largest_terms_.push_back(term);
      }
    }
    largest_term_of_all_ = largest_size(largest_terms_);
    if (probe.options().adaptive && !outputs_.empty()) {
      mixed_gradient_ = probe.gradient_of(mixed_outputs_);
    }
  }

  Findings run() {
    for (const TensorRange& input : probe_.inputs()) {
      largest_.clear();
      for (const Reals& in_column : largest_in_column_) {
        largest_.push_back(largest_size(std::span(in_column).subspan(input.begin, input.size())));
      }
      std::vector<Weights> idle(probe_.outputs().size());
      for (size_t position = input.begin; position < input.end; ++position) {
        check_column(position, idle);
      }
      for (size_t k = 0; k < idle.size(); ++k) check_idle(idle[k], k);
    }
    if (findings_.report && !mixed_gradient_.empty()) check_linearity();
    return std::move(findings_);
  }

 private:
  Line line_of(size_t position) const {
    const Weighted unit{position};
    return {probe_, {&unit, 1}, {&scales_[position], 1}};
  }

  /// Those of one input number with output tensor k.
  PoolVector<Comparison> comparisons_of(size_t position, size_t k) const {
    const TensorRange& output = probe_.outputs()[k];
    const double largest_on_line = largest_in_column_[k][position];
    PoolVector<Comparison> comparisons;
    comparisons.reserve(output.size());
    for (size_t row = output.begin; row < output.end; ++row) {
      comparisons.push_back({.of = {&outputs_[row], 1},
                             .analytic = jacobian_[row][position],
                             .largest = largest_[k],
                             .largest_on_line = largest_on_line,
                             .largest_term = largest_terms_[row],
                             .largest_term_of_all = largest_term_of_all_});
    }
    return comparisons;
  }

  /// If it has no effect on an output tensor, its long step goes into that tensor's `idle` list.
  void check_column(size_t position, std::vector<Weights>& idle) {
    Line line = line_of(position);
    PoolVector<Comparison> open;
    for (size_t k = 0; k < idle.size(); ++k) {
      const size_t earlier = open.size();
      const PoolVector<Comparison> comparisons = comparisons_of(position, k);
      for (const Comparison& comparison : comparisons) {
        if (findings_.report.checked > 0 && is_plain_zero(line, comparison)) {
          ++findings_.report.checked;
          continue;
        }
        const std::optional<Judgement> found = judge_first_step(line, comparison);
        found ? findings_.add(line, comparison, *found) : open.push_back(comparison);
      }
      const auto quiet = [&](const Comparison& comparison) { return is_quiet(line, comparison); };
      if (comparisons.empty() || open.size() - earlier < comparisons.size() ||
          !std::ranges::all_of(comparisons, quiet)) {
        continue;
      }
      open.resize(earlier);
      double step = 0;
      for (const Comparison& comparison : comparisons) {
        step = std::max(step, long_step(line, comparison));
      }
      idle[k].push_back({position, step * signs_[position].weight});
    }
    search(line, open);
  }

  /// One long step of all these inputs at once shows whether any has an effect after all.
  void check_idle(Direction moves, size_t k) {
    if (moves.empty()) return;
    const Reals values = values_or_nans(probe_, moves, 1);
    const auto is_still = [&](const Comparison& each) { return stays_put(probe_, each, values); };
    if (std::ranges::all_of(comparisons_of(moves[0].position, k), is_still)) {
      for (const Weighted& move : moves) {
        const double step = std::abs(move.weight);
        for (const Comparison& comparison : comparisons_of(move.position, k)) {
          findings_.add(probe_, {&move, 1}, step, comparison, quiet_pass(probe_, comparison, step));
        }
      }
    } else if (moves.size() > 1) {
      check_idle(moves.first(moves.size() / 2), k);
      check_idle(moves.subspan(moves.size() / 2), k);
    } else {
      Line line = line_of(moves[0].position);
      search(line, comparisons_of(moves[0].position, k));
    }
  }

  void search(Line& line, std::span<const Comparison> open) {
    if (open.empty()) return;
    const auto noise = [&](const Comparison& each) {
      if (backward_noise_.empty()) {
        PoolVector<Direction> rows;
        for (const Weighted& output : outputs_) rows.emplace_back(&output, 1);
        backward_noise_ = backward_noise_of(probe_, rows, jacobian_);
      }
      return backward_noise_[each.of[0].position][line.moves()[0].position];
    };
    const PoolVector<Judgement> found = judge_by_search(
        line, open, noise, findings_.report.verdict == GradcheckVerdict::WrongGradient);
    for (size_t i = 0; i < open.size(); ++i) findings_.add(line, open[i], found[i]);
  }

  /// A backward that takes the largest of some gradients for their sum, say, is right for one
  /// output at a time. So it is also given all at once.
  void check_linearity() {
    const Allowances& allowed = probe_.allowed();
    Reals sums(scales_.size());
    Reals sizes(scales_.size());
    for (const auto& [row, weight] : mixed_outputs_) {
      for (size_t i = 0; i < sums.size(); ++i) {
        sums[i] += weight * jacobian_[row][i];
        sizes[i] += std::abs(weight * jacobian_[row][i]);
      }
    }
    const double largest = largest_size(sizes);
    for (size_t i = 0; i < sums.size(); ++i) {
      const double tolerance = allowed.given_atol + 10 * allowed.rtol * sizes[i] +
                               std::max(allowed.faint_share * largest, 0x1p-44);
      if (!(std::abs(mixed_gradient_[i] - sums[i]) > tolerance)) continue;
      Line line = line_of(i);
      const Comparison comparison{.of = mixed_outputs_, .analytic = mixed_gradient_[i]};
      const Judgement found = judge(line, comparison, [&](const Comparison& /*each*/) {
        return backward_noise_of(probe_, {&comparison.of, 1}, {&mixed_gradient_, 1})[0][i];
      });
      if (found.verdict != GradcheckVerdict::WrongGradient) continue;
      findings_.add(line, comparison, found, true);
      return;
    }
  }

  const Probe& probe_;
  Weights outputs_;
  PoolVector<Reals> jacobian_;
  PoolVector<Reals> backward_noise_;
  Weights mixed_outputs_;
  Reals mixed_gradient_;
  /// For each input number.
  Weights signs_;
  Reals scales_;
  /// For each output number.
  Reals largest_terms_;
  double largest_term_of_all_ = 0;
  /// For each output tensor: with each input number, and with the input tensor at hand.
  PoolVector<Reals> largest_in_column_;
  Reals largest_;
  Findings findings_;
};

}  // namespace

Findings compare_every_derivative(const Probe& probe) { return FullCheck(probe).run(); }

}  // namespace tapegrad
