#include "autograd/src/recompute/recomputed_values.h"

#include "autograd/src/recompute/segment.h"

namespace tapegrad {

RecomputedValues::RecomputedValues() : in_use_(innermost_, this) {}

Tensor RecomputedValues::unpack(DeferredSave& save, const char* saved_by, Node* edge) {
  if (innermost_ != nullptr) return innermost_->find_or_compute(save).unpack(saved_by, edge);
  return RecomputedValues().find_or_compute(save).unpack(saved_by, edge);
}

const SavedTensor& RecomputedValues::find_or_compute(DeferredSave& save) {
  const Key key{save.node, &save};
  if (const auto known = values_.find(key); known != values_.end()) return known->second.computed;

  // f may run a pass that releases the last of the segment's saves.
  const auto segment = Ref<Segment>::share(save.segment);
  // Gathered aside, so that a failure leaves no value half made.
  decltype(values_) computed;
  segment->run_again([&](DeferredSave& deferred, const SavedTensor& tensor) {
    Value& value = computed.try_emplace(computed.end(), {deferred.node, &deferred})->second;
    value.deferred.defer_to(deferred);
    value.computed.share_values(tensor);
  });
  values_.merge(computed);
  return values_.at(key).computed;
}

}  // namespace tapegrad
