#include "ops/src/fuse/loop_graph.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/src/maths/function_table.h"

namespace tapegrad {

using kernels::Chain;
using kernels::Step;

namespace {

/// A step with one operand. The others repeat it, so that every `in` names a value.
Step unary_step(Step::Kind kind, DType dtype, LoopGraph::Id operand) {
  Step step = {kind, dtype, 0, {}};
  step.in.fill(operand);
  return step;
}

Step cast_step(DType to, DType from, LoopGraph::Id operand) {
  Step step = unary_step(Step::Kind::Cast, to, operand);
  step.cast = kernels::cast_loop_for(to, from);
  return step;
}

constexpr float kLinkNanoseconds = 0.05F;

std::optional<Chain::Op> link_for(const kernels::ElementLoop& loop) {
  if (loop.writes != DType::Float32 && loop.writes != DType::Float64) return std::nullopt;
  const kernels::MathsKernels& k = kernels::maths();
  if (loop.run == k.add[loop.writes].run) return Chain::Op::Add;
  if (loop.run == k.subtract[loop.writes].run) return Chain::Op::Subtract;
  if (loop.run == k.multiply[loop.writes].run) return Chain::Op::Multiply;
  if (loop.run == k.divide[loop.writes].run) return Chain::Op::Divide;
  return std::nullopt;
}

Chain::Op with_operands_swapped(Chain::Op op) {
  if (op == Chain::Op::Subtract) return Chain::Op::SubtractFrom;
  return op == Chain::Op::Divide ? Chain::Op::DivideInto : op;
}

}  // namespace

LoopGraph::Id LoopGraph::add(const Value& value) {
  values_.push_back(value);
  return static_cast<Id>(values_.size() - 1);
}

LoopGraph::Id LoopGraph::input(DType dtype, bool is_single) {
  return add({Origin::Input, is_single, {{}, dtype, 0, {}}, 0, {}, input_count_++});
}

LoopGraph::Id LoopGraph::constant(DType dtype, const void* element) {
  Value value = {Origin::Constant, true, {{}, dtype, 0, {}}};
  std::memcpy(value.constant.bytes, element, static_cast<size_t>(element_size(dtype)));
  const auto [known, is_new] =
      by_constant_.try_emplace({dtype, std::bit_cast<std::array<uint64_t, 2>>(value.constant)});
  if (is_new) known->second = add(value);
  return known->second;
}

LoopGraph::Id LoopGraph::computed(const Step& step, bool is_single, float nanoseconds) {
  const auto [known, is_new] = by_step_.try_emplace(
      {step.kind, step.dtype, reinterpret_cast<uintptr_t>(step.loop), step.in});
  if (is_new) known->second = add({Origin::Computed, is_single, step, nanoseconds});
  return known->second;
}

LoopGraph::Id LoopGraph::repeated(Id value) {
  if (!values_[value].is_single) return value;
  return computed(unary_step(Step::Kind::Repeat, dtype(value), value), false, 0);
}

LoopGraph::Id LoopGraph::loop(const kernels::ElementLoop& loop, std::span<const Id> operands) {
  const bool is_single =
      std::all_of(operands.begin(), operands.end(), [&](Id x) { return values_[x].is_single; });
  const std::optional<Chain::Op> link = is_single ? std::nullopt : link_for(loop);
  Step step = {Step::Kind::Loop, loop.writes, 0, {}, loop.run};
  for (size_t i = 0; i < step.in.size(); ++i) {
    const Id operand = operands[i < operands.size() ? i : 0];
    step.in[i] = is_single || link ? operand : repeated(operand);
  }
  const Id value = computed(step, is_single, link ? kLinkNanoseconds : loop.nanoseconds);
  values_[value].link = link;
  return value;
}

LoopGraph::Id LoopGraph::cast(Id value, DType to) {
  if (dtype(value) == to) return value;
  const Step step = cast_step(to, dtype(value), value);
  if (values_[value].origin != Origin::Constant) {
    return computed(step, values_[value].is_single, kernels::kCastNanoseconds);
  }
  Program::Constant converted = {};
  step.cast(converted.bytes, values_[value].constant.bytes, 1);
  return constant(to, converted.bytes);
}

void LoopGraph::check(Id flags) {
  checks_.push_back(
      computed(unary_step(Step::Kind::Check, DType::Bool, flags), values_[flags].is_single, 0));
}

LoopGraph::Id LoopGraph::unrounded(Id value) const {
  const Step& step = values_[value].step;
  const bool was_rounded = values_[value].origin == Origin::Computed &&
                           step.kind == Step::Kind::Cast && is_half(step.dtype) &&
                           dtype(step.in[0]) == DType::Float32;
  return was_rounded ? step.in[0] : value;
}

void LoopGraph::hand_over(Wanted wanted, bool may_share, Program& program, std::vector<Id>& roots) {
  using From = Program::Result::From;
  Id value = wanted.value;
  const DType type = dtype(value);
  if (wanted.is_total) {
    Step sum = unary_step(Step::Kind::Sum, compute_dtype(type),
                          repeated(cast(value, compute_dtype(type))));
    sum.loop = kernels::sum_loop_for(sum.dtype);
    sum.out = static_cast<uint32_t>(program.totals);
    roots.push_back(add({Origin::Computed, false, sum, kernels::kCastNanoseconds}));
    return program.results.push_back({From::Total, type, program.totals++});
  }
  const bool is_array = !values_[value].is_single;
  const auto same = std::find(outputs_.begin(), outputs_.end(), value);
  if (may_share && is_array && values_[value].origin == Origin::Input) {
    program.reads |= InputSet{1} << values_[value].position;
    return program.results.push_back({From::Input, type, values_[value].position});
  }
  if (may_share && same != outputs_.end()) {
    return program.results.push_back(
        {From::Output, type, static_cast<size_t>(same - outputs_.begin())});
  }
  if (!is_array || values_[value].origin != Origin::Computed || same != outputs_.end()) {
    value = add({Origin::Computed, false, cast_step(type, type, repeated(value)),
                 kernels::kCastNanoseconds});
  }
  program.results.push_back({From::Output, type, outputs_.size()});
  outputs_.push_back(value);
  roots.push_back(value);
}

void LoopGraph::add_to_chain(Program& program, const Value& value, const Step& step, Id previous,
                             bool is_spent) const {
  const bool continues = !program.body.empty() && program.body.back().kind == Step::Kind::Chain &&
                         program.body.back().dtype == step.dtype;
  if (!continues) {
    program.body.push_back(unary_step(Step::Kind::Chain, step.dtype, 0));
    program.body.back().chain =
        program.chains.emplace_back(std::make_unique<Chain>(step.dtype)).get();
  }
  std::vector<Chain::Link>& links = program.chains.back()->links;
  const auto add_link = [&](Chain::Op op, size_t operand) {
    links.push_back({op, values_[value.step.in[operand]].is_single, step.in[operand]});
  };
  const bool holds_first = continues && value.step.in[0] == previous;
  const bool holds_second = continues && value.step.in[1] == previous;
  if (holds_first != holds_second && is_spent) links.pop_back();
  if (!holds_first && !holds_second) add_link(Chain::Op::Load, 0);
  const Chain::Op op = value.link.value_or(Chain::Op::Load);
  holds_second ? add_link(with_operands_swapped(op), 0) : add_link(op, 1);
  links.push_back({Chain::Op::Store, false, step.out});
}

/// Hands out a program's temporaries.
class LoopGraph::Slots {
 public:
  Slots(std::vector<uint8_t>& temporaries, uint32_t first) : bytes_(temporaries), first_(first) {}

