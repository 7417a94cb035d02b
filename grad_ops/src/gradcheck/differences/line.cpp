#include "grad_ops/src/gradcheck/differences/line.h"

#include <algorithm>
#include <numbers>

namespace tapegrad {
namespace {

double finite_size(double value) { return std::isfinite(value) ? std::abs(value) : 0; }

}  // namespace

Reals scales_of(const Probe& probe, Direction along) {
  if (!probe.allowed().searches) return Reals(along.size(), 1);
  Reals scales;
  scales.reserve(along.size());
  for (const Weighted& term : along) scales.push_back(finite_size(probe.point()[term.position]));
  const double largest = largest_size(scales);
  const double least = largest > 1e-250 ? std::min(1.0, 1000 * largest) : 1;
  for (double& scale : scales) scale = std::max(scale, least);
  return scales;
}

Reals all_scales(const Probe& probe) {
  Reals all;
  for (const TensorRange& input : probe.inputs()) {
    Weights units;
    for (size_t position = input.begin; position < input.end; ++position)
      units.push_back({position});
    const Reals scales = scales_of(probe, units);
    all.insert(all.end(), scales.begin(), scales.end());
  }
  return all;
}

double size_of(Direction of, const Reals& values) {
  double largest = 0;
  double total = 0;
  for (const auto& [position, weight] : of) {
    const double size = finite_size(weight * values[position]);
    largest = std::max(largest, size);
    total += size;
  }
  // Near the root of the sum of squares, which could overflow.
  return of.size() == 1 ? largest : std::sqrt(largest) * std::sqrt(total);
}

double rise_of(const Probe& probe, Direction of, const Reals& values) {
  double rise = 0;
  for (const auto& [position, weight] : of) {
    rise += weight * (values[position] - probe.values()[position]);
  }
  return rise;
}

Reals values_or_nans(const Probe& probe, Direction moves, double factor,
                     std::exception_ptr* thrown) {
  Reals values;
  const std::exception_ptr error =
      unless_it_throws([&] { values = probe.values_after(moves, factor); });
  if (error && thrown != nullptr) *thrown = error;
  values.resize(probe.values().size(), NAN);
  return values;
}

Line::Line(const Probe& probe, Direction along, std::span<const double> scales) : probe_(probe) {
  const bool is_single = probe.allowed().is_single;
  // A large input, such as a time, may well have features of unit width, and its digits have room
  // for a smaller step.
  const auto step_at = [&](double scale) {
    const bool is_large = scale > 1 && !is_single;
    return probe.allowed().first_step *
           (is_large ? std::max(std::sqrt(scale), scale / 1e4) : scale);
  };
  scale_ = std::ranges::max(scales);
  moves_.reserve(along.size());
  for (size_t i = 0; i < along.size(); ++i) {
    const auto [position, weight] = along[i];
    const double size = finite_size(probe.point()[position]);
    // Large enough not to be rounded away.
    const double least = size * (is_single ? 0x1p-20 : 0x1p-40);
    const double step =
        probe.exact_step(position, std::max(step_at(scales[i]) * std::abs(weight), least));
    moves_.push_back({position, along.size() == 1 ? step : std::copysign(step, weight)});
  }
  first_step_ = along.size() == 1 ? moves_[0].weight : step_at(scale_);

  const double tiniest = is_single ? 0x1p-120 : 0x1p-1000;
  for (const auto& [position, move] : moves_) {
    const double size = finite_size(probe.point()[position]);
    const double steps_in_a_unit = first_step_ / std::abs(move);
    reach_ = std::min(reach_, std::max(size, 1.0) * steps_in_a_unit);
    if (size > 0) nearest_zero_ = std::min(nearest_zero_, size * steps_in_a_unit);
    const double least = size > 0 ? 8 * probe.allowed().epsilon * size : 0x1p-60 * std::abs(move);
    least_step_ = std::max(least_step_, std::max(least, tiniest) * steps_in_a_unit);
  }
  take(first_step_);
  first_ = &rungs_.begin()->second;
}

void Line::take(double step) {
  const double factor = step / first_step_;
  const Weighted exact{moves_[0].position, step};
  Rung rung;
  const auto values_on = [&](double sign) {
    const Direction moves = moves_.size() == 1 ? Direction(&exact, 1) : Direction(moves_);
    const double signed_factor = moves_.size() == 1 ? sign : sign * factor;
    if (rungs_.empty() && !probe_.allowed().searches) {
      return probe_.values_after(moves, signed_factor);
    }
    Reals values = values_or_nans(probe_, moves, signed_factor, &rung.thrown);
    if (rung.thrown && !std::exchange(has_thrown_, true)) {
      // Only an error that comes again marks the edge of the domain.
      std::exception_ptr again;
      values_or_nans(probe_, moves, signed_factor, &again);
      if (!again) std::rethrow_exception(rung.thrown);
    }
    return values;
  };
  rung.after = values_on(1);
  rung.before = values_on(-1);
  rungs_.emplace(step, std::move(rung));
}

/// Uneven ratios keep the steps from falling in with a period, or with a staircase.
double Line::step_of_rung(int rung) const {
  const double turn = rung * std::numbers::phi;
  const double step = first_step_ * std::pow(3.0, rung) * (1 + (turn - std::floor(turn)) / 4);
  return moves_.size() == 1 ? probe_.exact_step(moves_[0].position, step) : step;
}

bool Line::climb() {
  const double step = step_of_rung(highest_ + 1);
  if (!(step <= 1.25 * reach_)) return false;
  take(step);
  ++highest_;
  return true;
}

bool Line::descend() {
  const double step = step_of_rung(lowest_ - 1);
  if (!(step >= least_step_)) return false;
  take(step);
  --lowest_;
  return true;
}

void Line::rethrow_if_hemmed_in() const {
  if (const std::exception_ptr& thrown = rungs_.begin()->second.thrown) {
    std::rethrow_exception(thrown);
  }
}

double Line::slope_from(const Reals& gradient) const {
  double slope = 0;
  for (const auto& [position, move] : moves_) slope += gradient[position] * (move / first_step_);
  return slope;
}

StepSample Line::sample_of(double step, const Rung& rung, Direction of) const {
  const double size =
      std::max({size_of(of, probe_.values()), size_of(of, rung.before), size_of(of, rung.after)});
  return {step, rise_of(probe_, of, rung.before), rise_of(probe_, of, rung.after),
          probe_.allowed().epsilon / 2 * size};
}

StepSample Line::first_sample(Direction of) const { return sample_of(first_step_, *first_, of); }

StepSample Line::sample_at(double step, Direction of) const {
  return sample_of(step, rungs_.at(step), of);
}

PoolVector<StepSample> Line::samples(Direction of) const {
  PoolVector<StepSample> all;
  all.reserve(rungs_.size());
  for (const auto& [step, rung] : rungs_) all.push_back(sample_of(step, rung, of));
  return all;
}

double Line::central_slope(const Rung& rung, Direction of, double distance) {
  double rise = 0;
  for (const auto& [position, weight] : of) {
    rise += weight * (rung.after[position] - rung.before[position]);
  }
  return rise / distance;
}

double Line::slope_at_half_step(Direction of) {
  if (half_.after.empty()) {
    half_.after = probe_.values_after(moves_, 0.5);
    half_.before = probe_.values_after(moves_, -0.5);
  }
  return central_slope(half_, of, first_step_);
}

double Line::backward_waviness(Direction of, double step, std::optional<double> at_point) const {
  const auto slope_at = [&](double share) {
    double slope = NAN;
    unless_it_throws([&] {
      slope =
          slope_from(probe_.gradient_of(of, probe_.call_after(moves_, share * step / first_step_)));
    });
    return slope;
  };
  const double shares[] = {0.05, 0.43, 1};
  const double slopes[] = {slope_at(shares[0]), slope_at(shares[1]), slope_at(shares[2])};
  if (!std::isfinite(slopes[0] + slopes[1] + slopes[2])) return INFINITY;
  double waviness = at_point ? std::abs(*at_point - interpolated(shares, slopes, 0)) : 0;
  for (const double share : {0.17, 0.71}) {
    waviness = std::max(waviness, std::abs(slope_at(share) - interpolated(shares, slopes, share)));
  }
  return std::abs(slope_at(shares[0]) - slopes[0]) < waviness / 16 ? waviness : 0;
}

Weighted Line::sharpest_bend() const {
  const Rung& first = *first_;
  Weighted sharpest{0, 0};
  for (size_t i = 0; i < first.after.size(); ++i) {
    const double here = probe_.values()[i];
    const double bend = std::abs((first.after[i] - here) - (here - first.before[i])) / first_step_;
    if (bend > sharpest.weight) sharpest = {i, bend};
  }
  return sharpest;
}

}  // namespace tapegrad
