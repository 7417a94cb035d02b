#include "ops/src/graphs/kernels/vector_passes.h"

#include <algorithm>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// The lines that two operands and the result have in common.
struct CommonLines {
  CommonLines(const Tensor& first, const Tensor& second, const Shape& row, const Shape& message,
              DType dtype) {
    const Layout layouts[] = {layout_of(first), layout_of(second),
                              contiguous_layout(Shape{1} + row)};
    for (const Layout& layout : layouts) length = std::min(length, Lines(layout, message).length);
    const Lines lines[] = {{layouts[0], message, length},
                           {layouts[1], message, length},
                           {layouts[2], message, length}};
    steps = {lines[0].step, lines[1].step, lines[2].step};
    for (size_t i = 0; i < lines[0].starts.size(); ++i) {
      starts.push_back({lines[0].starts[i] * element_size(first.dtype()),
                        lines[1].starts[i] * element_size(second.dtype()),
                        lines[2].starts[i] * element_size(dtype)});
    }
  }

  bool has_steps(int64_t first, int64_t second, int64_t result) const {
    return length == 1 ||
           (steps.first == first && steps.second == second && steps.result == result);
  }

  int64_t length = INT64_MAX;
  /// In elements.
  RowOffsets steps{};
  PoolVector<RowOffsets> starts;
};

bool is_product_of_two(const Pass& pass) {
  return pass.terms.size() == 2 && pass.terms[1].op == Term::Op::Mul;
}

WalkedRows walked_rows(const Tensor& x, const Tensor& rows) {
  return {bytes_of(x), x.strides()[0] * element_size(x.dtype()), elements<int32_t>(rows)};
}

/// A pass's operands, as NodeRows names them. Those that its kind does not use repeat the values.
struct NodeOperands {
  NodeRows::Kind kind;
  Term values, factors, extremes;
};

std::optional<NodeOperands> node_operands(const Pass& pass, const Shape& message, DType dtype) {
  using enum NodeRows::Kind;
  const Terms& terms = pass.terms;
  if (terms.size() == 1) {
    return {{is_extreme(pass.reduce) ? Extreme : Sum, terms[0], terms[0], terms[0]}};
  }
  if (is_product_of_two(pass) && !is_extreme(pass.reduce)) {
    const size_t wider =
        row_of(terms[0].operand).numel() < row_of(terms[1].operand).numel() ? 1 : 0;
    NodeOperands found{WeightedSum, terms[wider], terms[1 - wider], terms[wider]};
    Tensor& weights = found.factors.operand;
    if (weights.dtype() == dtype) return found;
    // Only weights that are small beside the messages may be copied.
    if (4 * weights.numel() > pass.edges->size() * message.numel()) return std::nullopt;
    weights = copy_of(weights, dtype);
    return found;
  }
  if (terms.size() != 3 || terms[2].op != Term::Op::KeepAsideIfTied) return std::nullopt;
  const auto is_whole = [&](const Term& term) {
    return Lines(layout_of(term.operand), message).is_contiguous();
  };
  if (!std::ranges::all_of(terms, is_whole) || terms[0].operand.dtype() != dtype) {
    return std::nullopt;
  }
  return {{TiedSum, terms[1], terms[0], terms[2]}};
}

}  // namespace

