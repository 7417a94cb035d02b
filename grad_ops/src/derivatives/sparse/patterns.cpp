#include "grad_ops/src/derivatives/sparse/patterns.h"

#include <tapegrad/creation.h>
#include <tapegrad/indexing.h>
#include <tapegrad/maths.h>
#include <tapegrad/random.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "grad_ops/src/derivatives/sparse/pattern_step.h"
#include "ops/src/indexing/positions.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// A set for each element of the output. It gives up at a set that may have more than `most`.
Tensor sets_of_output(const JacobianMap& map, DependencySets& sets, int64_t most = INT64_MAX) {
  const TapeSection& section = map.derivative().section();
  const CallbackScope ops_keep_their_names;
  const ScopedValue unrecorded(thread_state.grad_enabled, false);
  const Tensor singles =
      reshape(arange(1, map.columns() + 1), Shape{1} + section.sources()[0]->shape());
  const Tensor ids = section.sweep({singles}, [&](Node& node, auto inputs, auto& own) {
    if (sets.size_bound() > most) return;
    PatternStep step(node, inputs, own, sets);
    node.find_dependencies(step);
    step.finish();
  })[0];
  return ids.defined() ? ids.contiguous() : kernels::filled({map.rows()}, 0, DType::Int64);
}

SparsityPattern listed_entries(const JacobianMap& map, DependencySets& sets, const Tensor& ids) {
  const auto for_each_row = [&](const auto& visit) {
    std::span<const int64_t> singles;
    for (int64_t row = 0; row < map.rows(); ++row) {
      const int64_t* id = elements<int64_t>(ids) + row;
      if (row == 0 || *id != id[-1]) singles = sets.singles_of({id, 1});
      visit(row, singles);
    }
  };

  // With the values and the colouring, an entry takes about this much.
  constexpr size_t kEntryBytes = 6 * sizeof(int64_t);
  int64_t count = 0;
  for_each_row([&](int64_t row, std::span<const int64_t> singles) {
    count += std::ssize(singles);
    if (static_cast<size_t>(count) <= machine_memory() / kEntryBytes) return;
    fail<OutOfMemoryError>("the first ", row + 1, " of ", map.rows(), " rows have ", count,
                           " entries, which is too many for the machine's memory; use jvp, hvp or "
                           "grad, or pass a pattern if the matrix is sparser than its ops show");
  });
  SparsityPattern pattern{allocate({count}, DType::Int64), allocate({count}, DType::Int64)};
  int64_t* rows = elements<int64_t>(pattern.rows);
  int64_t* columns = elements<int64_t>(pattern.columns);
  for_each_row([&](int64_t row, std::span<const int64_t> singles) {
    rows = std::fill_n(rows, singles.size(), row);
    for (const int64_t single : singles) *columns++ = single - 1;
  });
  return pattern;
}

}  // namespace

SparsityPattern find_pattern(const JacobianMap& map) {
  DependencySets sets(map.columns());
  return listed_entries(map, sets, sets_of_output(map, sets));
}

std::optional<SparsityPattern> find_thin_pattern(const JacobianMap& map, int64_t most) {
  DependencySets sets(map.columns());
  const Tensor ids = sets_of_output(map, sets, most);
  if (sets.size_bound() > most) return std::nullopt;
  return listed_entries(map, sets, ids);
}

