#pragma once

#include <ATen/ATen.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "benchmarks/worker/arguments.h"
#include "benchmarks/worker/numbers.h"

// The twin of tapegrad/workload.h. Where libtorch has several ways to do a job, `idiom=` picks one:
// the driver times them all and keeps the fastest.
namespace bench {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using Step = std::function<Tensors()>;

class Inputs : public Arguments {
 public:
  explicit Inputs(const Arguments& arguments) : Arguments(arguments) {}

  Tensor uniform(at::IntArrayRef shape, double low = -1, double high = 1) {
    const bool wide = is("dtype", "float64");
    Tensor x = at::empty(shape, wide ? at::kDouble : at::kFloat);
    if (wide) {
      numbers_.fill(x.data_ptr<double>(), x.numel(), low, high);
    } else {
      numbers_.fill(x.data_ptr<float>(), x.numel(), low, high);
    }
    return x;
  }

  Tensor leaf(at::IntArrayRef shape, double low = -1, double high = 1) {
    return uniform(shape, low, high).requires_grad_();
  }

  Tensor index(at::IntArrayRef shape, int64_t limit) {
    Tensor x = at::empty(shape, at::kLong);
    if (is("spread", "zipf")) {
      numbers_.fill_zipf(x.data_ptr<int64_t>(), x.numel(), limit);
    } else {
      numbers_.fill(x.data_ptr<int64_t>(), x.numel(), 0, static_cast<double>(limit));
    }
    return is("index", "int32") ? x.to(at::kInt) : x;
  }

  Tensor matrix() {
    const int64_t rows = (*this)["rows"];
    const int64_t columns = (*this)["columns"];
    if (!is("layout", "transposed")) return leaf({rows, columns});
    return uniform({columns, rows}).t().requires_grad_();
  }

 private:
  Numbers numbers_;
};

inline Step with_backward(Inputs& in, const Tensors& leaves,
                          const std::function<Tensor()>& forward) {
  if (in.is("backward", "no")) return [=] { return Tensors{forward()}; };
  const std::vector<int64_t> shape = forward().sizes().vec();
  return [=, out_grad = in.uniform(shape)] {
    for (const Tensor& leaf : leaves) leaf.mutable_grad().reset();
    Tensors results = {forward()};
    results[0].backward(out_grad);
    for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
    return results;
  };
}

/// A 1-D index repeated, without a copy, along the other axis of the 1-D or 2-D x.
inline Tensor expanded(const Tensor& index, const Tensor& x, int64_t axis = 0) {
  Tensor wide = index.to(at::kLong);
  if (x.dim() == 1) return wide;
  return axis == 0 ? wide.unsqueeze(1).expand({-1, x.size(1)}) : wide.expand({x.size(0), -1});
}

using Workloads = std::map<std::string, Step (*)(Inputs&)>;

}  // namespace bench
