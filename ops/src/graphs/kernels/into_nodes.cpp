#include "ops/src/graphs/kernels/into_nodes.h"

#include <algorithm>
#include <bit>

#include "ops/src/common/float_arrays.h"
#include "ops/src/graphs/kernels/fold.h"
#include "ops/src/graphs/kernels/stretches.h"
#include "ops/src/graphs/kernels/vector_passes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Folds the messages of some places of a walk into the rows of their nodes at one end.
struct MessageFolder {
  const Messages& messages;
  const Fold& fold;
  Walk walk;
  Per end;

  void operator()(int64_t first, int64_t last, std::byte* buffers, std::byte* sums,
                  int64_t first_node) const {
    for (; first < last; first += messages.capacity()) {
      const int64_t count = std::min(messages.capacity(), last - first);
      fold(sums, walk[end] + first, first_node, messages.compute(walk, first, count, buffers),
           count);
    }
  }
};

/// Whether a message is a row from the edge's other end, perhaps times the edge's own.
bool is_sparse_product(const Pass& pass) {
  const Terms& terms = pass.terms;
  return terms[0].per == opposite(pass.per) && !is_extreme(pass.reduce) &&
         (terms.size() == 1 ||
          (terms.size() == 2 && terms[1].op == Term::Op::Mul && terms[1].per == Per::Edge));
}

/// A sparse product whose rows are single numbers, for which buffers would cost more than the sums.
template <class T>
void add_sparse_product(const Pass& pass, const Walk& walk, int64_t first, int64_t last, T* sums) {
  const int32_t* from = walk[opposite(pass.per)];
  const int32_t* to = walk[pass.per];
  const Tensor& x = pass.terms[0].operand;
  const auto add = [=, values = elements<T>(x), step = x.strides()[0]](auto weight_of) {
    for (int64_t k = first; k < last; ++k) sums[to[k]] += values[from[k] * step] * weight_of(k);
  };
  if (pass.terms.size() == 1) return add([](int64_t) { return T{1}; });
  const Tensor& e = pass.terms[1].operand;
  add([weights = elements<T>(e), step = e.strides()[0]](int64_t k) { return weights[k * step]; });
}

/// Threads take parts of the list, each with its own sums. The parts depend on the shapes alone.
Tensor scatter_in_parts(const Pass& pass, const Shape& message, const Messages& messages,
                        const Fold& fold) {
  constexpr int64_t kSmallestPart = 8192;
  constexpr int64_t kMostParts = 32;
  const int64_t edges = pass.edges->size();
  const int64_t nodes = pass.edges->rows(pass.per);
  // The sums must stay small beside the messages, and more so once a second thread has work.
  const int64_t affordable =
      std::max(std::min<int64_t>(edges / (4 * nodes), 2), edges / (16 * nodes));
  const auto parts = static_cast<int64_t>(std::bit_floor<uint64_t>(
      std::clamp<int64_t>(std::min(affordable, edges / kSmallestPart), 1, kMostParts)));
  Tensor sums = allocate(Shape{parts * nodes} + pass.row, messages.dtype());
  const MessageFolder folder{messages, fold, given_walk(*pass.edges), pass.per};
  const auto is_ready = [&](const Term& term) { return term.operand.dtype() == sums.dtype(); };
  const bool needs_no_buffers = message.numel() == 1 && is_floating(sums.dtype()) &&
                                is_sparse_product(pass) &&
                                std::ranges::all_of(pass.terms, is_ready);
  split_work(parts, kSerialNanoseconds, [&](int64_t first, int64_t last) {
    const Scratch<std::byte> buffers = messages.buffers();
    for (int64_t part = first; part < last; ++part) {
      std::byte* own = bytes_of(sums) + part * nodes * fold.row_bytes();
      fold.clear(own, nodes);
      const int64_t begin = edges * part / parts;
      const int64_t end = edges * (part + 1) / parts;
      if (!needs_no_buffers) {
        folder(begin, end, buffers.data(), own, 0);
        continue;
      }
      visit_float(sums.dtype(), [&]<class T>() {
        add_sparse_product(pass, folder.walk, begin, end, reinterpret_cast<T*>(own));
      });
    }
  });
  if (parts == 1) return sums;
  fold.merge(bytes_of(sums), parts, nodes);
  return copy_of(alias(sums, contiguous_layout(pass.shape())));
}

Tensor reduce_sorted(const Pass& pass, const Shape& message, const Messages& messages,
                     const Fold& fold) {
  const EdgeList& edges = *pass.edges;
  Tensor sums = allocate(pass.shape(), messages.dtype());
  const EdgeOrder& order = edges.order(pass.per);
  const Stretches stretches(order, bytes_of(sums), fold.row_bytes());
  if (const auto in_vectors = VectorReduction::of(pass, message, messages.dtype())) {
    split_work(stretches.total_cost(), 1 + 0.015 * static_cast<double>(fold.row_bytes()),
               [&](int64_t low, int64_t high) { stretches.for_each(low, high, *in_vectors); });
  } else {
    MessageFolder folder{messages, fold, {}, pass.per};
    folder.walk[pass.per] = elements<int32_t>(edges.ids_in_order(pass.per, pass.per));
    folder.walk[opposite(pass.per)] =
        elements_or_null<int32_t>(edges.ids_in_order(pass.per, opposite(pass.per)));
    folder.walk[Per::Edge] = elements_or_null<int32_t>(order.edges);
    split_work(stretches.total_cost(), messages.nanoseconds(), [&](int64_t low, int64_t high) {
      const Scratch<std::byte> buffers = messages.buffers();
      stretches.for_each(low, high, [&](const Stretch& stretch) {
        for (int64_t slot = 0; slot < stretch.slots; ++slot) {
          fold.clear(stretch.sums + stretch.row_of(slot) * fold.row_bytes(), 1);
        }
        folder(stretch.starts[0], stretch.starts[stretch.slots], buffers.data(), stretch.sums,
               stretch.first_node);
      });
    });
  }
  stretches.merge_pieces(fold);
  return sums;
}

}  // namespace

bool is_scattered(const Pass& pass, const Shape& message) {
  // Sorting an edge costs more than scattering a short row. Longer ones gain too if they are
  // operands that can then be read in their order, and the sums stay in the cache.
  constexpr int64_t kShortRowBytes = 32;
  constexpr int64_t kStreamedRowBytes = 128;
  constexpr int64_t kCachedSumsBytes = 1 << 20;
  // Rows that each take a weight are quicker in registers.
  const bool has_weighted_rows =
      pass.terms.size() == 2 && pass.row.numel() > 1 && is_sparse_product(pass);
  if (has_weighted_rows || pass.edges->is_grouped(pass.per)) return false;
  const int64_t bytes = message.numel() * element_size(compute_dtype(pass.dtype));
  const auto is_streamed = [&](const Term& term) {
    return term.per == Per::Edge && term.operand.defined() && term.operand.strides()[0] != 0 &&
           row_of(term.operand) == message;
  };
  return bytes <= kShortRowBytes ||
         (bytes <= kStreamedRowBytes && bytes * pass.edges->rows(pass.per) <= kCachedSumsBytes &&
          std::ranges::any_of(pass.terms, is_streamed));
}

Tensor reduce_into_nodes(const Pass& pass, const Shape& message, const Messages& messages) {
  const Fold fold(pass.row, message, messages.dtype(), pass.reduce);
  return (is_scattered(pass, message) ? scatter_in_parts : reduce_sorted)(pass, message, messages,
                                                                          fold);
}

}  // namespace tapegrad::kernels
