#include "autograd/src/views/recorded_writes.h"

#include "autograd/src/views/write.h"

namespace tapegrad {

void RecordedWrites::catch_up(Node& now) {
  PoolVector<WriteNode*> writes;
  Node* node = &now;
  while (node != nullptr && node->kind == Node::Kind::Write && node->number() > last_stamped_) {
    writes.push_back(static_cast<WriteNode*>(node));
    node = node->edges()[WriteNode::kBefore].get();
  }
  if (last_stamped_ == 0) {
    const Node* origin = node != nullptr ? node : writes.back();
    stamps_.mark(nullptr, {}, static_cast<int64_t>(origin->number()));
  }
  for (; !writes.empty(); writes.pop_back()) {
    const WriteNode& write = *writes.back();
    const Offsets offsets = offsets_in(write.region.layout, write.region.selection.get());
    stamps_.reserve(&offsets, {});
    stamps_.mark(&offsets, {}, static_cast<int64_t>(write.number()));
    last_stamped_ = write.number();
  }
}

bool RecordedWrites::has_changed(const Region& region, const Node& earlier, Node& now) {
  catch_up(now);
  // In the order of memory, so that pages that nothing has written are passed over whole.
  const Offsets offsets = region.selection
                              ? region.selection->offsets_in(region.layout)
                              : Offsets(permuted(region.layout, axes_by_stride(region.layout)));
  return stamps_.write_after(static_cast<int64_t>(earlier.number()), offsets).has_value();
}

}  // namespace tapegrad
