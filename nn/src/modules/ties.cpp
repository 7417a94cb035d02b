#include "nn/src/modules/ties.h"

#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <functional>

#include "tensor/src/core/addresses.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

bool has_same_elements(const Tensor& a, const Tensor& b) {
  return bytes_of(a) == bytes_of(b) && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

/// Compares them as `target` would hold them.
bool entries_agree(const StateEntry& first, const StateEntry& second, const Tensor& target) {
  BlockReader first_reader(first);
  BlockReader second_reader(second);
  bool agree = true;
  for_each_block(target.shape(), [&](const Block& block) {
    if (!agree) return;
    const Tensor a = first_reader.read(block).to(target.dtype());
    const Tensor b = second_reader.read(block).to(target.dtype());
    agree = array_equal(a, b) ||
            all(logical_or(equal(a, b), logical_and(isnan(a), isnan(b)))).item<bool>();
  });
  return agree;
}

}  // namespace

Ties::Ties(const std::vector<SlotLoad>& loads) {
  std::vector<Group> singles;
  for (const SlotLoad& load : loads) {
    if (load.target.numel() == 0) continue;
    const auto [begin, end] = addresses_of(load.target);
    singles.push_back({begin, end, {&load}});
  }
  std::ranges::sort(singles, std::less(), &Group::begin);
  for (const Group& single : singles) {
    if (groups_.empty() || groups_.back().end <= single.begin) {
      groups_.push_back({single.begin, single.end});
    }
    groups_.back().end = std::max(groups_.back().end, single.end);
    groups_.back().loads.push_back(single.loads[0]);
  }
  // Back into the module's order, for messages.
  for (Group& group : groups_) std::ranges::sort(group.loads, std::less());
}

const Ties::Group* Ties::group_of(const Tensor& x) const {
  if (x.numel() == 0) return nullptr;
  const auto [begin, end] = addresses_of(x);
  const auto found = std::ranges::upper_bound(groups_, begin, std::less(), &Group::end);
  return found != groups_.end() && found->begin < end ? &*found : nullptr;
}

bool Ties::may_overwrite(const Tensor& x) const { return group_of(x) != nullptr; }

bool Ties::is_covered(const SlotLoad& load) const {
  const Group* group = group_of(load.target);
  if (group == nullptr) return false;
  std::vector<const SlotLoad*> given = group->distinct_loads();
  std::erase_if(given, [&](auto* other) { return other->target.dtype() != load.target.dtype(); });
  const auto is_same = [&](auto* other) { return has_same_elements(other->target, load.target); };
  if (std::ranges::any_of(given, is_same)) return true;
  if (given.empty()) return false;
  const Tensor loaded = group->new_scratch(load.target, DType::Bool);
  kernels::fill(loaded, false);
  for (const SlotLoad* other : given) kernels::fill(group->place_of(other->target, loaded), true);
  return all(group->place_of(load.target, loaded)).item<bool>();
}

void Ties::check_agreement() const {
  for (const Group& group : groups_) {
    std::vector<const SlotLoad*> distinct = group.distinct_loads();
    for (const SlotLoad* load : group.loads) {
      if (!load->entry.defined()) continue;
      const SlotLoad* first = *std::ranges::find_if(
          distinct, [&](auto* other) { return has_same_elements(other->target, load->target); });
      if (first != load && !entries_agree(first->entry, load->entry, load->target)) {
        group.fail_at(*load);
      }
    }
    // Other views are loaded into scratch memory, to see whether any overwrites another.
    while (distinct.size() > 1) {
      const Tensor like = distinct[0]->target;
      const auto rest = std::stable_partition(distinct.begin(), distinct.end(), [&](auto* load) {
        return load->target.dtype() == like.dtype();
      });
      const Tensor scratch = group.new_scratch(like, like.dtype());
      std::for_each(distinct.begin(), rest, [&](const SlotLoad* load) {
        copy_in_blocks(group.place_of(load->target, scratch), load->entry);
      });
      std::for_each(distinct.begin(), rest, [&](const SlotLoad* load) {
        const Tensor kept = group.place_of(load->target, scratch);
        if (!entries_agree({kept}, load->entry, kept)) group.fail_at(*load);
      });
      distinct.erase(distinct.begin(), rest);
    }
  }
}

std::vector<const SlotLoad*> Ties::Group::distinct_loads() const {
  std::vector<const SlotLoad*> distinct;
  for (const SlotLoad* load : loads) {
    const auto is_same = [&](auto* other) {
      return has_same_elements(other->target, load->target);
    };
    if (load->entry.defined() && std::ranges::none_of(distinct, is_same)) distinct.push_back(load);
  }
  return distinct;
}

Tensor Ties::Group::new_scratch(const Tensor& like, DType dtype) const {
  return allocate({static_cast<int64_t>(end - begin) / element_size(like.dtype())}, dtype);
}

Tensor Ties::Group::place_of(const Tensor& target, const Tensor& scratch) const {
  Layout layout = layout_of(target);
  const uintptr_t bytes = reinterpret_cast<uintptr_t>(bytes_of(target)) - begin;
  layout.offset = static_cast<int64_t>(bytes) / element_size(target.dtype());
  return alias(scratch, layout);
}

void Ties::Group::fail_at(const SlotLoad& load) const {
  std::string names;
  for (const SlotLoad* other : loads) {
    if (!other->entry.defined() || !may_share_memory(other->target, load.target)) continue;
    names += join(names.empty() ? "'" : " and '", other->name, "'");
  }
  fail<TieError>(names, " are tied, but the state gives them different values; make those agree, ",
                 "or untie the tensors before loading");
}

}  // namespace tapegrad
