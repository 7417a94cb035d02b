#include "nn/src/modules/state_load.h"

#include <map>
#include <utility>
#include <vector>

#include "nn/src/modules/module_access.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

using StateEntries = std::map<std::string, StateEntry>;

/// Why an entry cannot give a tensor its values; empty if it can.
std::string misfit(const StateEntry& entry, const Shape& shape, DType dtype) {
  if (entry.shape() != shape) return join("has shape ", entry.shape(), "; it needs ", shape);
  if (!is_higher_kind(entry.dtype(), dtype)) return {};
  return join("is ", entry.dtype(), ", which does not fit ", dtype);
}

std::string fault_line(const std::string& name, const std::string& fault) {
  return join("\n  '", name, "' ", fault);
}

void check_no_faults(const char* owner, const std::string& faults) {
  if (!faults.empty()) fail<ValueError>("the state does not fit the ", owner, ":", faults);
}

StateEntries entries_of(const TensorMap& state) {
  StateEntries entries;
  for (const auto& [name, x] : state) entries.emplace(name, StateEntry{x});
  return entries;
}

StateEntries entries_of(const detail::TensorReader& reader) {
  StateEntries entries;
  for (const std::string& name : reader.names()) entries[name] = {{}, &reader, name};
  return entries;
}

/// A name that had the prefix displaces an equal one that did not, which stays in `entries`.
StateEntries take_without_prefix(StateEntries& entries, const std::string& prefix) {
  StateEntries stripped;
  std::erase_if(entries, [&](const auto& entry) {
    if (!entry.first.starts_with(prefix)) return false;
    stripped.emplace(entry.first.substr(prefix.size()), entry.second);
    return true;
  });
  stripped.merge(entries);
  return stripped;
}

/// A load that has passed every check.
struct CheckedLoad {
  CheckedLoad(const nn::Module& module, StateEntries given, const nn::LoadOptions& options) {
    StateEntries entries = take_without_prefix(given, options.prefix);
    for (const detail::TensorSlot& slot : detail::ModuleAccess::slots(module)) {
      if (!slot.is_saved) continue;
      const auto taken = entries.extract(slot.name);
      loads.push_back({slot.name, *slot.tensor, taken ? taken.mapped() : StateEntry()});
    }
    const Ties ties(loads);
    std::string faults;
    for (const SlotLoad& load : loads) {
      if (load.entry.defined()) {
        const std::string fault = misfit(load.entry, load.target.shape(), load.target.dtype());
        if (!fault.empty()) faults += fault_line(load.name, fault);
      } else if (!ties.is_covered(load)) {
        result.missing.push_back(load.name);
        if (options.strict) faults += fault_line(load.name, "is missing");
      }
    }
    for (const StateEntries* unused : {&entries, &given}) {
      for (const auto& entry : *unused) {
        result.unexpected.push_back(entry.first);
        if (options.strict) faults += fault_line(entry.first, "is not expected");
      }
    }
    check_no_faults("module", faults);
    for (SlotLoad& load : loads) {
      if (load.entry.defined()) check_writable(load.target);
      Tensor& values = load.entry.values;
      if (values.defined() && ties.may_overwrite(values)) values = kernels::copy_of(values);
    }
    ties.check_agreement();
    std::erase_if(loads, [](const SlotLoad& load) { return !load.entry.defined(); });
  }

  /// For entries that are tensors.
  WriteBatch writes(CallSite site) const {
    WriteBatch batch(site, loads.size());
    for (const SlotLoad& load : loads) batch.add_copy(load.target, load.entry.values);
    return batch;
  }

  std::vector<SlotLoad> loads;
  nn::LoadResult result;
};

/// The write counts even if it stops half way.
void read_into_target(const SlotLoad& load, CallSite site) {
  WriteBatch write(site);
  write.add(load.target);
  try {
    copy_in_blocks(load.target, load.entry);
  } catch (...) {
    write.commit();
    throw;
  }
  write.commit();
}

}  // namespace

Tensor StateMatch::take(const std::string& name, const Shape& shape, DType dtype) {
  taken_.insert(name);
  const auto found = given_.find(name);
  const bool is_given = found != given_.end() && found->second.defined();
  const std::string fault = is_given ? misfit({found->second}, shape, dtype) : "is missing";
  if (fault.empty()) return kernels::copy_of(found->second, dtype);
  complain(name, fault);
  return {};
}

void StateMatch::complain(const std::string& name, const std::string& fault) {
  faults_ += fault_line(name, fault);
}

void StateMatch::check(const char* owner) {
  for (const auto& entry : given_) {
    if (!taken_.contains(entry.first)) complain(entry.first, "is not expected");
  }
  check_no_faults(owner, faults_);
}

WriteBatch prepare_load(const nn::Module& module, const TensorMap& state, CallSite site) {
  return CheckedLoad(module, entries_of(state), {}).writes(site);
}

// NOLINTBEGIN(readability-make-member-function-const): they change what the members hold.
nn::LoadResult nn::Module::load_state_dict(const TensorMap& state, const LoadOptions& options,
                                           CallSite site) {
  const OpScope scope("load_state_dict");
  CheckedLoad checked(*this, entries_of(state), options);
  checked.writes(site).commit();
  return std::move(checked.result);
}

nn::LoadResult nn::Module::load_state_dict(const detail::TensorReader& reader,
                                           const LoadOptions& options, CallSite site) {
  const OpScope scope("load_state_dict");
  CheckedLoad checked(*this, entries_of(reader), options);
  for (const SlotLoad& load : checked.loads) {
    const auto message = [&](const Error& error) {
      return join(error.what(), ". The module is partly loaded, as far as '", load.name,
                  "'; load it again before use");
    };
    try {
      read_into_target(load, site);
    } catch (const FileError& error) {
      throw FileError(message(error), error.code());
    } catch (const OutOfMemoryError& error) {
      throw OutOfMemoryError(message(error));
    }
  }
  return std::move(checked.result);
}
// NOLINTEND(readability-make-member-function-const)

}  // namespace tapegrad
