#pragma once

#include <tapegrad/dtype.h>

namespace test {

/// Sets the default dtype until the end of the scope.
class DefaultDType {
 public:
  explicit DefaultDType(tapegrad::DType dtype) { tapegrad::set_default_dtype(dtype); }
  DefaultDType(const DefaultDType&) = delete;
  DefaultDType& operator=(const DefaultDType&) = delete;
  ~DefaultDType() { tapegrad::set_default_dtype(previous_); }

 private:
  tapegrad::DType previous_ = tapegrad::get_default_dtype();
};

}  // namespace test