  uint32_t take_new(int64_t bytes) {
    bytes_.push_back(static_cast<uint8_t>(bytes));
    return first_ + static_cast<uint32_t>(bytes_.size() - 1);
  }

  /// The one that was freed last is the likeliest to be in the cache.
  uint32_t take(int64_t bytes) {
    const auto fits = std::find_if(free_.rbegin(), free_.rend(),
                                   [&](uint32_t slot) { return bytes_[slot - first_] == bytes; });
    if (fits == free_.rend()) return take_new(bytes);
    const uint32_t slot = *fits;
    free_.erase(std::next(fits).base());
    return slot;
  }

  void release(uint32_t slot) { free_.push_back(slot); }

 private:
  std::vector<uint8_t>& bytes_;
  uint32_t first_;
  std::vector<uint32_t> free_;
};

Program LoopGraph::compile(std::span<const Wanted> wanted, bool may_share) {
  Program program;
  std::vector<Id> roots = checks_;
  program.has_checks = !checks_.empty();
  for (const Wanted& result : wanted) hand_over(result, may_share, program, roots);

  // The last step that reads each value. A root outlives them all.
  constexpr Id kNever = 0;
  constexpr Id kForever = UINT32_MAX;
  const auto count = static_cast<Id>(values_.size());
  std::vector<Id> last_use(count, kNever);
  for (const Id root : roots) last_use[root] = kForever;
  for (Id id = count; id-- > 0;) {
    if (last_use[id] == kNever || values_[id].origin != Origin::Computed) continue;
    for (const Id operand : values_[id].step.in)
      last_use[operand] = std::max(last_use[operand], id);
  }

  constexpr uint32_t kNoSlot = UINT32_MAX;
  std::vector<uint32_t> slot_of(count, kNoSlot);
  uint32_t slots = 0;
  int64_t bytes = 0;
  const auto place = [&](Id id) {
    slot_of[id] = slots++;
    last_use[id] = kForever;
    if (!values_[id].is_single) bytes += element_size(dtype(id));
  };
  program.outputs = outputs_.size();
  for (const Id output : outputs_) place(output);
  for (const bool singles : {false, true}) {
    for (Id id = 0; id < count; ++id) {
      const Value& value = values_[id];
      if (last_use[id] == kNever || value.origin != Origin::Input || value.is_single != singles)
        continue;
      place(id);
      (singles ? program.single_inputs : program.array_inputs).push_back(value.position);
      program.reads |= InputSet{1} << value.position;
    }
  }
  for (Id id = 0; id < count; ++id) {
    if (last_use[id] == kNever || values_[id].origin != Origin::Constant) continue;
    place(id);
    program.constants.push_back(values_[id].constant);
  }

  Slots temporaries(program.temporaries, slots);
  Id previous = 0;
  for (Id id = 0; id < count; ++id) {
    const Value& value = values_[id];
    if (last_use[id] == kNever || value.origin != Origin::Computed) continue;
    Step step = value.step;
    for (uint32_t& operand : step.in) operand = slot_of[operand];
    // A loop may write over an operand of its own dtype.
    const auto release_operands = [&](bool only_overwritable) {
      for (const Id operand : value.step.in) {
        if (last_use[operand] != id || (only_overwritable && dtype(operand) != step.dtype))
          continue;
        temporaries.release(slot_of[operand]);
        last_use[operand] = kForever;
      }
    };
    const bool is_setup = value.is_single || step.kind == Step::Kind::Repeat;
    const bool spends_previous = last_use[previous] == id;
    if (step.kind == Step::Kind::Loop) release_operands(true);
    if (is_setup) {
      slot_of[id] = temporaries.take_new(value.is_single ? 0 : element_size(step.dtype));
      last_use[id] = kForever;
    } else if (slot_of[id] == kNoSlot && step.kind != Step::Kind::Check &&
               step.kind != Step::Kind::Sum) {
      slot_of[id] = temporaries.take(element_size(step.dtype));
    }
    release_operands(false);
    if (step.kind != Step::Kind::Sum) step.out = slot_of[id];
    if (value.link) {
      add_to_chain(program, value, step, previous, spends_previous);
    } else {
      (is_setup ? program.setup : program.body).push_back(step);
    }
    if (is_setup) continue;
    program.nanoseconds += value.nanoseconds;
    previous = id;
  }

  for (const uint8_t each : program.temporaries) bytes += each;
  if (outputs_.size() + program.array_inputs.size() <= kernels::kMaxArrays &&
      slots + program.temporaries.size() <= kernels::kMaxSlots) {
    program.capacity = kernels::block_capacity(bytes, program.nanoseconds);
  }
  return program;
}

}  // namespace tapegrad
