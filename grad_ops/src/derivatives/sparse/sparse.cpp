#include "grad_ops/src/derivatives/sparse/sparse.h"

#include <tapegrad/derivatives.h>
#include <tapegrad/indexing.h>

#include <algorithm>

#include "grad_ops/src/derivatives/sparse/colouring.h"
#include "grad_ops/src/derivatives/sparse/patterns.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

std::span<const int64_t> listed(const Tensor& positions) {
  return {elements<int64_t>(positions), static_cast<size_t>(positions.numel())};
}

PoolVector<int64_t> line_lengths(const Tensor& positions, int64_t lines) {
  PoolVector<int64_t> lengths(static_cast<size_t>(lines));
  for (const int64_t line : listed(positions)) ++lengths[line];
  return lengths;
}

/// Finds the `chosen` entries of `sparse` in one mode, and counts the passes.
void fill_entries(SparseDerivative& sparse, JacobianMap& map, JacobianMode mode,
                  std::span<const int64_t> chosen) {
  if (chosen.empty()) return;
  MatrixEntries entries{listed(sparse.columns), listed(sparse.rows), map.columns(), map.rows()};
  if (mode == JacobianMode::Reverse) {
    entries = {entries.crossing, entries.seeded, entries.crossing_lines, entries.seeded_lines};
  }
  const Colouring colouring = colour_lines(entries, chosen);
  const auto colour_at = [&](int64_t at) { return colouring.colours[entries.seeded[at]]; };
  const Grouped by_colour(colour_at, chosen, colouring.count);

  const int64_t batch = map.derivative().batch_size(colouring.count);
  for (int64_t first = 0; first < colouring.count; first += batch) {
    const int64_t count = std::min(batch, colouring.count - first);
    const std::span<const int64_t> found = by_colour.of(first, first + count);
    const Tensor seeds = kernels::filled({count, entries.seeded_lines}, false, DType::Bool);
    const Tensor places = allocate({std::ssize(found)}, DType::Int64);
    const Tensor in_products = allocate(places.shape(), DType::Int64);
    for (size_t i = 0; i < found.size(); ++i) {
      const int64_t at = elements<int64_t>(places)[i] = found[i];
      const int64_t colour = colour_at(at) - first;
      elements<bool>(seeds)[colour * entries.seeded_lines + entries.seeded[at]] = true;
      elements<int64_t>(in_products)[i] = colour * entries.crossing_lines + entries.crossing[at];
    }
    const Tensor products = map.apply(mode, seeds.to(map.seed_dtype(mode)));
    index_copy_(sparse.values, places, 0, take(products, in_products).to(map.dtype()));
  }
  sparse.passes += colouring.count;
}

/// Rows of up to `limit` entries are found in forward mode, and the rest in reverse.
SparseDerivative with_values(const SparsityPattern& pattern, JacobianMap& map,
                             std::span<const int64_t> row_lengths, int64_t limit) {
  SparseDerivative sparse{pattern.rows, pattern.columns,
                          kernels::filled(pattern.rows.shape(), 0, map.dtype())};
  PoolVector<int64_t> forward, reverse;
  for (int64_t at = 0; const int64_t row : listed(pattern.rows)) {
    (row_lengths[row] <= limit ? forward : reverse).push_back(at++);
  }
  fill_entries(sparse, map, JacobianMode::Forward, forward);
  fill_entries(sparse, map, JacobianMode::Reverse, reverse);
  return sparse;
}

SparseDerivative sparse_matrix(JacobianMap map, const std::optional<SparsityPattern>& given) {
  return entries_of(map, given ? checked_pattern(*given, map) : find_pattern(map),
                    given.has_value());
}

}  // namespace

SparseDerivative entries_of(JacobianMap& map, const SparsityPattern& pattern, bool checks_pattern) {
  const PoolVector<int64_t> row_lengths = line_lengths(pattern.rows, map.rows());
  const auto checked = [&](JacobianMode mode, int64_t limit) {
    SparseDerivative sparse = with_values(pattern, map, row_lengths, limit);
    if (checks_pattern) check_pattern_is_whole(sparse, map, mode);
    return sparse;
  };
  const TapeSection& section = map.derivative().section();
  if (section.hooked().empty() && map.columns() > 0) {
    const int64_t longest_column = std::ranges::max(line_lengths(pattern.columns, map.columns()));
    try {
      return checked(JacobianMode::Forward, longest_forward_row(row_lengths, longest_column));
    } catch (const AutogradError&) {
      if (!section.has_custom_op()) throw;
    }
  }
  return checked(JacobianMode::Reverse, 0);
}

SparseDerivative sparse_jacobian(const TensorFunction& f, const Tensor& x,
                                 const SparseOptions& options) {
  const DerivativeScope scope("sparse_jacobian", options.create_graph);
  return sparse_matrix(JacobianMap(f, x), options.pattern);
}

SparseDerivative sparse_hessian(const TensorFunction& f, const Tensor& x,
                                const SparseOptions& options) {
  const DerivativeScope scope("sparse_hessian", options.create_graph);
  return sparse_matrix(JacobianMap(gradient_function(f), x), options.pattern);
}

}  // namespace tapegrad
