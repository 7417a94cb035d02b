// Fast mode: random weights on the outputs and on the inputs turn a Jacobian into one number.

#include <algorithm>

#include "grad_ops/src/gradcheck/differences/findings.h"

namespace tapegrad {
namespace {

/// Up to so many numbers, it costs little to take an input's elements one by one.
constexpr size_t kFewNumbers = 64;

/// Splits the weights by the size that each position has, since in one sum the large would hide the
/// small. A few small ones are only the tail of the large, and stay with them.
template <class SizeOf>
std::vector<Weights> bands_of(Direction weights, const SizeOf& size_of_position) {
  constexpr int kBitsInABand = 14;
  const auto exponent_of = [&](const Weighted& term) -> std::optional<int> {
    const double size = size_of_position(term.position);
    return std::isfinite(size) && size != 0 ? std::optional(std::ilogb(size)) : std::nullopt;
  };
  std::map<int, size_t, std::greater<>> counts;
  for (const Weighted& term : weights) {
    if (const auto exponent = exponent_of(term)) ++counts[*exponent];
  }
  // Each band's largest exponent, and how many it holds.
  std::vector<std::pair<int, size_t>> tops;
  for (const auto& [exponent, count] : counts) {
    if (tops.empty() || exponent <= tops.back().first - kBitsInABand) {
      tops.emplace_back(exponent, 0);
    }
    tops.back().second += count;
  }
  for (size_t k = tops.size(); k-- > 1;) {
    if (32 * tops[k].second >= weights.size()) continue;
    tops[k - 1].second += tops[k].second;
    tops.erase(tops.begin() + static_cast<std::ptrdiff_t>(k));
  }
  std::vector<Weights> bands(std::max<size_t>(tops.size(), 1));
  for (const Weighted& term : weights) {
    const auto exponent = exponent_of(term);
    size_t k = 0;
    while (exponent && k + 1 < tops.size() && *exponent <= tops[k + 1].first) ++k;
    bands[k].push_back(term);
  }
  return bands;
}

/// Halves `direction` down to one position, always keeping the half that comes out worse.
template <class IsWorse>
size_t worst_position(Direction direction, const IsWorse& is_worse_half) {
  while (direction.size() > 1) {
    const Direction low = direction.first(direction.size() / 2);
    const Direction high = direction.subspan(low.size());
    direction = is_worse_half(high, low) ? high : low;
  }
  return direction[0].position;
}

/// What is not finite counts as the largest.
bool is_larger_miss(double a, double b) {
  return std::isfinite(b) && !(std::abs(a) <= std::abs(b));
}

bool is_worse_at_fixed_step(Line& line, const Comparison& one, Line& other_line,
                            const Comparison& other) {
  return is_worse(one.analytic, judge_at_fixed_step(line, one), other.analytic,
                  judge_at_fixed_step(other_line, other));
}

/// A weighted sum of outputs, and its gradient by backward.
struct OutputSum {
  Weights of;
  Reals gradient;
  /// The root of the sum of the squares of each slope times its input's scale.
  double size_of_terms = 0;
  /// Found when first needed.
  mutable Reals backward_noise = {};
};

class ProjectionCheck {
 public:
  explicit ProjectionCheck(const Probe& probe)
      : probe_(probe), searches_(probe.allowed().searches) {
    Generator generator(probe.options().seed);
    input_weights_ = random_weights(probe.point().size(), generator);
    const Weights output_weights = random_weights(probe.values().size(), generator);
    scales_ = all_scales(probe);
    for (const TensorRange& output : probe.outputs()) {
      if (output.size() == 0) continue;
      const auto size = [&](size_t position) { return searches_ ? probe.values()[position] : 0; };
      for (const Weights& band : bands_of(output.of(output_weights), size)) {
        sums_.push_back(sum_of(band));
      }
    }
  }

