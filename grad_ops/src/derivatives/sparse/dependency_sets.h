#pragma once

#include <cstdint>
#include <span>

#include "tensor/src/memory/allocator.h"

namespace tapegrad {

/// Sets of the elements of an input, each known by a number, so that a tensor can hold a set for
/// each of its elements. 0 is the empty set, and `j + 1` has element j alone.
///
/// A union of two large sets only refers to them, so that a running sum is not quadratic.
class DependencySets {
 public:
  using Id = int64_t;

  explicit DependencySets(int64_t elements) : last_single_(elements) {}

  Id unite(Id a, Id b);
  Id unite(std::span<const Id> ids);

  /// No set has more elements. It is exact up to a few dozen.
  int64_t size_bound() const { return size_bound_; }

  /// The sets of one element that make up these, in order. Valid until the next call.
  std::span<const Id> singles_of(std::span<const Id> ids);

 private:
  /// Sorted, so any that is not single comes last. It may refer to `id` itself.
  std::span<const Id> members_of(const Id& id) const;
  Id add(std::span<const Id> members);

  Id last_single_;
  /// The members of each set after the single ones.
  PoolVector<size_t> starts_ = {0};
  PoolVector<Id> members_;
  int64_t size_bound_ = 1;

  /// Broadcasting asks for the same union many times in a row.
  Id last_a_ = 0, last_b_ = 0, last_union_ = 0;

  /// For each set, the last search that has seen it.
  PoolVector<int64_t> seen_by_;
  int64_t searches_ = 0;
  PoolVector<Id> found_, waiting_;
};

}  // namespace tapegrad
