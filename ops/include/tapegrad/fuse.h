#pragma once

#include <tapegrad/autograd.h>
#include <tapegrad/tensor.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

// const auto gate = tg::fuse([](const std::vector<tg::Tensor>& in) {
//   return in[0] * tg::sigmoid(1.702 * in[1]) + 1;
// });
// tg::Tensor y = gate({a, b});
namespace tapegrad {

/// Maps the inputs to one tensor, with element-wise ops.
using ElementwiseFunction = std::function<TensorList(const std::vector<Tensor>&)>;

namespace detail {

class FusedTraces;

/// For a host with a garbage collector, which is run before a traced tensor counts as escaped.
std::shared_ptr<FusedTraces> make_traces(ElementwiseFunction f, void (*collect_garbage)());

/// For a host that is about to read a tensor's memory: throws ValueError while `fuse` is tracing.
void refuse_if_tracing(const char* op);

}  // namespace detail

/// What `fuse` returns. Copies share their traces, and any number of threads may call one.
class FusedFunction {
 public:
  explicit FusedFunction(std::shared_ptr<detail::FusedTraces> traces)
      : traces_(std::move(traces)) {}

  Tensor operator()(const TensorList& inputs) const;

 private:
  std::shared_ptr<detail::FusedTraces> traces_;
};

/// f as one op, which passes over memory once and gives the same bits. f itself runs only at the
/// first call with each list of dtypes and shapes, on tensors without values, so the numbers that
/// it captures are fixed then.
FusedFunction fuse(ElementwiseFunction f);

}  // namespace tapegrad