  Findings run() {
    // How much each input shows in the sum in which it shows most.
    Reals shares(scales_.size());
    for (const OutputSum& sum : searches_ ? std::span(sums_) : std::span<OutputSum>()) {
      for (auto& [position, weight] : input_weights_) {
        const double share = sum.gradient[position] * scales_[position] / sum.size_of_terms;
        if (!(std::abs(share) > shares[position])) continue;
        shares[position] = std::abs(share);
        // With the gradient's signs no terms cancel, so a constant factor shows in full.
        weight = std::copysign(weight, share);
      }
    }
    const auto share = [&](size_t position) { return shares[position]; };
    for (const TensorRange& input : probe_.inputs()) {
      if (input.size() == 0) continue;
      for (const Weights& band : bands_of(input.of(input_weights_), share)) check_line(band, sums_);
      Weights idle;
      for (const Weighted& term : input.of(input_weights_)) {
        if (share(term.position) == 0) idle.push_back(term);
      }
      if (searches_ && input.size() <= kFewNumbers && idle.size() < input.size()) check_idle(idle);
    }
    return std::move(findings_);
  }

 private:
  OutputSum sum_of(Direction of) const {
    OutputSum sum{{of.begin(), of.end()}, probe_.gradient_of(of)};
    for (size_t i = 0; i < scales_.size(); ++i) {
      const double term = sum.gradient[i] * scales_[i];
      if (std::isfinite(term)) sum.size_of_terms = std::hypot(sum.size_of_terms, term);
    }
    return sum;
  }

  Line line_of(Direction along) const { return {probe_, along, scales_of(probe_, along)}; }

  Comparison comparison_of(const Line& line, const OutputSum& sum) const {
    Comparison comparison{.of = sum.of, .analytic = line.slope_from(sum.gradient)};
    if (!searches_) return comparison;
    for (const auto& [position, move] : line.moves()) {
      const double term = sum.gradient[position] * (move / line.first_step());
      if (std::isfinite(term)) comparison.typical = std::hypot(comparison.typical, term);
    }
    comparison.largest_term = sum.size_of_terms;
    comparison.largest_term_of_all =
        std::ranges::max_element(sums_, {}, &OutputSum::size_of_terms)->size_of_terms;
    comparison.largest = sum.size_of_terms / line.scale();
    comparison.is_strict = line.moves().size() > 1 || sum.of.size() > 1;
    // One input's slope is known to no better than its own size.
    if (line.moves().size() == 1) comparison.typical = 0;
    return comparison;
  }

  Judgement judged(Line& line, const Comparison& comparison, const OutputSum& sum) const {
    return judge(line, comparison, [&](const Comparison& /*comparison*/) {
      if (sum.backward_noise.empty()) {
        sum.backward_noise = backward_noise_of(probe_, {&comparison.of, 1}, {&sum.gradient, 1})[0];
      }
      double noise = 0;
      for (const auto& [position, move] : line.moves()) {
        noise = std::hypot(noise, sum.backward_noise[position] * (move / line.first_step()));
      }
      return noise;
    });
  }

  void add_projection(const Line& line, const Comparison& comparison, const Judgement& found,
                      const OutputSum& sum) {
    findings_.add(line, comparison, found, true);
    if (!probe_.options().adaptive) return;
    const auto least = [](Direction weights) {
      double size = INFINITY;
      for (const Weighted& term : weights) size = std::min(size, std::abs(term.weight));
      return size;
    };
    // An error has to show in the projection, and then to be too large for its own derivative.
    const double shown = found.tolerance / (least(line.moves()) / line.first_step());
    double steepest = 0;
    for (const Weighted& move : line.moves()) {
      steepest = std::max(steepest, std::abs(sum.gradient[move.position]));
    }
    const double allowed = probe_.allowed().given_atol + probe_.allowed().rtol * steepest;
    // Twice that, since the differences' own error may take up as much.
    double& sensitivity = findings_.report.sensitivity;
    sensitivity = std::max(sensitivity, 2 * std::max(shown, allowed) / least(sum.of));
  }

  void check_line(Direction along, std::span<const OutputSum> sums) {
    Line line = line_of(along);
    for (const OutputSum& sum : sums) {
      Comparison comparison = comparison_of(line, sum);
      Judgement found = judged(line, comparison, sum);
      if (!found && trace(line, along, comparison, found, sum)) continue;
      if (!found && std::exchange(comparison.is_strict, false)) {
        found = judged(line, comparison, sum);
      }
      if (found || !split(along, sum)) add_projection(line, comparison, found, sum);
    }
  }

  /// Inputs of unlike sizes may need unlike steps. Returns whether there was a way to part them.
  bool split(Direction along, const OutputSum& sum) {
    if (!searches_ || along.size() == 1) return false;
    std::vector<Weights> parts;
    if (along.size() <= kFewNumbers) {
      for (const Weighted& term : along) parts.push_back({term});
    } else {
      parts = bands_of(along, [&](size_t position) { return probe_.point()[position]; });
    }
    if (parts.size() == 1) return false;
    for (const Weights& part : parts) check_line(part, {&sum, 1});
    return true;
  }

