#include "grad_ops/src/gradcheck/blame/error_form.h"

#include <algorithm>

#include "grad_ops/src/gradcheck/report_text.h"
#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {
namespace {

/// Whether `guess` accounts for nearly all that parts `found` from `right`.
bool accounts_for(std::span<const double> guess, std::span<const double> found,
                  std::span<const double> right) {
  double error = 0;
  double left_over = 0;
  double size = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    error += std::abs(found[i] - right[i]);
    left_over += std::abs(found[i] - guess[i]);
    size += std::max(std::abs(found[i]), std::abs(right[i]));
  }
  return error > 0 && left_over <= std::min(error / 32, size / 256);
}

/// The failing input's gradient for random gradients of the failing output, by backward and, at
/// some of its elements, by differences.
class ErrorSample {
 public:
  ErrorSample(const Probe& probe, const Findings& findings)
      : probe_(probe),
        input_(range_at(probe.inputs(), findings.moves[0].position)),
        output_(range_at(probe.outputs(), findings.of[0].position)),
        generator_(probe.options().seed),
        all_seeds_(random_weights(probe.values().size(), generator_)),
        seeds_(output_.of(all_seeds_)),
        gradient_(probe.gradient_of(seeds_)) {
    // Each costs a search over the whole output.
    const size_t count =
        std::min(input_.size(), std::clamp<size_t>((size_t{1} << 21) / output_.size(), 3, 24));
    // The worst element, and then others at random.
    Weights all = random_weights(probe.point().size(), generator_);
    const Reals scales = all_scales(probe);
    all[findings.moves[0].position].weight = -INFINITY;
    std::ranges::sort(std::span(all).subspan(input_.begin, input_.size()), {}, &Weighted::weight);
    for (const Weighted& term : input_.of(all).first(count)) {
      unless_it_throws([&] { add_element(term.position, scales[term.position]); });
    }
  }

  std::string describe() {
    if (found_.empty()) return "";
    if (probe_.gradient_of(other_seeds()) == gradient_ && std::ranges::count(found_, 0) == 0) {
      return "does not depend on the incoming gradient; multiply by it";
    }
    if (lacks_conjugate()) return "lacks a conjugate, or has one too many";
    if (std::string scaling = describe_scaling(found_, right_); !scaling.empty()) return scaling;
    if (is_transposed()) return "is transposed";
    if (applies_jacobian()) return "applies the Jacobian where it needs its transpose";
    if (drops_duplicates()) return "keeps one share where duplicates should be summed";
    if (fits([&](size_t k) { return found_[k] == 0 ? 0 : right_[k]; })) {
      return "is zero at some elements where it should not be, and right elsewhere";
    }
    for (const size_t shift : {size_t{1}, input_.size() - 1}) {
      const auto shifted = [&](size_t at) { return (at + shift) % input_.size(); };
      if (is_moved(input_, shifted)) return "is off by one position";
    }
    for (const TensorRange& other : probe_.inputs()) {
      if (other.size() == input_.size() && is_moved(other, std::identity())) {
        return join("is swapped with that of input ", other.tensor);
      }
    }
    return "";
  }

 private:
  void add_element(size_t position, double scale) {
    const Weighted unit{position};
    Line line(probe_, {&unit, 1}, {&scale, 1});
    const Comparison comparison{.of = seeds_, .analytic = gradient_[position], .is_strict = true};
    const Judgement found = judge(line, comparison, [](const Comparison& /*each*/) { return 0.0; });
    if (found ? found.is_blind : found.verdict != GradcheckVerdict::WrongGradient) return;
    Reals column;
    for (const Weighted& seed : seeds_) {
      const Weighted output{seed.position};
      column.push_back(line.sample_at(found.step, {&output, 1}).central_slope());
    }
    positions_.push_back(position);
    columns_.push_back(std::move(column));
    found_.push_back(comparison.analytic);
    right_.push_back(found.numerical);
    least_step_ = std::min(least_step_, found.step);
  }

  static double conjugating_sign(const TensorRange& range, size_t position) {
    return is_complex(range.dtype) && (position - range.begin) % 2 == 1 ? -1 : 1;
  }

  double weighted_sum(const Reals& column, bool conjugates_seeds) const {
    double sum = 0;
    for (const auto& [position, seed] : seeds_) {
      const double sign = conjugates_seeds ? conjugating_sign(output_, position) : 1;
      sum += sign * seed * column[position - output_.begin];
    }
    return sum;
  }

  Weights other_seeds() const {
    Weights seeds(seeds_.begin(), seeds_.end());
    for (Weighted& seed : seeds) seed.weight *= -0.75;
    return seeds;
  }

