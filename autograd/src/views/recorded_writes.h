#pragma once

#include <cstdint>

#include "autograd/src/tape/node.h"
#include "autograd/src/views/region.h"
#include "tensor/src/write_tracking/stamps.h"

namespace tapegrad {

/// For each element of a base, the number of the node that last gave it a value. It is read off the
/// tape when it is asked for, each write once, so ordinary writes pay nothing.
class RecordedWrites : public Pooled {
 public:
  /// Whether any of `region` has been written since the base's node was `earlier`. It is now `now`.
  bool has_changed(const Region& region, const Node& earlier, Node& now);

 private:
  void catch_up(Node& now);

  Stamps stamps_;
  uint64_t last_stamped_ = 0;
};

}  // namespace tapegrad
