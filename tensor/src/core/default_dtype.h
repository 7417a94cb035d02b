// Internal interface, open to all higher layers.
#pragma once

#include <tapegrad/dtype.h>

#include <optional>

namespace tapegrad {

/// While it lives, `get_default_dtype` gives `dtype` on this thread. It is for ops that run again,
/// or are cached, and must then give the dtypes that they gave at first.
class PinnedDefaultDType {
 public:
  explicit PinnedDefaultDType(DType dtype) noexcept;
  PinnedDefaultDType(const PinnedDefaultDType&) = delete;
  PinnedDefaultDType& operator=(const PinnedDefaultDType&) = delete;
  ~PinnedDefaultDType();

 private:
  std::optional<DType> previous_;
};

/// The narrowest complex dtype that holds the default one.
inline DType default_complex_dtype() {
  return promote_types(get_default_dtype(), DType::Complex64);
}

}  // namespace tapegrad
