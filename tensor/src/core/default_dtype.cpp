#include "tensor/src/core/default_dtype.h"

#include <atomic>
#include <utility>

#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad {
namespace {

constinit std::atomic<DType> process_default_dtype = DType::Float32;
constinit thread_local std::optional<DType> pinned_default_dtype;

}  // namespace

void set_default_dtype(DType dtype) {
  const OpScope scope("set_default_dtype");
  if (!is_floating(dtype)) {
    fail<DTypeError>("got ", dtype, "; use Float16, BFloat16, Float32 or Float64",
                     is_complex(dtype) ? ", which complex literals follow" : "");
  }
  process_default_dtype.store(dtype, std::memory_order_relaxed);
}

DType get_default_dtype() noexcept {
  return pinned_default_dtype.value_or(process_default_dtype.load(std::memory_order_relaxed));
}

PinnedDefaultDType::PinnedDefaultDType(DType dtype) noexcept
    : previous_(std::exchange(pinned_default_dtype, dtype)) {}

PinnedDefaultDType::~PinnedDefaultDType() { pinned_default_dtype = previous_; }

}  // namespace tapegrad
