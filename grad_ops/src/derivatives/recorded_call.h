#pragma once

#include <tapegrad/derivatives.h>

#include "grad_ops/src/derivatives/linear_map.h"

namespace tapegrad {

/// Opens a public function of derivatives.h. It gives errors that name, and records what follows
/// just if `create_graph` is set.
class DerivativeScope {
 public:
  DerivativeScope(const char* name, bool create_graph, bool gives_values = true);

 private:
  ScopedValue<const char*> name_;
  bool was_recording_ = thread_state.grad_enabled;
  ScopedValue<bool> recording_;
};

struct RecordedCall {
  std::vector<Tensor> outputs;
  LinearMap derivative;
};

/// Records f on copies of the inputs. The copies keep their history only if ops are being recorded.
RecordedCall record_call(const TensorListFunction& f, const std::vector<Tensor>& inputs);

/// The Jacobian of a real function of one real tensor, as a matrix that is known by its products.
class JacobianMap {
 public:
  /// Throws DTypeError unless x is floating, or if the output is complex.
  JacobianMap(const TensorFunction& f, const Tensor& x);

  int64_t rows() const { return output_shape_.numel(); }
  int64_t columns() const { return input_shape_.numel(); }
  const Shape& output_shape() const { return output_shape_; }
  DType dtype() const { return dtype_; }
  const LinearMap& derivative() const { return derivative_; }

  /// What the seeds of a mode are made of.
  DType seed_dtype(JacobianMode mode) const;
  /// From [count, columns] to [count, rows] in Forward mode, and the other way in Reverse.
  Tensor apply(JacobianMode mode, const Tensor& seeds);

 private:
  JacobianMap(const Tensor& x, RecordedCall call);

  Shape input_shape_, output_shape_;
  DType input_dtype_, output_dtype_, dtype_;
  LinearMap derivative_;
};

/// The gradient of f, which must give one number, as a recorded function. It refers to f.
TensorFunction gradient_function(const TensorFunction& f);

/// `count` rows of an identity matrix of this size, from `first` on.
Tensor identity_rows(int64_t first, int64_t count, int64_t size, DType dtype);

/// Throws OutOfMemoryError if so many bytes are more than `machine_memory()`.
void check_fits_in_memory(double bytes, const std::string& what, const char* remedy);

}  // namespace tapegrad
