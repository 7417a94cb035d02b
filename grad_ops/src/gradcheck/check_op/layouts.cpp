// Checks of an op on inputs with other strides and other sizes.

#include <tapegrad/detail/interrupts.h>
#include <tapegrad/detail/mismatch.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <algorithm>

#include "grad_ops/src/gradcheck/check_op/checks.h"
#include "grad_ops/src/gradcheck/strided_copies.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::op_checks {
namespace {

/// x with these strides. Along an axis of stride zero, the first slice stands for all. Undefined if
/// the strides are as good as contiguous.
Tensor restrided(const Tensor& x, const Strides& strides) {
  if (is_contiguous({x.shape(), strides, 0})) return {};
  Tensor copy = strided_zeros(x.shape(), strides, x.dtype());
  Layout to = layout_of(copy);
  Layout from = layout_of(x);
  for (int64_t axis = 0; axis < x.ndim(); ++axis) {
    if (strides[axis] == 0) to.shape[axis] = from.shape[axis] = 1;
  }
  kernels::copy(alias(copy, to), alias(x, from));
  return copy;
}

Tensor with_step(const Tensor& x, int64_t step) {
  Strides strides = contiguous_strides(x.shape());
  for (int64_t& stride : strides) stride *= step;
  return restrided(x, strides);
}

Tensor column_major(const Tensor& x) {
  Shape sizes = x.shape();
  std::ranges::reverse(sizes);
  Strides strides = contiguous_strides(sizes);
  std::ranges::reverse(strides);
  return restrided(x, strides);
}

Tensor with_padded_rows(const Tensor& x) {
  if (x.ndim() < 2) return {};
  Shape padded = x.shape();
  ++padded[-1];
  return restrided(x, contiguous_strides(padded));
}

Tensor repeated_along(const Tensor& x, int64_t axis) {
  if (x.ndim() <= (axis == 0 ? 0 : 1) || x.size(axis) == 1) return {};
  Shape slice = x.shape();
  slice[axis] = 1;
  Strides strides = contiguous_strides(slice);
  strides[axis] = 0;
  return restrided(x, strides);
}

Tensor at_an_offset(const Tensor& x) {
  Tensor copy = alias(kernels::filled(Shape{x.numel() + 1}, 0, x.dtype()),
                      {x.shape(), contiguous_strides(x.shape()), 1});
  kernels::copy(copy, x);
  return copy;
}

struct Arrangement {
  const char* name;
  /// Undefined if x has too few axes or elements for it.
  Tensor (*of)(const Tensor& x);
};

constexpr Arrangement kArrangements[] = {
    {"transposed", column_major},
    {"with gaps", [](const Tensor& x) { return with_step(x, 2); }},
    {"with gaps between rows", with_padded_rows},
    {"reversed", [](const Tensor& x) { return with_step(x, -1); }},
    {"broadcast along the first axis", [](const Tensor& x) { return repeated_along(x, 0); }},
    {"broadcast along the last axis", [](const Tensor& x) { return repeated_along(x, -1); }},
    {"at an offset", at_an_offset},
};

/// Arranges the inputs from `first` up to `last`, and compares with contiguous copies of them.
std::string strided_fault(const Subject& op, const Arrangement& arrangement, size_t first,
                          size_t last) {
  Tensors arguments = copies_of(op.inputs());
  size_t arranged = 0;
  for (size_t i = first; i < last; ++i) {
    if (!arguments[i].defined() || arguments[i].numel() == 0) continue;
    const Tensor x = arrangement.of(arguments[i]);
    if (!x.defined()) continue;
    arguments[i] = x;
    ++arranged;
  }
  if (arranged < std::min<size_t>(last - first, 2)) return "";
  const Tensors contiguous = copies_of(arguments);
  Results expected;
  const std::string thrown = fault_of([&] {
    expected = op.run(tracked(copies_of(contiguous)));
    return std::string();
  });
  // Repeated values may be outside the domain, as a singular matrix is.
  if (!thrown.empty()) return "";
  return op.difference(op.run(tracked(arguments)), expected, contiguous);
}

/// The inputs, with the first axis or every axis emptied where it has this length. Each lies in the
/// memory of a whole input, so that a kernel that reads an element anyway does not crash.
Tensors emptied(const Tensors& inputs, int64_t length, bool every_axis) {
  Tensors arguments = copies_of(inputs);
  for (Tensor& x : arguments) {
    if (!x.defined() || x.ndim() == 0) continue;
    Shape shape = x.shape();
    std::replace(shape.begin(), every_axis ? shape.end() : shape.begin() + 1, length, int64_t{0});
    x = alias(x, contiguous_layout(shape));
  }
  return arguments;
}

std::string shapes_of(const Tensors& tensors) {
  std::string text;
  for (const Tensor& x : tensors) {
    text += join(text.empty() ? "" : ", ", x.defined() ? join(x.shape()) : "undefined");
  }
  return text;
}

/// A length that is no input's first is left alone: it may be fixed, like the 3 of a point in
/// space.
std::vector<Tensors> ways_to_empty(const Tensors& inputs) {
  std::vector<Tensors> ways;
  const auto add = [&](const Tensors& way) {
    if (std::ranges::count(ways, shapes_of(way), shapes_of) == 0) ways.push_back(way);
  };
  for (const Tensor& x : inputs) {
    if (!x.defined() || x.ndim() == 0) continue;
    if (ways.empty()) add(emptied(inputs, x.size(0), false));
    add(emptied(inputs, x.size(0), true));
  }
  // Indices into an empty table could make a kernel that trusts them write out of bounds.
  const auto keeps_indices = [](const Tensors& way) {
    return std::ranges::any_of(way, [](const Tensor& x) {
      return x.defined() && is_integer(x.dtype()) && x.ndim() > 0 && x.numel() > 0;
    });
  };
  if (!std::ranges::all_of(ways, keeps_indices)) std::erase_if(ways, keeps_indices);
  return ways;
}

/// Finds a gradient that is not zero although the outputs do not depend on its input.
std::string empty_backward_fault(const Subject& op, const Tensors& arguments,
                                 const Tensors& outputs) {
  const Tensors gradients = op.backward(arguments, outputs);
  for (const size_t i : differentiable_among(gradients)) {
    const Tensor zeros = kernels::filled(arguments[i].shape(), 0, arguments[i].dtype());
    const std::string nonzero = detail::mismatch(gradients[i], zeros, 0, 0);
    if (nonzero.empty()) continue;
    const auto has_values = [](const Tensor& x) { return has_derivative(x) && x.numel() > 0; };
    if (std::ranges::none_of(outputs, has_values)) {
      return join("the gradient of input ", i, ": ", nonzero);
    }
    // An output that is not empty may depend on the inputs that are left, or be NaN like a mean.
    for (const size_t output : differentiable_among(outputs)) {
      if (!all(isfinite(outputs[output])).item<bool>()) return "";
    }
    const GradcheckReport report =
        gradcheck(op.for_gradcheck(), copies_of(arguments), op.options());
    const bool is_wrong = report.verdict == GradcheckVerdict::WrongGradient ||
                          report.verdict == GradcheckVerdict::NotFinite;
    return is_wrong && report.numerical == 0 ? to_string(report) : "";
  }
  return "";
}

}  // namespace

