#pragma once

#include <tapegrad/errors.h>

#include <cstdint>
#include <vector>

#include "nn/src/modules/slot_load.h"

namespace tapegrad {

/// A state gives tied tensors different values. The model is at fault as much as the state.
struct TieError : ValueError {
  using ValueError::ValueError;
};

/// Which of a load's targets share memory: by being one tensor, or views of one another.
class Ties {
 public:
  /// `loads` must outlive this.
  explicit Ties(const std::vector<SlotLoad>& loads);

  /// Whether the entries of other slots give values to all of this one's elements.
  bool is_covered(const SlotLoad& load) const;

  /// Throws TieError if two entries give one element different values.
  void check_agreement() const;

  /// Whether a write to some target could change x.
  bool may_overwrite(const Tensor& x) const;

 private:
  /// Targets whose ranges of addresses overlap.
  struct Group {
    uintptr_t begin;
    uintptr_t end;
    std::vector<const SlotLoad*> loads = {};

    /// The loads that have an entry, for the first target with each layout.
    std::vector<const SlotLoad*> distinct_loads() const;
    /// Stands for the group's memory, as elements of `like`.
    Tensor new_scratch(const Tensor& like, DType dtype) const;
    /// The part of a scratch tensor that stands for `target`.
    Tensor place_of(const Tensor& target, const Tensor& scratch) const;
    [[noreturn]] void fail_at(const SlotLoad& load) const;
  };

  /// The first group that overlaps x, or null.
  const Group* group_of(const Tensor& x) const;

  /// In order of address.
  std::vector<Group> groups_;
};

}  // namespace tapegrad
