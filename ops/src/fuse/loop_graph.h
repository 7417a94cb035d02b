#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "ops/src/fuse/program.h"

namespace tapegrad {

/// Loops and casts as a graph in which each value is computed once. Values are numbered in order.
class LoopGraph {
 public:
  using Id = uint32_t;

  /// What a program is to give.
  struct Wanted {
    Id value;
    bool is_total = false;
  };

  /// A single input has one element, which stands for all.
  Id input(DType dtype, bool is_single);
  Id constant(DType dtype, const void* element);
  /// The operands have the dtypes that the loop reads.
  Id loop(const kernels::ElementLoop& loop, std::span<const Id> operands);
  Id cast(Id value, DType dtype);
  void check(Id flags);
  void drop_checks() { checks_.clear(); }

  DType dtype(Id value) const { return values_[value].step.dtype; }
  /// The Float32 value that this one was rounded from, or else itself.
  Id unrounded(Id value) const;

  /// Keeps only what is wanted or checked, and shares temporaries between values whose lives do not
  /// meet. With `may_share`, a result may be an input or another result.
  Program compile(std::span<const Wanted> wanted, bool may_share);

 private:
  enum class Origin : uint8_t { Input, Constant, Computed };

  struct Value {
    Origin origin;
    bool is_single;
    /// Its `in` are values.
    kernels::Step step;
    float nanoseconds = 0;
    Program::Constant constant = {};
    /// Among the inputs.
    size_t position = 0;
    /// For arithmetic that joins a chain. Its single operands are not repeated.
    std::optional<kernels::Chain::Op> link = {};
  };

  class Slots;

  Id add(const Value& value);
  Id computed(const kernels::Step& step, bool is_single, float nanoseconds);
  /// The value in every element of a block.
  Id repeated(Id value);
  /// Adds the steps that hand a wanted value over, and lists it in `program.results`.
  void hand_over(Wanted wanted, bool may_share, Program& program, std::vector<Id>& roots);
  /// Adds `step`, which computes a value, to the chain that ends the body or else to a new one.
  /// `previous` is the value of the step before, and `is_spent` says that no later one reads that.
  void add_to_chain(Program& program, const Value& value, const kernels::Step& step, Id previous,
                    bool is_spent) const;

  std::vector<Value> values_;
  size_t input_count_ = 0;
  std::vector<Id> checks_;
  /// The values that are written straight to the program's outputs.
  std::vector<Id> outputs_;
  std::map<std::tuple<kernels::Step::Kind, DType, uintptr_t, std::array<Id, kernels::kMaxInputs>>,
           Id>
      by_step_;
  std::map<std::pair<DType, std::array<uint64_t, 2>>, Id> by_constant_;
};

}  // namespace tapegrad
