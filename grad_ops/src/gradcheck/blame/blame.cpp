#include "grad_ops/src/gradcheck/blame/blame.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "grad_ops/src/gradcheck/blame/error_form.h"
#include "grad_ops/src/gradcheck/blame/op_trial.h"
#include "grad_ops/src/gradcheck/report_text.h"
#include "tensor/src/diagnostics/fail.h"

namespace tapegrad {
namespace {

struct Culprit {
  std::string op;
  std::string site;
  std::string text;
  bool is_confirmed;
};

std::string at_line(const char* words, CallSite site) {
  return site.line > 0 ? join(words, site) : "";
}

constexpr double kOtherSeeds = 0.7;

/// Whether the gradient that reaches a call is more than what is left when terms cancel, which
/// comes out otherwise after any change.
bool has_steady_gradient(const CustomCall& call, const CustomCall& moved) {
  for (size_t i = 0; i < std::min(call.incoming.size(), moved.incoming.size()); ++i) {
    Reals change = reals_of(moved.incoming[i]);
    const Reals gradient = reals_of(call.incoming[i]);
    change.resize(gradient.size());
    for (size_t k = 0; k < change.size(); ++k) change[k] -= kOtherSeeds * gradient[k];
    if (64 * largest_size(change) < largest_size(gradient)) return true;
  }
  return false;
}

class Inquiry {
 public:
  Inquiry(const Probe& probe, Findings& findings)
      : probe_(probe),
        report_(findings.report),
        is_accused_(report_.verdict == GradcheckVerdict::WrongGradient ||
                    report_.verdict == GradcheckVerdict::NotFinite),
        moves_(report_ ? findings.blind_moves : findings.moves),
        best_factor_(findings.best_factor),
        best_step_(findings.best_step),
        of_(findings.of),
        at_point_(probe, {}, 0) {
    if (report_) {
      Generator generator(probe.options().seed);
      of_ = random_weights(probe.values().size(), generator);
    }
    at_point_.run_backward(of_, report_ ? nullptr : &range_at(probe.inputs(), moves_[0].position));
    // Near a domain's edge, the first step may be too long.
    const double factor = std::min(best_factor_, 1.0);
    unless_it_throws([&] {
      moved_.emplace(probe, moves_, factor);
      Weights other_seeds = of_;
      for (Weighted& seed : other_seeds) seed.weight *= kOtherSeeds;
      if (report_) moved_->run_backward(other_seeds, nullptr);
    });
  }

  /// Those that are confirmed come first.
  std::vector<Culprit> culprits() {
    try_custom_ops();
    if (!report_) try_hooks();
    if (!report_) try_cuts();
    std::stable_partition(found_.begin(), found_.end(),
                          [](const Culprit& each) { return each.is_confirmed; });
    const bool any_confirmed = !found_.empty() && found_[0].is_confirmed;
    if (any_confirmed || !is_accused_) {
      std::erase_if(found_, [&](const Culprit& each) {
        return !each.is_confirmed && (any_confirmed || report_ || !each.op.empty());
      });
    }
    return found_;
  }

 private:
  void try_custom_ops() {
    const auto& calls = at_point_.calls;
    if (std::ranges::all_of(calls, [](const CustomCall& call) { return call.incoming.empty(); })) {
      return;
    }
    const bool moves_alike = moved_ && moved_->calls.size() == calls.size();
    std::set<std::string> confirmed, suspected;
    const auto visit = [&](size_t k, const CustomOp& op, const std::vector<Tensor>& inputs) {
      if (k >= calls.size() || calls[k].incoming.empty()) return;
      if (report_ && !(moves_alike && has_steady_gradient(calls[k], moved_->calls[k]))) return;
      const std::string name = join(calls[k].name, at_line(", called at ", calls[k].site));
      if (confirmed.contains(name)) return;
      std::optional<OpFault> fault;
      unless_it_throws([&] {
        fault = try_custom_call(op, inputs, calls[k], moves_alike ? &moved_->calls[k] : nullptr,
                                probe_.options());
      });
      if (!fault || !(fault->is_confirmed ? confirmed : suspected).insert(name).second) return;
      found_.push_back({calls[k].name, at_line("", calls[k].site),
                        join("the op ", name, ", is at fault\n", fault->description),
                        fault->is_confirmed});
    };
    const Survey survey(probe_, {}, 0, visit);
  }

  void try_hooks() {
    std::set<std::string> sites;
    for (const HookChange& hook : at_point_.hooks) {
      const Reals before = reals_of(hook.before);
      const Reals after = reals_of(hook.after);
      const auto is_near = [&](double a, double b) {
        return a == b || std::abs(a - b) <= probe_.allowed().rtol / 16 * std::abs(a) ||
               (std::isnan(a) && std::isnan(b));
      };
      if (std::ranges::equal(before, after, is_near) ||
          !sites.insert(join(hook.op, hook.site)).second) {
        continue;
      }
      const std::string form = describe_scaling(after, before);
      found_.push_back(
          {join("hook on ", hook.op), at_line("", hook.site),
           join("a hook on ", source_text(hook.op), at_line(", registered at ", hook.site),
                ", changes its gradient", form.empty() ? "" : "\nthe new one ", form),
           true});
    }
  }

  static std::string source_text(const std::string& op) {
    if (op == "parameter") return "a parameter";
    return op == "leaf" ? "an input or parameter" : join("the result of ", op);
  }

