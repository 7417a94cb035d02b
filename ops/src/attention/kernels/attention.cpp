#include "ops/src/attention/kernels/attention.h"

#include <cassert>

#include "ops/src/attention/kernels/query_block.h"
#include "ops/src/common/float_arrays.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

template <class T>
void attend_blocks(T* out, const Attention& operands, const AttentionSizes& s) {
  split_work(s.batch.numel() * s.blocks, s.block_nanoseconds<T>(), [&](int64_t at, int64_t last) {
    QueryBlock<T> block(operands, s);
    for (; at < last; ++at) {
      const int64_t item = at / s.blocks;
      const int64_t first = at % s.blocks * kBlockQueries;
      block.compute(item, first);
      gemm<T>({block.count, s.value_length, block.keys, block.by_query(block.weights()),
               block.value, out + (item * s.queries + first) * s.value_length, s.value_length});
    }
  });
}

}  // namespace

void attend(const Tensor& out, const Attention& operands) {
  assert(out.is_contiguous() && out.numel() > 0 && operands.key.size(-2) > 0);
  visit_float(out.dtype(), [&]<class T>() {
    attend_blocks(elements<T>(out), operands, AttentionSizes(operands, out));
  });
}

}  // namespace tapegrad::kernels
