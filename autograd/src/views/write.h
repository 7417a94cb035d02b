// Internal interface, open to ops/, grad_ops/src/derivatives/.
#pragma once

#include "autograd/src/tape/record.h"
#include "autograd/src/views/region.h"
#include "tensor/src/loops/function_ref.h"

namespace tapegrad {

/// The base class of in-place writes' nodes, like PyTorch's CopySlices. Its result is the
/// destination's whole base after the write.
struct WriteNode : NodeOf<2> {
  static constexpr int kBefore = 0;
  static constexpr int kValues = 1;

  WriteNode() { kind = Kind::Write; }

  /// What was written.
  Region region;
};

/// Throws unless x may be written now, with values made from `sources`. Returns whether that write
/// is recorded.
bool check_write(const Tensor& x, Arguments sources);

/// Whether it matters which of x's elements an unrecorded write names: some may be saved, or the
/// write is checked for NaN.
bool is_watched_by_element(const Tensor& x);

/// Every write goes through here. `kernel` changes the selected elements of x, or all of them, and
/// may throw only before it has changed any. `node` is null unless `check_write` returned true.
void write_in_place(const Tensor& x, const Ref<Selection>& selection, Ref<WriteNode> node,
                    Argument values, CallSite site, FunctionRef<void()> kernel);

}  // namespace tapegrad