  void try_cuts() {
    const auto& cuts = at_point_.cuts;
    if (!moved_ || moved_->cuts.size() != cuts.size()) return;
    PoolVector<size_t> freezable, others;
    for (size_t k = 0; k < cuts.size(); ++k) {
      if (reals_of(cuts[k].values) == reals_of(moved_->cuts[k].values)) continue;
      (cuts[k].can_freeze ? freezable : others).push_back(k);
    }
    if (report_.verdict != GradcheckVerdict::WrongGradient) {
      if (report_.verdict != GradcheckVerdict::Inconclusive) return;
      others.insert(others.end(), freezable.begin(), freezable.end());
    } else if (!freezable.empty()) {
      const double gap = std::abs(report_.numerical - report_.analytic);
      const double plain = slope_with_frozen({});
      const auto gap_with = [&](std::span<const size_t> frozen) {
        return std::abs(slope_with_frozen(frozen) - plain + report_.numerical - report_.analytic);
      };
      // How much of the gap is back when all are frozen but these.
      const auto misfit_without = [&](std::span<const size_t> thawed) {
        PoolVector<size_t> frozen;
        std::ranges::set_difference(freezable, thawed, std::back_inserter(frozen));
        return std::abs(gap_with(frozen) - gap);
      };
      if (gap_with(freezable) < 0.75 * gap) {
        std::span<const size_t> rest = freezable;
        while (rest.size() > 1) {
          const auto low = rest.first(rest.size() / 2);
          const auto high = rest.subspan(low.size());
          rest = misfit_without(high) < misfit_without(low) ? high : low;
        }
        add_cut(cuts[rest[0]], true);
      }
    }
    constexpr size_t kMostGuesses = 4;
    for (size_t i = 0; i < std::min(others.size(), kMostGuesses); ++i) {
      add_cut(cuts[others[i]], false);
    }
  }

  void add_cut(const Cut& cut, bool is_confirmed) {
    found_.push_back({"", "",
                      join(is_confirmed ? "the cause is " : "the cause may be ", cut.how, " of ",
                           source_text(cut.source), ", of shape ", cut.values.shape(),
                           at_line(", at ", cut.site),
                           "\nthat value changes with the input, but is unrecorded, so backward "
                           "takes it for a constant"),
                      is_confirmed});
  }

  /// The failing comparison's central difference. NaN if the function throws.
  double slope_with_frozen(std::span<const size_t> frozen) const {
    const auto substitute = [&](size_t k) {
      return std::ranges::binary_search(frozen, k) ? at_point_.cuts[k].values : Tensor();
    };
    const auto rise = [&](double factor) {
      return rise_of(probe_, of_, Survey(probe_, moves_, factor, nullptr, substitute).values());
    };
    double slope = NAN;
    unless_it_throws(
        [&] { slope = (rise(best_factor_) - rise(-best_factor_)) / (2 * best_step_); });
    return slope;
  }

  const Probe& probe_;
  const GradcheckReport& report_;
  bool is_accused_;
  Direction moves_;
  double best_factor_;
  double best_step_;
  Weights of_;
  Survey at_point_;
  std::optional<Survey> moved_;
  std::vector<Culprit> found_;
};

/// Of all inputs at once.
Weights small_moves(const Probe& probe) {
  Generator generator(probe.options().seed);
  Weights moves = random_weights(probe.point().size(), generator);
  for (auto& [position, move] : moves) {
    const double value = probe.point()[position];
    move *= 0x1p-16 * (std::isnormal(value) ? value : 1);
  }
  return moves;
}

/// Anomaly detection knows the op that first makes a NaN, ours included.
bool blame_first_nan(const Probe& probe, Findings& findings) {
  try {
    // A NaN of forward's need not reach the output.
    std::optional<DetectAnomalyGuard> detect;
    if (!std::isfinite(findings.report.numerical)) detect.emplace();
    const Probe::Call call = probe.call_after({}, 0);
    detect.emplace();
    probe.gradient_of(findings.of, call);
  } catch (const AutogradError& error) {
    const std::string message = error.what();
    const size_t end_of_name = message.find(": its backward made a NaN");
    if (end_of_name != std::string::npos) findings.report.op = message.substr(0, end_of_name);
    add_to_diagnosis(findings.report, message);
    return true;
  }
  return false;
}

}  // namespace

bool assign_blame(const Probe& probe, Findings& findings) {
  GradcheckReport& report = findings.report;
  // What passes within the user's own atol is no blind spot.
  if (report && probe.allowed().given_atol > 0) return false;
  if (report && report.checked > 0 && !findings.has_slope) {
    findings.blind_moves = small_moves(probe);
  }
  if (report ? findings.blind_moves.empty() : report.verdict == GradcheckVerdict::Kink) {
    return false;
  }
  std::vector<Culprit> culprits;
  if (probe.has_user_rules() || report.verdict == GradcheckVerdict::WrongGradient) {
    unless_it_throws([&] { culprits = Inquiry(probe, findings).culprits(); });
  }
  if (culprits.empty()) {
    bool is_found = false;
    if (report.verdict != GradcheckVerdict::NotFinite) return false;
    unless_it_throws([&] { is_found = blame_first_nan(probe, findings); });
    return is_found;
  }
  const bool overturns = report || report.verdict == GradcheckVerdict::Inconclusive;
  if (overturns && culprits[0].is_confirmed) {
    report.verdict = GradcheckVerdict::WrongGradient;
    report.failed = std::max<int64_t>(report.failed, 1);
    report.diagnosis = "differences of the whole function cannot show it, but";
  }
  report.op = culprits[0].op;
  report.site = culprits[0].site;
  for (const Culprit& culprit : culprits) add_to_diagnosis(report, culprit.text);
  return true;
}

}  // namespace tapegrad
