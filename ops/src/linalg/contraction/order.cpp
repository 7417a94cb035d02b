#include "ops/src/linalg/contraction/order.h"

#include <algorithm>
#include <cmath>
#include <queue>
#include <tuple>

namespace tapegrad::contraction {
namespace {

// Costs are counted in the multiply-adds of a matrix product.
/// Writing an element of a result, and reading it again.
constexpr double kElementCost = 24;
/// Weighing one pair of terms, with a margin that keeps the search a small share of the call.
constexpr double kCandidateCost = 2000;

constexpr size_t kAlwaysSearched = 4;
constexpr size_t kMostSearched = 14;
constexpr int kMostGreedyTrials = 64;
/// A greedy trial chooses among this many terms at a time, so its time is linear in their number.
constexpr size_t kGreedyWindow = 128;

double cost_of(const Equation& equation, LabelSet operands, LabelSet result) {
  return equation.count(operands) + kElementCost * equation.count(result);
}

/// The best order, by dynamic programming over the subsets of the terms.
class FullSearch {
 public:
  FullSearch(const Equation& equation, const std::vector<LabelSet>& terms)
      : count_(terms.size()), subsets_(size_t{1} << count_) {
    const size_t all = subsets_.size() - 1;
    for (size_t set = 1; set <= all; ++set) {
      subsets_[set].held = subsets_[set & (set - 1)].held | terms[lowest(set)];
    }
    const LabelSet output = set_of(equation.output);
    for (size_t set = 1; set <= all; ++set) {
      Subset& best = subsets_[set];
      best.labels = best.held & (output | subsets_[all & ~set].held);
      // Each split comes once, since its `part` leaves out the lowest term.
      const size_t others = set & (set - 1);
      for (size_t part = others; part != 0; part = (part - 1) & others) {
        const Subset &a = subsets_[part], &b = subsets_[set & ~part];
        if (best.part != 0 && a.cost + b.cost >= best.cost) continue;
        const double cost = a.cost + b.cost + equation.count(a.labels | b.labels);
        if (best.part != 0 && cost >= best.cost) continue;
        best.cost = cost;
        best.part = part;
      }
      if (others != 0) best.cost += kElementCost * equation.count(best.labels);
    }
  }

  std::vector<Step> steps() const {
    std::vector<Step> steps;
    add_steps(subsets_.size() - 1, steps);
    return steps;
  }

 private:
  struct Subset {
    LabelSet held = 0;
    /// Those that are left once its terms are contracted.
    LabelSet labels = 0;
    double cost = 0;
    size_t part = 0;
  };

  static size_t lowest(size_t set) { return static_cast<size_t>(std::countr_zero(set)); }

  /// Returns the term that the subset becomes.
  size_t add_steps(size_t set, std::vector<Step>& steps) const {
    const Subset& subset = subsets_[set];
    if (subset.part == 0) return lowest(set);
    const size_t first = add_steps(set & ~subset.part, steps);
    const size_t second = add_steps(subset.part, steps);
    steps.push_back({first, second, subset.labels});
    return count_ + steps.size() - 1;
  }

  size_t count_;
  std::vector<Subset> subsets_;
};

/// Always contracts the pair that frees the most memory. Trials after the first weigh a result
/// against its operands differently, and with noise.
class GreedyTrial {
 public:
  GreedyTrial(const Equation& equation, const std::vector<LabelSet>& terms, int trial)
      : equation_(equation), output_(set_of(equation.output)), terms_(terms), trial_(trial) {
    for (const LabelSet labels : terms) count_holders(labels, 1);
    for (size_t next = 0; steps.size() + 1 < terms.size();) {
      while (next < terms.size() && live_.size() < kGreedyWindow) admit(next++);
      const Step step = candidates_.top().step;
      candidates_.pop();
      if (is_live(step.first) && is_live(step.second)) take(step);
    }
  }

  std::vector<Step> steps;
  double cost = 0;
  /// Of the trial itself.
  double effort = 0;

