#include "grad_ops/src/derivatives/sparse/dependency_sets.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tapegrad {
namespace {

/// Sets that have up to so many members between them are merged at once.
constexpr size_t kMostMerged = 48;
/// The union of more sets than this is listed at once, since many later sets may refer to it.
constexpr size_t kMostUnitedInTurn = 16;

}  // namespace

std::span<const DependencySets::Id> DependencySets::members_of(const Id& id) const {
  if (id <= last_single_) return {&id, 1};
  const auto set = static_cast<size_t>(id - last_single_);
  return {members_.data() + starts_[set - 1], members_.data() + starts_[set]};
}

DependencySets::Id DependencySets::add(std::span<const Id> members) {
  size_bound_ = members.back() > last_single_ ? last_single_
                                              : std::max<int64_t>(size_bound_, std::ssize(members));
  members_.insert(members_.end(), members.begin(), members.end());
  starts_.push_back(members_.size());
  return last_single_ + std::ssize(starts_) - 1;
}

DependencySets::Id DependencySets::unite(Id a, Id b) {
  if (a > b) std::swap(a, b);
  if (a == 0 || a == b) return b;
  if (a == last_a_ && b == last_b_) return last_union_;
  const std::span<const Id> of_a = members_of(a);
  const std::span<const Id> of_b = members_of(b);
  Id united = 0;
  if (of_a.size() + of_b.size() <= kMostMerged &&
      std::max(of_a.back(), of_b.back()) <= last_single_) {
    std::array<Id, kMostMerged> room;
    const std::span<const Id> merged(room.data(),
                                     std::ranges::set_union(of_a, of_b, room.data()).out);
    united = merged.size() == of_b.size() ? b : merged.size() == of_a.size() ? a : add(merged);
  } else {
    united = std::ranges::binary_search(of_b, a) ? b : add(std::array{a, b});
  }
  last_a_ = a;
  last_b_ = b;
  return last_union_ = united;
}

DependencySets::Id DependencySets::unite(std::span<const Id> ids) {
  const auto is_like_first = [&](Id id) { return id == ids[0] || id == 0; };
  if (ids.size() > kMostUnitedInTurn && !std::ranges::all_of(ids, is_like_first)) {
    const std::span<const Id> singles = singles_of(ids);
    // Rows that mix the same elements then share a set.
    const Id newest = last_single_ + std::ssize(starts_) - 1;
    return std::ranges::equal(singles, members_of(newest)) ? newest : add(singles);
  }
  Id united = 0;
  for (const Id id : ids) united = unite(united, id);
  return united;
}

std::span<const DependencySets::Id> DependencySets::singles_of(std::span<const Id> ids) {
  if (ids.size() == 1 && ids[0] != 0 && members_of(ids[0]).back() <= last_single_) {
    return members_of(ids[0]);
  }
  seen_by_.resize(static_cast<size_t>(last_single_) + starts_.size());
  seen_by_[0] = ++searches_;
  found_.clear();
  const auto meet = [&](std::span<const Id> list) {
    for (const Id id : list) {
      if (std::exchange(seen_by_[id], searches_) == searches_) continue;
      (id <= last_single_ ? found_ : waiting_).push_back(id);
    }
  };
  for (meet(ids); !waiting_.empty();) {
    const Id next = waiting_.back();
    waiting_.pop_back();
    meet(members_of(next));
  }
  if (std::ssize(found_) > last_single_ / 16) {
    // Quicker than sorting so many.
    found_.clear();
    for (Id id = 1; id <= last_single_; ++id) {
      if (seen_by_[id] == searches_) found_.push_back(id);
    }
  } else {
    std::ranges::sort(found_);
  }
  return found_;
}

}  // namespace tapegrad
