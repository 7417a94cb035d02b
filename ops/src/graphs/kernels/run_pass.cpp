#include <cstring>

#include "ops/src/common/float_arrays.h"
#include "ops/src/graphs/kernels/fold.h"
#include "ops/src/graphs/kernels/into_nodes.h"
#include "ops/src/graphs/kernels/vector_passes.h"
#include "ops/src/maths/elementwise.h"
#include "tensor/src/loops/copy_loops.h"
#include "tensor/src/loops/magnitudes.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// A pass, with what all its operands and its result broadcast and promote to.
struct ReadyPass {
  explicit ReadyPass(Pass given) : pass(std::move(given)), message(pass.row), dtype(pass.dtype) {
    for (Term& term : pass.terms) {
      Tensor& x = term.operand;
      if (!x.defined()) continue;
      message = broadcast_shapes(message, row_of(x));
      dtype = promote_types(dtype, x.dtype());
      // Rows that are read several times each are worth making contiguous.
      const bool is_reread = term.per != Per::Edge && 2 * x.size(0) <= pass.edges->size();
      if (is_reread && x.numel() > 0 && !Lines(layout_of(x), row_of(x)).is_contiguous()) {
        x = copy_of(x);
      }
    }
  }

  Messages messages() const { return {pass.terms, message, dtype, pass.edges->size()}; }
  Tensor reduced() const { return reduce_into_nodes(pass, message, messages()); }

  /// The sum of the messages with one more term.
  Tensor sum_with(Term term) const {
    ReadyPass longer = *this;
    longer.pass.terms.push_back(std::move(term));
    return longer.reduced();
  }

  Pass pass;
  Shape message;
  DType dtype;
};

Tensor rows_of_edges(const ReadyPass& ready) {
  const Pass& pass = ready.pass;
  if (Tensor dots = try_dot_rows(pass, ready.message, compute_dtype(ready.dtype)); dots.defined()) {
    return dots;
  }
  const Messages messages = ready.messages();
  const Fold fold(pass.row, ready.message, messages.dtype(), Reduce::Add);
  const Walk walk = given_walk(*pass.edges);
  const int64_t width = pass.row.numel();
  const bool sums = width != ready.message.numel();
  const CastLoop cast =
      pass.dtype != messages.dtype() ? cast_loop_for(pass.dtype, messages.dtype()) : nullptr;
  Tensor out = allocate(pass.shape(), pass.dtype);
  split_work(out.size(0), messages.nanoseconds(), [&](int64_t first, int64_t last) {
    const Scratch<std::byte> buffers = messages.buffers();
    const Scratch<std::byte> uncast(sums && cast != nullptr ? messages.capacity() * fold.row_bytes()
                                                            : 0);
    for (; first < last; first += messages.capacity()) {
      const int64_t count = std::min(messages.capacity(), last - first);
      std::byte* to = bytes_of(out) + first * width * element_size(pass.dtype);
      const std::byte* rows = messages.compute(walk, first, count, buffers.data(),
                                               sums || cast != nullptr ? nullptr : to);
      if (sums) {
        std::byte* summed = cast != nullptr ? uncast.data() : to;
        fold.clear(summed, count);
        fold(summed, nullptr, 0, std::exchange(rows, summed), count);
      }
      if (cast != nullptr) cast(to, rows, count * width);
    }
  });
  return out;
}

Tensor extremes_at_nodes(const ReadyPass& ready) {
  Tensor extremes = ready.reduced();
  const auto* degrees = elements<int32_t>(ready.pass.edges->degrees(ready.pass.per));
  const int64_t row_bytes = ready.pass.row.numel() * element_size(extremes.dtype());
  for (int64_t node = 0, nodes = extremes.size(0); node < nodes; ++node) {
    if (degrees[node] == 0) std::memset(bytes_of(extremes) + node * row_bytes, 0, row_bytes);
  }
  return extremes;
}

Tensor means_at_nodes(ReadyPass ready) {
  const Pass& pass = ready.pass;
  const bool is_integral = !is_differentiable(ready.dtype);
  const DType narrow = compute_dtype(ready.dtype);
  // Scattered messages are added one after another, which would cost a large node's mean digits.
  if (narrow == DType::Float32 && is_scattered(pass, ready.message)) {
    ready.dtype = DType::Float64;
  }
  const Tensor counts = reshaped_alias(
      mean_divisors(*pass.edges, pass.per, is_integral ? DType::Int64 : real_dtype(narrow)),
      Shape{pass.edges->rows(pass.per)} + filled_shape(pass.row.ndim(), 1));
  if (ready.dtype == DType::Int64) {
    // The sum could overflow, so quotients and remainders are summed apart.
    const Tensor rests = ready.sum_with({Term::Op::Remainder, counts, pass.per});
    return compute(maths().add, DType::Int64,
                   {ready.sum_with({Term::Op::FloorDiv, counts, pass.per}),
                    compute(maths().floor_divide, DType::Int64, {rests, counts})});
  }
  Tensor means = ready.reduced();
  map((is_integral ? maths().floor_divide : maths().divide)[means.dtype()], means, {means, counts});
  if (is_integral || all_finite(means)) return means;
  // A sum may have overflowed although its mean does not.
  const Tensor is_right = compute(maths().isfinite[means.dtype()], DType::Bool, {means});
  return compute(maths().where, means.dtype(),
                 {is_right, means, ready.sum_with({Term::Op::Div, counts, pass.per})});
}

}  // namespace

Tensor run_pass(const Pass& pass) {
  const ReadyPass ready(pass);
  if (pass.edges->size() == 0 || ready.message.numel() == 0) {
    return filled(pass.shape(), 0, pass.dtype);
  }
  return as_contiguous(pass.per == Per::Edge         ? rows_of_edges(ready)
                       : pass.reduce == Reduce::Mean ? means_at_nodes(ready)
                       : is_extreme(pass.reduce)     ? extremes_at_nodes(ready)
                                                     : ready.reduced(),
                       pass.dtype);
}

}  // namespace tapegrad::kernels