 private:
  struct Candidate {
    /// Outer products wait until nothing else is left.
    bool is_outer;
    double growth;
    double work;
    Step step;

    auto key() const { return std::tuple(is_outer, growth, work, step.second, step.first); }
    bool operator<(const Candidate& other) const { return key() > other.key(); }
  };

  bool is_live(size_t term) const { return term < is_live_.size() && is_live_[term]; }

  void count_holders(LabelSet labels, int64_t change) {
    for (; labels != 0; labels &= labels - 1) {
      const int label = std::countr_zero(labels);
      const bool is_pair = (holders_[static_cast<size_t>(label)] += change) == 2;
      held_by_two_ = is_pair ? held_by_two_ | set_of(label) : held_by_two_ & ~set_of(label);
    }
  }

  /// A factor from 1/2 to 2, the same on every run.
  double noise() {
    random_ = random_ * 6364136223846793005U + 1442695040888963407U + static_cast<unsigned>(trial_);
    return 0.5 + 1.5 * 0x1p-32 * static_cast<double>(random_ >> 32);
  }

  /// No later step changes what a pair would become, so each is weighed once.
  void admit(size_t term) {
    constexpr double kOperandWeights[] = {1, 0, 4, 0.25};
    const double weight = kOperandWeights[trial_ % 4];
    for (const size_t other : live_) {
      const LabelSet a = terms_[other], b = terms_[term], shared = a & b & ~output_;
      const LabelSet labels = (a | b) & ~(shared & held_by_two_);
      const bool is_outer = shared == 0 && labels != a && labels != b;
      const double result = equation_.count(labels) * (trial_ < 4 ? 1 : noise());
      const double freed = is_outer ? 0 : weight * (equation_.count(a) + equation_.count(b));
      candidates_.push({is_outer, result - freed, equation_.count(a | b), {other, term, labels}});
    }
    effort += kCandidateCost * static_cast<double>(live_.size());
    live_.push_back(term);
    is_live_.resize(terms_.size());
    is_live_[term] = true;
  }

  void take(const Step& step) {
    steps.push_back(step);
    cost += cost_of(equation_, terms_[step.first] | terms_[step.second], step.labels);
    for (const size_t term : {step.first, step.second}) {
      count_holders(terms_[term], -1);
      std::erase(live_, term);
      is_live_[term] = false;
    }
    count_holders(step.labels, 1);
    terms_.push_back(step.labels);
    admit(terms_.size() - 1);
  }

  const Equation& equation_;
  LabelSet output_;
  std::vector<LabelSet> terms_;
  int trial_;
  uint64_t random_ = 0;
  /// How many terms have each label.
  std::array<int64_t, kMostLabels> holders_ = {};
  LabelSet held_by_two_ = 0;
  std::vector<size_t> live_;
  std::vector<bool> is_live_;
  std::priority_queue<Candidate> candidates_;
};

}  // namespace

std::vector<Step> choose_order(const Equation& equation, const std::vector<LabelSet>& terms) {
  if (terms.size() == 1) return {};
  if (terms.size() == 2) return {{0, 1, (terms[0] | terms[1]) & set_of(equation.output)}};
  if (terms.size() <= kAlwaysSearched) return FullSearch(equation, terms).steps();
  std::vector<Step> best;
  double least = HUGE_VAL;
  double effort = 0;
  for (int number = 0; number < kMostGreedyTrials && 4 * effort < least; ++number) {
    GreedyTrial trial(equation, terms, number);
    effort += trial.effort;
    if (trial.cost >= least) continue;
    least = trial.cost;
    best = std::move(trial.steps);
  }
  // Most of the splits are dismissed at a glance.
  const auto splits = [&] { return std::pow(3.0, static_cast<double>(terms.size())) / 2; };
  const bool pays = terms.size() <= kMostSearched && splits() * kCandidateCost / 2 < least;
  return pays ? FullSearch(equation, terms).steps() : best;
}

}  // namespace tapegrad::contraction
