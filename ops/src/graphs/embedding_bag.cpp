#include <tapegrad/graphs.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/graphs/ids.h"
#include "ops/src/graphs/plans.h"
#include "ops/src/indexing/positions.h"
#include "ops/src/indexing/select.h"

namespace tapegrad {
namespace {

/// The bags, by where each starts among the flattened ids.
EdgeList::End checked_bags(const Tensor& index, const Tensor& offsets) {
  if (index.ndim() != (offsets.defined() ? 1 : 2)) {
    fail<ShapeError>("index has shape ", index.shape(), offsets.defined() ? " with" : " without",
                     " offsets; it needs one axis with offsets, or [bags, length] without");
  }
  if (offsets.defined()) check_id_list("offsets", offsets);
  const int64_t bags = checked_count((offsets.defined() ? offsets : index).size(0), "bags");
  const int64_t ids = checked_count(index.numel(), "ids");
  if (bags == 0 && ids > 0) {
    fail<ShapeError>("offsets is empty, so the ", ids, " ids have no bag; start it with 0");
  }
  const Tensor given = offsets.defined() ? kernels::as_contiguous(offsets, DType::Int64) : offsets;
  const auto* offset = elements_or_null<int64_t>(given);
  const int64_t length = index.size(-1);
  const Tensor starts = allocate({bags + 1}, DType::Int32);
  auto* start = elements<int32_t>(starts);
  for (int64_t bag = 0, previous = 0; bag < bags; previous = start[bag++]) {
    const int64_t at = offset != nullptr ? offset[bag] : bag * length;
    if (at < previous || at > (bag == 0 ? 0 : ids)) {
      fail<IndexError>("offsets[", bag, "] is ", at,
                       "; offsets need to start at 0, never fall, and stay within the ", ids,
                       " ids");
    }
    start[bag] = static_cast<int32_t>(at);
  }
  start[bags] = static_cast<int32_t>(ids);
  return {{}, bags, starts};
}

}  // namespace

BagsPlan plan_embedding_bag(const Tensor& index, const Tensor& table,
                            const EmbeddingBagOptions& options) {
  check_index_dtype(index);
  if (table.ndim() != 2) {
    fail<ShapeError>("table has shape ", table.shape(), "; it needs [rows, width]");
  }
  check_shape_if_defined("weights", options.weights, index.shape());
  if (options.weights.defined() && options.reduce != Reduce::Add) {
    fail<ValueError>("got weights, which need reduce to be Add");
  }
  const EdgeList::End bags = checked_bags(index, options.offsets);
  Edges edges =
      EdgeList::make(checked_ids("index", index, table.size(0), "rows of the table"), bags);
  Tensor weights = options.weights.defined() ? flatten(options.weights) : Tensor();

  Tensor kept;
  if (options.padding_idx) {
    const int64_t padding = checked_padding_row(*options.padding_idx, table.shape());
    kept = true_positions(not_equal(edges->ids(Per::Source), padding));
    const auto kept_end = [&](Per end) {
      return EdgeList::End{index_select(edges->ids(end), kept), edges->rows(end)};
    };
    edges = EdgeList::make(kept_end(Per::Source), grouped_if_sorted(kept_end(Per::Destination)));
    if (weights.defined()) weights = index_select(weights, kept);
  }
  return {weights.defined() ? plan_send_ue_recv(table, weights, edges, {.message = Message::Mul})
                            : plan_send_u_recv(table, edges, options.reduce),
          kept};
}

Tensor embedding_bag(const Tensor& index, const Tensor& table, const EmbeddingBagOptions& options) {
  const OpScope scope("embedding_bag",
                      {index, table, if_defined(options.offsets), if_defined(options.weights)});
  return run_recorded(plan_embedding_bag(index, table, options).pass);
}

}  // namespace tapegrad
