#include "tests/properties/program.h"

#include <tapegrad/creation.h>
#include <tapegrad/maths.h>
#include <tapegrad/modes.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>
#include <stdexcept>

namespace test {
namespace {

using Op = Formula::Op;
using tg::Reduce;

Picks pick_all(const Shape& shape) { return pick_corner(shape, shape); }

}  // namespace

Program::Program(uint64_t seed, double preserve_rate) : random(seed) {
  // In the large shapes a gradient waits in pieces, and the write stamps fill several pages.
  const Shape shape = random.chance(0.1)
                          ? one_of<Shape>(random, {{70, 19}, {12, 9, 11}, {600}})
                          : one_of<Shape>(random, {{4, 4}, {3, 5}, {7}, {3, 2, 4}, {5, 1, 3}});
  variables = {add_input(shape, true), add_input({5}, true)};
  variables.push_back(copy_of(variables[0], variables[0].tensor.clone(), pick_all(shape)));
  variables.push_back(random.chance(0.5) ? add_input(shape, false) : add_borrowed(shape));
  for (int64_t steps = random.between(3, 18); steps > 0; --steps) {
    const double choice = random.unit();
    if (choice < 0.55) {
      const Variable x = any_variable();
      variables.push_back(choice < 0.33 ? random_view(x) : random_result(x));
      continue;
    }
    std::optional<tg::PreserveSavedGuard> guard;
    preserving_ = random.chance(preserve_rate);
    if (preserving_) guard.emplace();
    const Variable x = any_variable(true);
    if (choice < 0.73) {
      assign(x);
    } else if (choice < 0.86 || x.shape().empty() || x.elements.places.empty()) {
      update(x);
    } else {
      write_by_name(x);
    }
  }
  add_loss();
}

void Program::note(const std::string& step, const Variable& x) {
  std::ostringstream line;
  line << step << " on " << x.shape() << " of buffer " << x.buffer << '\n';
  listing += line.str();
}

Variable Program::add_input(const Shape& shape, bool tracked) {
  Array array(shape, DType::Float64);
  Terms terms;
  for (Value& value : array.values) {
    value = 2 * random.unit() - 1;
    terms.push_back(tracked ? formula.input(value.real()) : formula.constant(value.real()));
  }
  if (!tracked) return shadow.add_buffer(array.to_tensor(), terms);
  const Tensor values = laid_out(array.to_tensor(), kLayouts[random.between(0, 2)]);
  leaves.push_back(values.detach().requires_grad_());
  return shadow.add_leaf(leaves.back(), terms);
}

/// A base that is not contiguous, in memory that the library does not own.
Variable Program::add_borrowed(const Shape& shape) {
  Variable x = add_input(shape, false);
  const Tensor owner = laid_out(x.tensor, kLayouts[random.between(1, 2)]);
  x.tensor = tg::from_blob(owner.data<double>(), shape,
                           {.strides = owner.strides(), .deleter = [owner](void*) {}});
  return x;
}

void Program::add_loss() {
  std::vector<Variable> parts = {variables[1]};
  for (int64_t count = random.between(1, 4); count > 0; --count) parts.push_back(any_variable());
  Tensor total = tg::zeros({}, DType::Float64);
  Formula::Term term = formula.constant(0);
  for (Variable& part : parts) {
    note("loss", part);
    part = combined(Op::Multiply, part, add_input(part.shape(), false));
    total = total + tg::sum(part.tensor);
    for (const Formula::Term next : shadow.terms_of(part))
      term = formula.apply(Op::Add, term, next);
  }
  // Squared, so that even a program of plain copies has second derivatives.
  const Variable sum = shadow.add_result(total, {term}, parts);
  loss = combined(Op::Multiply, sum, sum);
}

Variable Program::any_variable(bool writable) {
  for (;;) {
    Variable x = one_of(random, variables);
    if ((x.writable || !writable) && (x.elements.places.size() > 1 || random.chance(0.3))) return x;
  }
}

Subscript Program::subscript_for(const Shape& shape, bool arrays) {
  for (;;) {
    try {
      Subscript items = random_subscript(random, shape, {.arrays = arrays});
      if (pick_subscript(shape, items).shape.ndim() <= 5) return items;
    } catch (const std::out_of_range&) {
      continue;  // Masks seldom broadcast with other arrays.
    }
  }
}

Variable Program::operand_like(const Shape& shape, const Variable& near) {
  for (int attempt = 0; attempt < 6; ++attempt) {
    const Variable source = any_variable();
    if (source.shape().ndim() < shape.ndim() || (attempt < 2 && source.buffer != near.buffer))
      continue;
    Subscript window;
    for (int64_t axis = -source.shape().ndim(); axis < 0; ++axis) {
      const int64_t length = axis < -shape.ndim() ? 1 : shape[axis];
      if (length > source.shape()[axis]) break;
      const int64_t start = random.between(0, source.shape()[axis] - length);
      window.push_back(axis < -shape.ndim() ? tg::Index(start) : tg::Slice(start, start + length));
    }
    if (window.size() < source.shape().size()) continue;
    note("operand " + describe(window), source);
    return view_of(source, source.tensor[window], pick_subscript(source.shape(), window));
  }
  Variable source = any_variable();
  if (source.elements.places.empty()) source = variables[0];
  note("operand take", source);
  const Tensor index = random_index(random, shape, source.tensor.numel());
  return copy_of(source, tg::take(source.tensor, index),
                 pick_flat(source.shape(), Array(index), tg::TakeMode::Raise));
}

Variable Program::view_of(const Variable& x, const Tensor& view, const Picks& picks) {
  return {view, x.buffer, x.compose(picks), x.writable};
}

Variable Program::copy_of(const Variable& x, const Tensor& copy, const Picks& picks) {
  return shadow.add_result(copy, shadow.terms_of(view_of(x, copy, picks)), {x});
}

Variable Program::random_view(const Variable& x) {
  const Shape& shape = x.shape();
  const int64_t choice = shape.empty() || shape.numel() == 0 ? 9 : random.between(0, 9);
  note("view " + std::to_string(choice), x);
  if (choice == 0) {
    Shape order;
    for (int64_t axis = 0; axis < shape.ndim(); ++axis) {
      order.push_back(axis);
      std::swap(order[axis], order[random.between(0, axis)]);
    }
    return view_of(x, tg::transpose(x.tensor, order), pick_permuted(shape, order));
  }
  if (choice == 1 && shape.ndim() >= 2) {
    const int64_t offset = random.between(-1, 1);
    return view_of(x, tg::diagonal(x.tensor, offset, -1, 0), pick_diagonal(shape, offset, -1, 0));
  }
  if (choice == 2 || choice == 3) {
    int64_t rows = random.between(1, 6);
    while (shape.numel() % rows != 0) --rows;
    const Tensor reshaped = tg::reshape(x.tensor, {rows, -1});
    const Picks picks = pick_all(reshaped.shape());
    const bool is_view = reshaped.data<const void>() == x.tensor.data<const void>();
    return is_view ? view_of(x, reshaped, picks) : copy_of(x, reshaped, picks);
  }
  if (choice == 4) {
    const int64_t which = random.between(0, shape[-1] - 1);
    return view_of(x, tg::unbind(x.tensor, -1)[which],
                   pick_subscript(shape, {tg::Ellipsis, which}));
  }
  if (choice == 5 && shape.ndim() < 4) {
    Shape twice = {2};
    for (const int64_t size : shape) twice.push_back(size);
    Variable repeated = view_of(x, tg::broadcast_to(x.tensor, twice), pick_broadcast(shape, twice));
    repeated.writable = false;
    return repeated;
  }
  const Subscript items = subscript_for(shape, false);
  note("  " + describe(items), x);
  return view_of(x, x.tensor[items], pick_subscript(shape, items));
}

Variable Program::combined(Op op, const Variable& a, const Variable& b) {
  Terms terms = shadow.terms_of(a);
  const Terms others = shadow.terms_of(b);
  for (size_t i = 0; i < terms.size(); ++i) terms[i] = formula.apply(op, terms[i], others[i]);
  const Tensor tensor = op == Op::Add ? a.tensor + b.tensor : a.tensor * b.tensor;
  Variable result = shadow.add_result(tensor, terms, {a, b});
  if (op == Op::Multiply && shadow.is_tracked(a)) shadow.save(result, b);
  if (op == Op::Multiply && shadow.is_tracked(b)) shadow.save(result, a);
  return result;
}

Variable Program::random_result(const Variable& x) {
  const Op op = one_of<Op>(random, {Op::Input, Op::Add, Op::Multiply, Op::Tanh, Op::Sin});
  note("op " + std::to_string(static_cast<int>(op)), x);
  if (op == Op::Add || op == Op::Multiply) return combined(op, x, operand_like(x.shape(), x));
  if (op == Op::Input) {
    const Subscript items = subscript_for(x.shape(), true);
    note("  " + describe(items), x);
    const Picks picks = pick_subscript(x.shape(), items);
    return copy_of(x, is_basic(items) ? x.tensor[items].clone() : x.tensor[items], picks);
  }
  Terms terms = shadow.terms_of(x);
  for (Formula::Term& term : terms) term = formula.apply(op, term);
  Variable result =
      shadow.add_result(op == Op::Tanh ? tg::tanh(x.tensor) : tg::sin(x.tensor), terms, {x});
  shadow.save(result, op == Op::Tanh ? result : x);
  return result;
}

void Program::note_write(const Variable& x, const Picks& picks, const Variable& values,
                         Combine combine) {
  const Terms arriving =
      shadow.terms_of(view_of(values, {}, pick_broadcast(values.shape(), picks.shape)));
  const std::vector<int64_t> addressed = x.compose(picks).places;
  std::map<int64_t, Terms> participants;
  for (size_t i = 0; i < addressed.size(); ++i) participants[addressed[i]].push_back(arriving[i]);

  std::vector<int64_t> places;
  Terms results;
  for (auto& [place, terms] : participants) {
    if (combine.reduce == Reduce::Assign) {
      terms = {terms.back()};
    } else if (combine.include_self) {
      terms.push_back(shadow.term_at(x, place));
    }
    Formula::Term result = terms[0];
    const Op op = combine.reduce == Reduce::Mul ? Op::Multiply : Op::Add;
    for (size_t i = 1; i < terms.size(); ++i) result = formula.apply(op, result, terms[i]);
    const double share = combine.reduce == Reduce::Mean ? 1 / static_cast<double>(terms.size()) : 1;
    places.push_back(place);
    results.push_back(formula.scaled(result, share));
  }
  shadow.write(x, places, results, {values}, preserving_);
  if (combine.reduce == Reduce::Mul) shadow.save(x, values, false);
}

void Program::assign(const Variable& x) {
  const Subscript items = subscript_for(x.shape(), random.chance(0.5));
  const Picks picks = pick_subscript(x.shape(), items);
  const bool is_number = random.chance(0.15);
  const Variable values =
      is_number ? add_input({}, false) : operand_like(random_shrunk(random, picks.shape), x);
  const bool adds = random.chance(0.25);
  note((adds ? "+= at " : "= at ") + describe(items), x);
  if (adds) {
    x.tensor.at(items) += values.tensor;
    // It reads, adds and assigns, so duplicates do not accumulate.
    const Variable spread = view_of(values, {}, pick_broadcast(values.shape(), picks.shape));
    Terms sums = shadow.terms_of(view_of(x, {}, picks));
    const Terms added = shadow.terms_of(spread);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = formula.apply(Op::Add, sums[i], added[i]);
    shadow.write(x, x.compose(picks).places, sums, {values}, preserving_);
    return;
  }
  if (is_number) {
    x.tensor.at(items) = values.tensor.item<double>();
  } else {
    x.tensor.at(items) = values.tensor;
  }
  note_write(x, picks, values, {});
}

void Program::update(const Variable& x) {
  const Variable values =
      random.chance(0.1) ? x : operand_like(random_shrunk(random, x.shape()), x);
  const bool multiplies = random.chance(0.5);
  note(multiplies ? "*=" : "+=", x);
  multiplies ? x.tensor *= values.tensor : x.tensor += values.tensor;
  note_write(x, pick_all(x.shape()), values, {multiplies ? Reduce::Mul : Reduce::Add});
}

void Program::write_by_name(const Variable& x) {
  const Shape& shape = x.shape();
  const int64_t choice = random.between(0, 5);
  const int64_t axis = choice == 0 ? 0 : random.between(0, shape.ndim() - 1);
  Shape sizes = shape;
  sizes[axis] = random.between(1, 3);
  const Tensor index = random_index(random, choice < 3 ? Shape{sizes[axis]} : sizes, shape[axis]);
  const Variable values = operand_like(choice == 3 ? Shape() : sizes, x);
  note("named write " + std::to_string(choice), x);
  if (choice == 3) {
    const Tensor mask = random_tensor(random, random_shrunk(random, shape), DType::Bool, 0, 1);
    tg::masked_fill_(x.tensor, mask, values.tensor);
    return note_write(x, pick_masked(shape, Array(mask)), values, {});
  }
  if (choice > 3) {
    const Combine combine{static_cast<Reduce>(random.between(0, 3)), random.chance(0.5)};
    tg::put_along_axis_(x.tensor, index, values.tensor, axis,
                        {combine.reduce, combine.include_self});
    return note_write(x, pick_along_axis(shape, Array(index), axis, true), values, combine);
  }
  if (choice == 0) tg::scatter_(x.tensor, index, values.tensor, {.overwrite = false});
  if (choice == 1) tg::index_add_(x.tensor, index, axis, values.tensor);
  if (choice == 2) tg::index_copy_(x.tensor, index, axis, values.tensor);
  note_write(x, pick_slices(shape, Array(index), axis), values,
             {choice == 2 ? Reduce::Assign : Reduce::Add, choice == 1});
}

}  // namespace test