  /// Beside large slopes, a small one that backward has left out would not show.
  void check_idle(Direction idle) {
    if (idle.empty()) return;
    Weights moves(idle.begin(), idle.end());
    for (auto& [position, move] : moves) {
      const double size = std::abs(probe_.point()[position]);
      move *= 0x1p-10 * (std::isfinite(size) ? std::max(size, 1.0) : 1);
    }
    const Reals values = values_or_nans(probe_, moves, 1);
    for (const OutputSum& sum : sums_) {
      const Comparison comparison{.of = sum.of, .largest_term = sum.size_of_terms};
      if (!stays_put(probe_, comparison, values)) check_line(idle, {&sum, 1});
    }
  }

  /// Traces a failed projection to one derivative, and adds that if it fails too.
  bool trace(const Line& projection, Direction along, const Comparison& comparison,
             const Judgement& found, const OutputSum& sum) {
    const Weighted input{searches_ ? input_by_misses(projection, comparison, found.step, sum)
                                   : input_by_verdicts(along, sum)};
    Line line(probe_, {&input, 1}, {&scales_[input.position], 1});
    const Judgement of_all = judged(line, comparison_of(line, sum), sum);
    if (searches_ && of_all) return false;

    const Weighted output{worst_output(line, of_all.step, sum)};
    const OutputSum one = sum_of({&output, 1});
    Comparison entry = comparison_of(line, one);
    entry.largest = std::max(entry.largest, comparison_of(line, sum).largest);
    entry.largest_on_line = std::abs(sum.gradient[input.position]);
    const Judgement verdict = judged(line, entry, one);
    const bool is_culprit = !verdict && (verdict.verdict != GradcheckVerdict::Inconclusive ||
                                         found.verdict == GradcheckVerdict::Inconclusive);
    if (is_culprit) findings_.add(line, entry, verdict);
    return is_culprit;
  }

  size_t worst_output(Line& line, double step, const OutputSum& sum) const {
    const auto comparison_on = [&](Direction part) {
      return Comparison{.of = part, .analytic = line.slope_from(probe_.gradient_of(part))};
    };
    const auto miss_on = [&](Direction part) {
      return comparison_on(part).analytic - line.sample_at(step, part).central_slope();
    };
    const auto is_worse_half = [&](Direction high, Direction low) {
      if (searches_) return is_larger_miss(miss_on(high), miss_on(low));
      return is_worse_at_fixed_step(line, comparison_on(high), line, comparison_on(low));
    };
    return worst_position(sum.of, is_worse_half);
  }

  size_t input_by_verdicts(Direction along, const OutputSum& sum) const {
    const auto is_worse_half = [&](Direction high, Direction low) {
      Line first = line_of(high);
      Line second = line_of(low);
      return is_worse_at_fixed_step(first, comparison_of(first, sum), second,
                                    comparison_of(second, sum));
    };
    return worst_position(along, is_worse_half);
  }

  /// The misses of two halves add up to that of the whole, so only one half needs calls.
  size_t input_by_misses(const Line& line, const Comparison& comparison, double step,
                         const OutputSum& sum) const {
    const double factor = step / line.first_step();
    const auto rise = [&](Direction moves, double sign) {
      return rise_of(probe_, sum.of, values_or_nans(probe_, moves, sign * factor));
    };
    double whole = (comparison.analytic - line.sample_at(step, sum.of).central_slope()) * step;
    const auto is_worse_half = [&](Direction /*high*/, Direction low) {
      double miss = (rise(low, -1) - rise(low, 1)) / 2;
      for (const auto& [position, move] : low) miss += sum.gradient[position] * move * factor;
      const bool is_high = is_larger_miss(whole - miss, miss);
      whole = is_high ? whole - miss : miss;
      return is_high;
    };
    return worst_position(line.moves(), is_worse_half);
  }

  const Probe& probe_;
  bool searches_;
  /// For each input number.
  Weights input_weights_;
  Reals scales_;
  std::vector<OutputSum> sums_;
  Findings findings_;
};

}  // namespace

Findings compare_projections(const Probe& probe) { return ProjectionCheck(probe).run(); }

}  // namespace tapegrad
