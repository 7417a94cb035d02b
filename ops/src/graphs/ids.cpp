#include "ops/src/graphs/ids.h"

#include <tapegrad/reductions.h>

#include <atomic>

#include "ops/src/common/float_arrays.h"
#include "ops/src/indexing/kernels/index_digits.h"
#include "ops/src/indexing/positions.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {

void check_id_list(const char* name, const Tensor& ids) {
  check_index_dtype(ids, name);
  if (ids.ndim() != 1) fail<ShapeError>(name, " has shape ", ids.shape(), "; it needs one axis");
}

int64_t checked_count(int64_t count, const char* counted) {
  if (count < 0 || count > INT32_MAX) {
    fail<ValueError>("got ", count, " ", counted, "; it needs from 0 to ", INT32_MAX);
  }
  return count;
}

EdgeList::End checked_ids(const char* name, const Tensor& ids, std::optional<int64_t> count,
                          const char* counted) {
  const auto limit = static_cast<uint64_t>(checked_count(count.value_or(INT32_MAX), counted));
  const Tensor copy = allocate({checked_count(ids.numel(), "ids")}, DType::Int32);
  const Tensor given = kernels::as_contiguous(ids);
  const kernels::AppendDigits narrow = kernels::append_digits_for(ids.dtype());
  std::atomic<bool> in_range = true;
  split_work(copy.numel(), 0.2, [&](int64_t first, int64_t last) {
    const std::byte* from = bytes_of(given) + first * element_size(given.dtype());
    if (!narrow(elements<int32_t>(copy) + first, from, last - first, {limit, 0, true})) {
      in_range = false;
    }
  });
  if (!in_range) {
    fail<IndexError>(describe_out_of_range(name, ids, 0, count.value_or(INT32_MAX)),
                     count ? join(" for ", *count, " ", counted) : "");
  }
  if (count || copy.numel() == 0) return {copy, count.value_or(0)};
  return {copy, max(copy).item<int64_t>() + 1};
}

}  // namespace tapegrad
