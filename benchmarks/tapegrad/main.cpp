#include <tapegrad/runtime.h>
#include <tapegrad/views.h>

#include "benchmarks/tapegrad/workload.h"
#include "benchmarks/worker/serve.h"

namespace bench {

Tensor Inputs::uniform(const tg::Shape& shape, double low, double high) {
  const bool wide = is("dtype", "float64");
  Tensor x = tg::empty(shape, wide ? tg::DType::Float64 : tg::DType::Float32);
  if (wide) {
    numbers_.fill(x.data<double>(), x.numel(), low, high);
  } else {
    numbers_.fill(x.data<float>(), x.numel(), low, high);
  }
  return x;
}

Tensor Inputs::leaf(const tg::Shape& shape, double low, double high) {
  return uniform(shape, low, high).requires_grad_();
}

Tensor Inputs::index(const tg::Shape& shape, int64_t limit) {
  Tensor x = tg::empty(shape, tg::DType::Int64);
  if (is("spread", "zipf")) {
    numbers_.fill_zipf(x.data<int64_t>(), x.numel(), limit);
  } else {
    numbers_.fill(x.data<int64_t>(), x.numel(), 0, static_cast<double>(limit));
  }
  return is("index", "int32") ? x.to(tg::DType::Int32) : x;
}

Tensor Inputs::matrix() {
  const int64_t rows = (*this)["rows"];
  const int64_t columns = (*this)["columns"];
  if (!is("layout", "transposed")) return leaf({rows, columns});
  return tg::transpose(uniform({columns, rows})).requires_grad_();
}

Step with_backward(Inputs& in, const Tensors& leaves, const std::function<Tensor()>& forward) {
  if (in.is("backward", "no")) return [=] { return Tensors{forward()}; };
  const tg::Shape shape = forward().shape();
  return [=, out_grad = in.uniform(shape)] {
    for (const Tensor& leaf : leaves) leaf.zero_grad();
    Tensors results = {forward()};
    results[0].backward(out_grad);
    for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
    return results;
  };
}

namespace {

Step prepare(const Arguments& arguments) {
  tg::set_num_threads(static_cast<int>(arguments["threads"]));
  Workloads all = op_workloads();
  all.merge(training_workloads());
  const std::string& kind = arguments.text("kind");
  if (!all.contains(kind)) throw std::invalid_argument("no workload is of kind " + kind);
  Inputs inputs(arguments);
  return all[kind](inputs);
}

Checksum checksum(const Tensor& result) {
  const Tensor x = result.detach().contiguous();
  return x.dtype() == tg::DType::Float64 ? checksum_of(x.data<const double>(), x.numel())
                                         : checksum_of(x.data<const float>(), x.numel());
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::serve(argc, argv, bench::prepare, bench::checksum);
}
