#include "ops/src/linalg/contraction/terms.h"

#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/reductions.h>

#include <algorithm>
#include <cstdlib>

#include "autograd/src/views/view.h"
#include "ops/src/common/operands.h"
#include "ops/src/fuse/formula.h"

namespace tapegrad::contraction {
namespace {

bool has_label(LabelSet set, int64_t label) { return (set & set_of(label)) != 0; }

/// `labels.ndim()` if it is not among them.
int64_t axis_of(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

int64_t size_in(const Term& x, int64_t label) {
  const int64_t axis = axis_of(x.labels, label);
  return axis < x.labels.ndim() ? x.values.size(axis) : 1;
}

int64_t stride_in(const Term& x, int64_t label) {
  return x.values.strides()[axis_of(x.labels, label)];
}

Shape sizes_in(const Term& x, const Labels& labels) {
  Shape sizes;
  for (const int64_t label : labels) sizes.push_back(size_in(x, label));
  return sizes;
}

/// In rising order of the key.
Labels sorted_labels(LabelSet set, FunctionRef<int64_t(int64_t)> key) {
  Labels labels;
  for (; set != 0; set &= set - 1) {
    labels.push_back(std::countr_zero(set));
    for (int64_t* at = labels.end() - 1; at != labels.begin() && key(at[-1]) > key(*at); --at) {
      std::swap(at[-1], *at);
    }
  }
  return labels;
}

Labels by_place(LabelSet set, const Places& places) {
  return sorted_labels(set, [&](int64_t label) { return places[static_cast<size_t>(label)]; });
}

/// Those of x's labels that are in the set, from the outermost in memory to the innermost.
Labels by_stride(const Term& x, LabelSet set) {
  return sorted_labels(set & set_of(x.labels),
                       [&](int64_t label) { return -std::abs(stride_in(x, label)); });
}

/// Whether the axis that is innermost in memory has one of these labels.
bool runs_along(const Term& x, LabelSet set) {
  return !x.labels.empty() && has_label(set, by_stride(x, ~LabelSet{0})[-1]);
}

/// The most labels, from the last, whose axes merge into one without a copy.
Labels merging_tail(const Term& x, const Labels& labels) {
  int64_t first = std::max<int64_t>(labels.ndim() - 1, 0);
  while (first > 0 && stride_in(x, labels[first - 1]) ==
                          stride_in(x, labels[first]) * size_in(x, labels[first])) {
    --first;
  }
  return subshape(labels, first, labels.ndim());
}

bool merges(const Term& x, const Labels& labels) { return merging_tail(x, labels) == labels; }

Tensor with_shape(const Tensor& x, const Shape& shape) {
  return x.shape() == shape ? x : reshape_or_copy(x, shape);
}

constinit Formula unrounded_product([](Formula::In in) -> TensorList {
  return in[0].to(DType::Float32) * in[1].to(DType::Float32);
});

Term by_elements(const Term& a, const Term& b, LabelSet kept, const Places& places) {
  const LabelSet all = set_of(a.labels) | set_of(b.labels);
  const Term& larger = a.values.numel() >= b.values.numel() ? a : b;
  const Labels labels =
      set_of(larger.labels) == all ? by_stride(larger, all) : by_place(all, places);
  const Tensor first = arranged(a, labels), second = arranged(b, labels);
  const bool widens = is_half(first.dtype()) && (all & ~kept) != 0;
  return summed({widens ? unrounded_product({first, second}) : first * second, labels}, kept);
}

/// An operand of a matrix product.
struct Side {
  Term term;
  /// The labels of its rows if it is on the left, or of its columns. Any others that are not summed
  /// go in the batch.
  Labels free;
};

/// x as a stack of matrices, which is copied only if no view of it suits a product. The other
/// operand has these labels, and `across` rows or columns.
Side side_of(const Term& x, const Labels& depth, LabelSet other, double across,
             const Places& places) {
  // Each further matrix of a batch packs the other operand again, which a copy of x must outweigh.
  constexpr double kFewestFree = 16;
  constexpr double kEnoughFree = 128;
  const Labels own = by_stride(x, ~other);
  const Labels tail = merging_tail(x, own);
  const LabelSet batch = set_of(x.labels) & other & ~set_of(depth);
  const bool is_wide = tail == own || static_cast<double>(sizes_in(x, tail).numel()) >=
                                          std::clamp(across, kFewestFree, kEnoughFree);
  if (is_wide && merges(x, depth) && (depth.empty() || !runs_along(x, batch))) return {x, tail};
  const Labels labels =
      by_place(batch, places) + (runs_along(x, set_of(own)) ? depth + own : own + depth);
  return {{arranged(x, labels).contiguous(), labels}, own};
}

/// The side with an axis for each label of the batch, and then its matrices.
Tensor stack_of(const Term& x, Labels batch, const Labels& rows, const Labels& columns) {
  while (!batch.empty() && size_in(x, batch[0]) == 1) batch = with_axis_removed(batch, 0);
  return with_shape(
      arranged(x, batch + rows + columns),
      sizes_in(x, batch) + Shape{sizes_in(x, rows).numel(), sizes_in(x, columns).numel()});
}

Term by_matmul(const Term& a, const Term& b, LabelSet kept, const Equation& equation,
               const Places& places) {
  const LabelSet in_a = set_of(a.labels), in_b = set_of(b.labels);
  const bool a_is_larger = a.values.numel() >= b.values.numel();
  const Term &larger = a_is_larger ? a : b, &smaller = a_is_larger ? b : a;
  Labels depth = by_stride(larger, ~kept);
  if (!merges(larger, depth)) {
    if (Labels other = by_stride(smaller, ~kept); merges(smaller, other)) depth = std::move(other);
  }
  const Side left = side_of(a, depth, in_b, equation.count(in_b & ~in_a), places);
  const Side right = side_of(b, depth, in_a, equation.count(in_a & ~in_b), places);
  const Labels free = left.free + right.free;
  const Labels batch = by_place(kept & ~set_of(free), places);
  const Labels labels = batch + free;
  Shape shape;
  for (const int64_t label : labels) shape.push_back(equation.size(label));
  const Tensor product = matmul(stack_of(left.term, batch, left.free, depth),
                                stack_of(right.term, batch, depth, right.free));
  return {with_shape(product, shape), labels};
}

}  // namespace

Term term_of(const Tensor& x, const Labels& labels) {
  Labels distinct;
  for (int64_t axis = 0; axis < labels.ndim(); ++axis) {
    if (x.size(axis) > 1 && axis_of(labels, labels[axis]) == axis) distinct.push_back(labels[axis]);
  }
  return {arranged({x, labels}, distinct), distinct};
}

Tensor arranged(const Term& term, const Labels& labels) {
  if (term.labels == labels) return term.values;
  return make_view(term.values, [&](const Layout& from) {
    Layout to{filled_shape(labels.ndim(), 1), filled_shape(labels.ndim(), 0), from.offset};
    for (int64_t axis = 0; axis < term.labels.ndim(); ++axis) {
      if (from.shape[axis] == 1) continue;
      const int64_t place = axis_of(labels, term.labels[axis]);
      to.shape[place] = from.shape[axis];
      to.strides[place] += from.strides[axis];
    }
    return to;
  });
}

Term summed(const Term& term, LabelSet kept) {
  Shape axes;
  Labels labels;
  for (int64_t axis = 0; axis < term.labels.ndim(); ++axis) {
    has_label(kept, term.labels[axis]) ? labels.push_back(term.labels[axis]) : axes.push_back(axis);
  }
  // Narrow integers wrap, and a Bool is true if its count is not zero.
  return axes.empty() ? term : Term{sum(term.values, axes).to(term.values.dtype()), labels};
}

Term contracted(const Term& a, const Term& b, LabelSet kept, const Equation& equation,
                const Places& places) {
  constexpr double kShortSide = 16;
  const LabelSet in_a = set_of(a.labels), in_b = set_of(b.labels);
  const LabelSet only_a = in_a & ~in_b, only_b = in_b & ~in_a, batch = in_a & in_b & kept;
  const LabelSet depth = in_a & ~kept;
  const DType dtype = a.values.dtype();
  if (depth == 0) {
    // As a matrix product, an outer one has gradients that need no temporary of its size.
    const double side = std::min(equation.count(only_a), equation.count(only_b));
    const bool is_quicker =
        is_complex(dtype) ? side > 2 * kShortSide : is_floating(dtype) && !is_half(dtype);
    if (side <= kShortSide || !(is_quicker || is_recorded({a.values, b.values}))) {
      return by_elements(a, b, kept, places);
    }
  } else if (batch != 0 && (only_a == 0 || only_b == 0)) {
    // The products take no more room than the larger operand, which is then read where it lies.
    const bool are_slow_dots =
        in_a == in_b && (equation.count(depth) <= kShortSide || is_complex(dtype));
    if (are_slow_dots || runs_along(only_b == 0 ? a : b, batch)) {
      return by_elements(a, b, kept, places);
    }
  }
  const Labels free = by_place(only_a | only_b, places);
  const bool swaps = !free.empty() && has_label(only_a, free[-1]) && only_b != 0;
  return by_matmul(swaps ? b : a, swaps ? a : b, kept, equation, places);
}

}  // namespace tapegrad::contraction
