// Internal interface, open to nn/.
#pragma once

#include <tapegrad/tensor.h>

#include <cstdint>

namespace tapegrad {

struct AddressRange {
  uintptr_t begin;
  uintptr_t end;
};

/// From the lowest byte of a tensor that is not empty to just past its highest.
AddressRange addresses_of(const Tensor& x);

}  // namespace tapegrad