SparsityPattern checked_pattern(const SparsityPattern& given, const JacobianMap& map) {
  if (given.rows.ndim() != 1 || given.rows.shape() != given.columns.shape()) {
    fail<ShapeError>("the pattern's rows have shape ", given.rows.shape(), " and its columns ",
                     given.columns.shape(), "; it needs two lists of one length");
  }
  for (const Tensor* list : {&given.rows, &given.columns}) {
    if (list->numel() > 0) check_index_dtype(*list, "the pattern");
  }
  const Tensor rows = kernels::copy_of(given.rows, DType::Int64);
  const Tensor columns = kernels::copy_of(given.columns, DType::Int64);
  PoolVector<std::pair<int64_t, int64_t>> entries;
  entries.reserve(static_cast<size_t>(rows.numel()));
  for (int64_t i = 0; i < rows.numel(); ++i) {
    const auto [row, column] =
        entries.emplace_back(elements<int64_t>(rows)[i], elements<int64_t>(columns)[i]);
    if (row < 0 || row >= map.rows() || column < 0 || column >= map.columns()) {
      fail<IndexError>("entry ", i, " of the pattern is (", row, ", ", column,
                       "), outside the matrix of ", map.rows(), " by ", map.columns(),
                       "; pass the pattern of this function");
    }
  }
  if (!std::ranges::is_sorted(entries)) std::ranges::sort(entries);
  entries.erase(std::unique(entries.begin(), entries.end()), entries.end());
  for (int64_t i = 0; i < std::ssize(entries); ++i) {
    std::tie(elements<int64_t>(rows)[i], elements<int64_t>(columns)[i]) = entries[i];
  }
  const Layout used = contiguous_layout({std::ssize(entries)});
  return {alias(rows, used), alias(columns, used)};
}

void check_pattern_is_whole(const SparseDerivative& sparse, JacobianMap& map, JacobianMode mode) {
  if (map.rows() == 0 || map.columns() == 0) return;
  const ScopedValue unrecorded(thread_state.grad_enabled, false);
  const ScopedValue unwatched(thread_state.detect_anomaly, false);
  const bool is_forward = mode == JacobianMode::Forward;
  Generator generator;
  const Tensor direction =
      randn({1, is_forward ? map.columns() : map.rows()}, map.seed_dtype(mode), generator);
  const Tensor expected = map.apply(mode, direction)[0].to(DType::Float64);

  const Tensor terms = sparse.values.to(DType::Float64) *
                       index_select(direction[0], is_forward ? sparse.columns : sparse.rows);
  const auto total = [&](const Tensor& x) {
    return index_add(zeros_like(expected), is_forward ? sparse.rows : sparse.columns, 0, x);
  };

  const double epsilon = std::max(epsilon_of(map.seed_dtype(JacobianMode::Forward)),
                                  epsilon_of(map.seed_dtype(JacobianMode::Reverse)));
  const Tensor is_wrong = ~(abs(total(terms) - expected) <= std::sqrt(epsilon) * total(abs(terms)));
  if (!any(is_wrong).item<bool>()) return;

  // Beside an infinity, or where all but rounding cancels, they differ with no entry missing.
  DependencySets sets(map.columns());
  const Tensor ids = sets_of_output(map, sets);
  const int64_t* rows = elements<int64_t>(sparse.rows);
  for (int64_t row = 0; row < map.rows(); ++row) {
    if (is_forward && !elements<bool>(is_wrong)[row]) continue;
    const auto [first, last] = std::equal_range(rows, rows + sparse.rows.numel(), row);
    const std::span columns(elements<int64_t>(sparse.columns) + (first - rows),
                            static_cast<size_t>(last - first));
    const auto column_of = [](int64_t single) { return single - 1; };
    const std::span<const int64_t> singles = sets.singles_of({elements<int64_t>(ids) + row, 1});
    if (std::ranges::includes(columns, singles, {}, {}, column_of)) continue;
    fail<ValueError>(
        "the pattern lacks an entry in ", is_forward ? "row " : "column ",
        is_forward ? row : argmax(is_wrong).item<int64_t>(),
        "; f may run other ops or indices here, so find its pattern again, or pass none");
  }
}

SparsityPattern jacobian_pattern(const TensorFunction& f, const Tensor& x) {
  const DerivativeScope scope("jacobian_pattern", false, /*gives_values=*/false);
  return find_pattern(JacobianMap(f, x));
}

}  // namespace tapegrad