std::optional<VectorReduction> VectorReduction::of(const Pass& pass, const Shape& message,
                                                   DType dtype) {
  if (!is_floating(dtype) || pass.row.numel() != message.numel()) return std::nullopt;
  const std::optional<NodeOperands> operands = node_operands(pass, message, dtype);
  if (!operands) return std::nullopt;
  const auto& [kind, values, factors, extremes] = *operands;
  const DType stored = values.operand.dtype();
  const CommonLines lines(values.operand, factors.operand, pass.row, message, dtype);
  if (compute_dtype(stored) != dtype ||
      !lines.has_steps(1, kind == NodeRows::Kind::WeightedSum ? 0 : 1, 1)) {
    return std::nullopt;
  }
  const NodeRowsLoops loops = node_rows_loops(kind, stored, lines.length);
  // Single lanes would take many sweeps over a long row.
  if (loops.lanes == 0 || (loops.lanes == 1 && message.numel() > 8)) return std::nullopt;

  VectorReduction found;
  for (const RowOffsets& line : lines.starts) {
    for (int64_t next = 0; next < lines.length; next += loops.lanes) {
      // The last vector may overlap the one before.
      const int64_t at = std::min(next, lines.length - loops.lanes);
      found.vectors_.push_back({line.first + at * element_size(stored), line.second,
                                line.result + at * element_size(dtype)});
    }
  }
  found.plan_sweeps(loops, loops.lanes * element_size(stored));
  const auto walked = [&](const Term& term) {
    return walked_rows(term.operand, pass.edges->ids_in_order(pass.per, term.per));
  };
  found.factors_ = factors.operand;
  found.rows_ = {walked(values),
                 walked(factors),
                 walked(extremes),
                 pass.edges->size() - 1,
                 message.numel() * element_size(dtype),
                 pass.reduce == Reduce::Amin};
  return found;
}

void VectorReduction::plan_sweeps(const NodeRowsLoops& loops, int64_t vector_bytes) {
  for (size_t first = 0, count = 0; first < vectors_.size(); first += count) {
    const RowOffsets* vector = &vectors_[first];
    const size_t most = std::min(vectors_.size() - first, NodeRowsLoops::kMostVectors);
    count = std::min<size_t>(most, 2);
    while (count < most && vector[count - 1].first == vector[count - 2].first + vector_bytes) {
      ++count;
    }
    while (loops.of[count] == nullptr) --count;
    sweeps_.push_back({loops.of[count], first});
  }
}

void VectorReduction::operator()(const Stretch& stretch) const {
  for (const Sweep& sweep : sweeps_) sweep.loop(rows_, stretch, &vectors_[sweep.first_vector]);
}

Tensor try_dot_rows(const Pass& pass, const Shape& message, DType dtype) {
  if (!is_product_of_two(pass) || !is_floating(dtype)) return {};
  const Term& a = pass.terms[0];
  const Term& b = pass.terms[1];
  const DType stored = a.operand.dtype();
  if (a.per == Per::Edge || b.per == Per::Edge || b.operand.dtype() != stored ||
      compute_dtype(stored) != dtype) {
    return {};
  }
  const CommonLines lines(a.operand, b.operand, pass.row, message, dtype);
  const int64_t count = std::ssize(lines.starts);
  if (lines.length == 1 || !lines.has_steps(1, 1, 0) || count != pass.row.numel() ||
      count > RowDots::kMostLines) {
    return {};
  }
  const RowOffsets step = lines.starts[count > 1 ? 1 : 0];
  for (int64_t i = 0; i < count; ++i) {
    if (lines.starts[i].first != i * step.first || lines.starts[i].second != i * step.second) {
      return {};
    }
  }

  // By destination, one of the two rows stays in the cache. That is worth no sort of its own.
  const EdgeList& edges = *pass.edges;
  const bool is_sorted = edges.has_order(Per::Destination);
  const auto rows_per = [&](Per per) -> const Tensor& {
    return is_sorted ? edges.ids_in_order(Per::Destination, per) : edges.ids(per);
  };
  RowDots dots{walked_rows(a.operand, rows_per(a.per)),
               walked_rows(b.operand, rows_per(b.per)),
               count,
               lines.length,
               step.first,
               step.second,
               nullptr,
               elements<int32_t>(rows_per(Per::Edge))};
  const RowDotsLoop loop = row_dots_loop(stored, dots);
  if (loop == nullptr) return {};
  Tensor out = allocate(pass.shape(), dtype);
  dots.results = bytes_of(out);
  split_work(edges.size(), 2 + 0.1 * static_cast<double>(message.numel()),
             [&](int64_t first, int64_t last) { loop(dots, first, last); });
  return out;
}

}  // namespace tapegrad::kernels
