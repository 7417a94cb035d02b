#include "ops/src/graphs/ids.h"

#include <tapegrad/reductions.h>

#include <algorithm>
#include <atomic>

#include "ops/src/common/float_arrays.h"
#include "ops/src/indexing/kernels/index_digits.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad {
namespace {

[[noreturn]] void fail_bad_id(const char* name, const Tensor& given, std::optional<int64_t> count,
                              const char* counted) {
  const int64_t limit = count.value_or(INT32_MAX);
  const Tensor ids = kernels::copy_of(given, DType::Int64);
  const int64_t* id = elements<int64_t>(ids);
  const int64_t* bad = std::find_if(id, id + ids.numel() - 1,
                                    [&](int64_t value) { return value < 0 || value >= limit; });
  Shape place = ids.shape();
  for (int64_t axis = 0; axis < ids.ndim(); ++axis) {
    place[axis] = (bad - id) / ids.strides()[axis] % ids.size(axis);
  }
  fail<IndexError>(name, place, " is ", *bad, ", outside [0, ", limit, ")",
                   count ? join(" for ", limit, " ", counted) : "");
}

}  // namespace

void check_id_dtype(const char* name, const Tensor& ids) {
  if (ids.dtype() != DType::Int32 && ids.dtype() != DType::Int64) {
    fail<DTypeError>(name, " is ", ids.dtype(), "; it needs Int32 or Int64");
  }
}

void check_id_list(const char* name, const Tensor& ids) {
  check_id_dtype(name, ids);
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
  if (!in_range) fail_bad_id(name, ids, count, counted);
  if (count || copy.numel() == 0) return {copy, count.value_or(0)};
  return {copy, max(copy).item<int64_t>() + 1};
}

}  // namespace tapegrad