OpCheck strided_inputs(const Subject& op) {
  const size_t count = op.inputs().size();
  std::string faults;
  // One line for each input is enough, and for all together only if each alone is right.
  const auto try_inputs = [&](const std::string& label, size_t first, size_t last) {
    const size_t known = faults.size();
    for (const Arrangement& arrangement : kArrangements) {
      note_fault(faults, join(label, " ", arrangement.name),
                 [&] { return strided_fault(op, arrangement, first, last); });
      if (faults.size() != known) return;
    }
  };
  for (size_t i = 0; i < count; ++i) try_inputs(join("input ", i), i, i + 1);
  if (faults.empty() && count > 1) try_inputs("all inputs", 0, count);
  return failed_if(faults);
}

OpCheck empty_inputs(const Subject& op) {
  std::string faults, refusal;
  bool was_accepted = false;
  for (const Tensors& way : ways_to_empty(op.inputs())) {
    const std::string label = join("with shapes ", shapes_of(way));
    note_fault(faults, label, [&] {
      const Tensors arguments = tracked(way);
      Tensors outputs;
      try {
        outputs = op.forward(arguments);
      } catch (const std::exception& error) {
        if (detail::reason_for(error) != detail::ThrownFor::Refusal) throw;
        if (refusal.empty()) refusal = join("refused ", label, ": ", error.what());
        return std::string();
      }
      was_accepted = true;
      return empty_backward_fault(op, arguments, outputs);
    });
  }
  if (was_accepted || !faults.empty()) return failed_if(faults);
  return skipped(refusal.empty() ? "no input has an axis" : refusal);
}

}  // namespace tapegrad::op_checks
