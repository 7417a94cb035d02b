#include "tensor/src/write_tracking/write_batch.h"

#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

void WriteBatch::add(const Tensor& x, const Selection* selection) {
  check_writable(x);
  writes_.emplace_back(x, selection, site_);
}

void WriteBatch::add_copy(const Tensor& to, Tensor from) {
  copies_.emplace_back(to, std::move(from));
  add(to);
}

void WriteBatch::commit() {
  for (const auto& [to, from] : copies_) kernels::copy(to, from);
  for (PendingWrite& write : writes_) write.commit();
}

}  // namespace tapegrad
