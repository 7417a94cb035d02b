#include "tensor/src/write_tracking/access_watcher.h"

#include "tensor/src/core/tensor_impl.h"

namespace tapegrad {

void report_read(const Tensor& x) {
  if (access_watcher != nullptr && x.defined()) access_watcher->on_read(x);
}

bool is_repeated_change(const Tensor& x) {
  return is_watched() && access_watcher->repeats_changes_to(impl(x).storage.get());
}

}  // namespace tapegrad
