#pragma once

#include <tapegrad/creation.h>
#include <tapegrad/tensor.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "benchmarks/worker/arguments.h"
#include "benchmarks/worker/numbers.h"

// Each workload here has a twin of the same name in libtorch/libtorch.cpp, which draws the same
// inputs in the same order.
namespace bench {

namespace tg = tapegrad;
using tg::Tensor;
using Tensors = std::vector<Tensor>;

/// Does the timed work once, and returns the tensors to compare.
using Step = std::function<Tensors()>;

/// The arguments, and tensors of the dtypes that they ask for.
class Inputs : public Arguments {
 public:
  explicit Inputs(const Arguments& arguments) : Arguments(arguments) {}

  Tensor uniform(const tg::Shape& shape, double low = -1, double high = 1);
  Tensor leaf(const tg::Shape& shape, double low = -1, double high = 1);
  Tensor index(const tg::Shape& shape, int64_t limit);
  /// A leaf [rows, columns]; with `layout=transposed`, stored column by column.
  Tensor matrix();

 private:
  Numbers numbers_;
};

/// A step that runs `forward`, then backward as far as the dense gradients of `leaves`.
Step with_backward(Inputs& in, const Tensors& leaves, const std::function<Tensor()>& forward);

using Workloads = std::map<std::string, Step (*)(Inputs&)>;

Workloads op_workloads();
Workloads training_workloads();

}  // namespace bench
