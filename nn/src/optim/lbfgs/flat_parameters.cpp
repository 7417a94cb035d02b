#include "nn/src/optim/lbfgs/flat_parameters.h"

#include <tapegrad/creation.h>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/write_tracking/write_batch.h"

namespace tapegrad::detail {

FlatParameters::FlatParameters(std::vector<Tensor> parameters)
    : parameters_(std::move(parameters)) {
  for (const Tensor& x : parameters_) {
    places_.push_back({length_, x.dtype()});
    length_ += x.numel() * (is_complex(x.dtype()) ? 2 : 1);
    dtype_ = promote_types(dtype_, real_dtype(x.dtype()));
  }
}

Tensor FlatParameters::part(const Tensor& vector, size_t i) const {
  const DType dtype = of_same_kind(places_[i].dtype, dtype_);
  void* first = bytes_of(vector) + places_[i].start * element_size(dtype_);
  return from_blob(first, parameters_[i].shape(), dtype);
}

Tensor FlatParameters::joined(const std::vector<Tensor>& list) const {
  Tensor vector = allocate({length_}, dtype_);
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i].defined()) kernels::copy(part(vector, i), list[i]);
  }
  keep_only(vector, list);
  return vector;
}

void FlatParameters::keep_only(const Tensor& vector, const std::vector<Tensor>& chosen) const {
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (!chosen[i].defined()) kernels::fill(part(vector, i), 0);
  }
}

void FlatParameters::round(const Tensor& vector) const {
  for (size_t i = 0; i < places_.size(); ++i) {
    if (real_dtype(places_[i].dtype) == dtype_) continue;
    const Tensor wide = part(vector, i);
    kernels::copy(wide, kernels::copy_of(wide, places_[i].dtype));
  }
}

void FlatParameters::assign(const Tensor& vector, const std::vector<Tensor>& chosen,
                            CallSite site) const {
  WriteBatch writes(site, chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (chosen[i].defined()) writes.add_copy(parameters_[i], part(vector, i));
  }
  writes.commit();
}

void FlatParameters::check_dtypes() const {
  for (size_t i = 0; i < places_.size(); ++i) {
    if (parameters_[i].dtype() == places_[i].dtype) continue;
    fail<ValueError>("the closure converted parameter ", i, " from ", places_[i].dtype, " to ",
                     parameters_[i].dtype(), "; do that between steps");
  }
}

}  // namespace tapegrad::detail
