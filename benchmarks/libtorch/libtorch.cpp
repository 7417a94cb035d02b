// libtorch's worker. It is one translation unit, since each pays for libtorch's headers again.

#include <ATen/Parallel.h>

#include "benchmarks/libtorch/ops.h"
#include "benchmarks/libtorch/training.h"
#include "benchmarks/worker/serve.h"

namespace bench {
namespace {

Step prepare(const Arguments& arguments) {
  at::set_num_threads(static_cast<int>(arguments["threads"]));
  Workloads all = ops::workloads();
  all.merge(training::workloads());
  const std::string& kind = arguments.text("kind");
  if (!all.contains(kind)) throw std::invalid_argument("no workload is of kind " + kind);
  Inputs inputs(arguments);
  return all[kind](inputs);
}

Checksum checksum(const Tensor& result) {
  const Tensor x = result.detach().contiguous();
  return x.scalar_type() == at::kDouble ? checksum_of(x.data_ptr<double>(), x.numel())
                                        : checksum_of(x.data_ptr<float>(), x.numel());
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::serve(argc, argv, bench::prepare, bench::checksum);
}
