#pragma once

#include <tapegrad/tensor.h>

#include "autograd/src/tape/node.h"
#include "tensor/src/indexing/selection.h"

namespace tapegrad {

/// The read that every other is made of: a copy of the selected elements, or of all if null.
Tensor read(const Tensor& x, Ref<Selection> selection);

struct ReadBackward final : NodeOf<1> {
  explicit ReadBackward(Ref<Selection> places) : selection(std::move(places)) {}
  void backward(BackwardStep& step) override;

  Ref<Selection> selection;
};

}  // namespace tapegrad