  /// `guess(k)` is what backward would give for the k-th sampled element if it made some mistake.
  template <class Guess>
  bool fits(const Guess& guess) const {
    Reals guesses;
    for (size_t k = 0; k < found_.size(); ++k) guesses.push_back(guess(k));
    return accounts_for(guesses, found_, right_);
  }

  /// Whether backward has each right value at the place `moved(place)` of `range`.
  template <class Moved>
  bool is_moved(const TensorRange& range, const Moved& moved) const {
    return found_.size() > 1 && fits([&](size_t k) {
             const double there = gradient_[range.begin + moved(positions_[k] - input_.begin)];
             return found_[k] + there - right_[k];
           });
  }

  bool lacks_conjugate() const {
    for (const auto& [of_result, of_seeds] :
         {std::pair(true, true), {true, false}, {false, true}}) {
      if (fits([&, of_result = of_result, of_seeds = of_seeds](size_t k) {
            const double sign = of_result ? conjugating_sign(input_, positions_[k]) : 1;
            return sign * weighted_sum(columns_[k], of_seeds);
          })) {
        return true;
      }
    }
    return false;
  }

  bool is_transposed() const {
    const int64_t rank = input_.shape.ndim();
    if (rank < 2) return false;
    const size_t parts = is_complex(input_.dtype) ? 2 : 1;
    const auto as_transposed = [&](int64_t row_axis, int64_t column_axis) {
      const auto rows = static_cast<size_t>(input_.shape[row_axis]);
      const auto columns = static_cast<size_t>(input_.shape[column_axis]);
      return is_moved(input_, [&](size_t at) {
        const size_t within = at / parts % (rows * columns);
        return at + (within % columns * rows + within / columns - within) * parts;
      });
    };
    return as_transposed(rank - 2, rank - 1) || as_transposed(rank - 1, rank - 2);
  }

  bool applies_jacobian() const {
    if (input_.size() != output_.size()) return false;
    Weights moves(seeds_.begin(), seeds_.end());
    for (Weighted& move : moves) move.position += input_.begin - output_.begin;
    const Reals after = values_or_nans(probe_, moves, least_step_);
    const Reals before = values_or_nans(probe_, moves, -least_step_);
    return fits([&](size_t k) {
      const size_t output = output_.begin + (positions_[k] - input_.begin);
      return (after[output] - before[output]) / (2 * least_step_);
    });
  }

  /// Where several outputs read one input, backward gives what one of them sends, or their mean.
  bool drops_duplicates() const {
    return fits([&](size_t k) {
             Reals shares;
             for (size_t j = 0; j < seeds_.size(); ++j) {
               if (columns_[k][j] != 0) shares.push_back(seeds_[j].weight * columns_[k][j]);
             }
             shares.push_back(right_[k] / static_cast<double>(std::max<size_t>(shares.size(), 1)));
             return std::ranges::min(shares, {},
                                     [&](double each) { return std::abs(each - found_[k]); });
           }) &&
           std::ranges::any_of(columns_, [](const Reals& column) {
             return std::ranges::count(column, 0) > 0 || std::ranges::count(column, column[0]) > 1;
           });
  }

  const Probe& probe_;
  const TensorRange& input_;
  const TensorRange& output_;
  Generator generator_;
  Weights all_seeds_;
  Direction seeds_;
  Reals gradient_;
  double least_step_ = INFINITY;
  /// For each sampled element: its position, its slopes, and its gradient both ways.
  PoolVector<size_t> positions_;
  PoolVector<Reals> columns_;
  Reals found_, right_;
};

}  // namespace

std::string describe_scaling(std::span<const double> found, std::span<const double> right) {
  if (std::ranges::all_of(found, [](double value) { return value == 0; })) return "is all zeros";
  const auto size = [](double value) { return std::abs(value); };
  const auto largest =
      static_cast<size_t>(std::ranges::max_element(right, {}, size) - right.begin());
  const double factor = found[largest] / right[largest];
  Reals scaled;
  for (const double value : right) scaled.push_back(factor * value);
  if (factor == 0 || !accounts_for(scaled, found, right)) return "";
  if (std::abs(factor + 1) < 1e-3) return "has the wrong sign";
  const int digits = 3 + std::clamp(static_cast<int>(-std::log10(std::abs(factor - 1))), 1, 6);
  return join(found.size() > 1 ? "is off by a constant factor: " : "is off by a factor here: ",
              rounded_text(factor, digits), " times what it should be");
}

std::string describe_error(const Probe& probe, const Findings& findings) {
  return ErrorSample(probe, findings).describe();
}

}  // namespace tapegrad
