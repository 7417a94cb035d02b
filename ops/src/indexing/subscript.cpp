#include <tapegrad/maths.h>
#include <tapegrad/subscript.h>

#include "autograd/src/tape/record.h"
#include "autograd/src/views/view.h"
#include "ops/src/indexing/assign.h"
#include "ops/src/indexing/parsed_subscript.h"
#include "ops/src/indexing/read.h"

namespace tapegrad {
namespace {

using Items = std::span<const Index>;

struct Destination {
  Tensor view;
  Ref<Selection> selection;
};

Destination destination_of(const Tensor& x, Items items) {
  const ParsedSubscript subscript(x.shape(), items);
  const auto transform = [&](const Layout& layout) { return subscript.view(layout); };
  Tensor view = subscript.changes_layout() ? make_destination_view(x, transform) : x;
  Ref<Selection> selection = subscript.selection(view.shape());
  return {std::move(view), std::move(selection)};
}

Tensor get(const Tensor& x, Items items) {
  const OpScope scope("getitem", {x});
  const ParsedSubscript subscript(x.shape(), items);
  const auto transform = [&](const Layout& layout) { return subscript.view(layout); };
  if (!subscript.has_arrays()) return make_view(x, transform);
  const Tensor view = subscript.changes_layout() ? make_view(x, transform) : x;
  return read(view, subscript.selection(view.shape()));
}

void set(const Tensor& x, Items items, const Operand& value, CallSite site) {
  const OpScope scope("setitem", {x, value});
  const Destination destination = destination_of(x, items);
  assign(destination.view, destination.selection, value, site);
}

using InPlaceOp = Tensor (*)(const Tensor&, const Operand&, CallSite);

/// Reads, applies and assigns, so duplicates do not accumulate.
void update(const char* name, InPlaceOp op, const Tensor& x, Items items,
            const InPlaceOperand& value) {
  const OpScope scope(name, {x, value});
  const auto [view, selection] = destination_of(x, items);
  if (!selection) {
    op(view, value, value.site());
    return;
  }
  // The gradient may need the operand as it is now.
  const bool overlaps = value.is_tensor() && may_share_memory(value.tensor(), view);
  const Tensor picked = read(view, selection);
  if (overlaps) {
    op(picked, value.tensor().clone(), value.site());
  } else {
    op(picked, value, value.site());
  }
  assign(view, selection, picked, value.site());
}

}  // namespace

Tensor getitem(const Tensor& x, std::initializer_list<Index> indices) { return get(x, indices); }
Tensor getitem(const Tensor& x, const std::vector<Index>& indices) { return get(x, indices); }

void setitem(const Tensor& x, std::initializer_list<Index> indices, const Operand& value,
             CallSite site) {
  set(x, indices, value, site);
}

void setitem(const Tensor& x, const std::vector<Index>& indices, const Operand& value,
             CallSite site) {
  set(x, indices, value, site);
}

Tensor Tensor::operator[](const Index& index) const { return get(*this, {&index, 1}); }
Tensor Tensor::operator[](std::initializer_list<Index> indices) const {
  return get(*this, indices);
}
Tensor Tensor::operator[](const std::vector<Index>& indices) const { return get(*this, indices); }

Subscripted Tensor::at(const Index& index) const { return {*this, {index}}; }
Subscripted Tensor::at(std::initializer_list<Index> indices) const { return {*this, indices}; }
Subscripted Tensor::at(const std::vector<Index>& indices) const { return {*this, indices}; }

Subscripted::operator Tensor() const { return get(x_, indices_); }

// NOLINTNEXTLINE(misc-unconventional-assign-operator): it writes elements, not this object.
void Subscripted::operator=(const InPlaceOperand& value) const& {
  set(x_, indices_, value, value.site());
}

void Subscripted::operator+=(const InPlaceOperand& value) const {
  update("add_", add_, x_, indices_, value);
}

void Subscripted::operator-=(const InPlaceOperand& value) const {
  update("subtract_", subtract_, x_, indices_, value);
}

void Subscripted::operator*=(const InPlaceOperand& value) const {
  update("multiply_", multiply_, x_, indices_, value);
}

void Subscripted::operator/=(const InPlaceOperand& value) const {
  update("divide_", divide_, x_, indices_, value);
}

}  // namespace tapegrad
