// Internal interface, open to ops/, grad_ops/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>

#include "tensor/src/core/layout.h"
#include "tensor/src/loops/function_ref.h"

namespace tapegrad {

/// The offsets that a read or write touches, one for each element of `layout.shape`:
///
///     layout.offset + i · layout.strides + scale * positions[i · position_strides]
///
/// Without positions it is a plain strided layout.
struct Offsets {
  Layout layout;
  /// Contiguous, Int32 or Int64, and known to be in range.
  Tensor positions;
  Strides position_strides;
  int64_t scale = 0;
  /// Known to hold no offset twice.
  bool distinct = false;

  explicit Offsets(Layout strided) : layout(std::move(strided)) {}

  using RunVisitor = FunctionRef<void(int64_t first, int64_t count, int64_t step)>;

  /// Visits the offsets in row-major order, as evenly spaced runs. Never allocates.
  void for_each_run(RunVisitor visit) const;

  template <class Visit>
  void for_each(const Visit& visit) const {
    for_each_run([&](int64_t first, int64_t count, int64_t step) {
      for (int64_t i = 0; i < count; ++i) visit(first + i * step);
    });
  }

  /// The offsets as an Int64 tensor.
  Tensor to_tensor() const;
};

}  // namespace tapegrad
