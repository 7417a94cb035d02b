#include "autograd/src/recompute/fingerprint.h"

#include <array>
#include <cstring>

#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {

void Fingerprint::add(const Shape& shape, DType dtype) {
  for (const int64_t size : shape) add(static_cast<uint64_t>(size));
  add(~static_cast<uint64_t>(dtype));
}

Fingerprint Fingerprint::of(const Tensor& x) {
  const Tensor packed = x.is_contiguous() ? x : kernels::copy_of(x);
  const std::byte* next = bytes_of(packed);
  const std::byte* const end = next + x.numel() * element_size(x.dtype());
  // Several at a time, since each step waits for a multiplication.
  std::array<Fingerprint, 4> lanes;
  while (end - next >= static_cast<int64_t>(sizeof lanes)) {
    for (Fingerprint& lane : lanes) {
      uint64_t word = 0;
      std::memcpy(&word, next, sizeof word);
      lane.add(word);
      next += sizeof word;
    }
  }
  Fingerprint all;
  all.add(x.shape(), x.dtype());
  for (const Fingerprint& lane : lanes) all.add(lane.state_);
  for (; next != end; ++next) all.add(static_cast<uint64_t>(*next));
  return all;
}

}  // namespace tapegrad
