#include "nn/src/optim/lbfgs/inverse_hessian.h"

#include <tapegrad/creation.h>
#include <tapegrad/reductions.h>

#include <cmath>
#include <vector>

#include "nn/src/optim/kernels/vectors.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad::detail {
namespace {

constexpr const char* kHistorySizeKey = "history.size";

std::string move_key(int64_t i) { return join("history.", i, ".move"); }
std::string gradient_change_key(int64_t i) { return join("history.", i, ".gradient_change"); }

}  // namespace

void InverseHessian::add(Tensor move, Tensor gradient_change, double least) {
  const double curvature = kernels::inner_product(move, gradient_change);
  const double squares = kernels::inner_product(gradient_change, gradient_change);
  // `norm` is right even where the squares are out of range.
  const double size =
      std::isnormal(squares) ? std::sqrt(squares) : norm(gradient_change).item<double>();
  const double scale = curvature / size / size;
  if (!std::isnormal(scale) || curvature <= least) return;
  pairs_.push_back({std::move(move), std::move(gradient_change), curvature, scale});
  if (std::ssize(pairs_) > capacity_) pairs_.pop_front();
}

// The two-loop recursion. Each update also gives the inner product that the next one needs.
Tensor InverseHessian::direction(const Tensor& gradient) const {
  Tensor out = allocate(gradient.shape(), gradient.dtype());
  std::vector<double> shares(pairs_.size());
  double product = kernels::combine_vectors(out, -1, gradient, 0, gradient, pairs_.back().move);
  for (size_t i = pairs_.size(); i-- > 0;) {
    const Pair& pair = pairs_[i];
    shares[i] = product / pair.curvature;
    // The last update of this loop also applies the initial estimate.
    const double scale = i > 0 ? 1 : pairs_.back().scale;
    product = kernels::combine_vectors(out, -shares[i] * scale, pair.gradient_change, scale, out,
                                       i > 0 ? pairs_[i - 1].move : pair.gradient_change);
  }
  for (size_t i = 0; i < pairs_.size(); ++i) {
    const Pair& pair = pairs_[i];
    product =
        kernels::combine_vectors(out, shares[i] - product / pair.curvature, pair.move, 1, out,
                                 i + 1 < pairs_.size() ? pairs_[i + 1].gradient_change : Tensor());
  }
  return out;
}

void InverseHessian::convert(int64_t length, DType dtype) {
  if (is_empty()) return;
  if (pairs_[0].move.numel() != length) return clear();
  if (pairs_[0].move.dtype() == dtype) return;
  InverseHessian converted(capacity_);
  for (const Pair& pair : pairs_) {
    converted.add(kernels::copy_of(pair.move, dtype),
                  kernels::copy_of(pair.gradient_change, dtype));
  }
  *this = std::move(converted);
}

void InverseHessian::save(TensorMap& state) const {
  state.emplace(kHistorySizeKey, full({}, std::ssize(pairs_)));
  for (int64_t i = 0; const Pair& pair : pairs_) {
    state.emplace(move_key(i), pair.move.detach());
    state.emplace(gradient_change_key(i++), pair.gradient_change.detach());
  }
}

void InverseHessian::take(StateMatch& match, int64_t length, DType dtype) {
  const Tensor entry = match.take(kHistorySizeKey, {}, DType::Int64);
  const int64_t size = entry.defined() ? entry.item<int64_t>() : 0;
  if (size < 0 || size > match.size()) return match.complain(kHistorySizeKey, join("is ", size));
  for (int64_t i = 0; i < size; ++i) {
    Tensor move = match.take(move_key(i), {length}, dtype);
    Tensor change = match.take(gradient_change_key(i), {length}, dtype);
    if (move.defined() && change.defined()) add(std::move(move), std::move(change));
  }
}

}  // namespace tapegrad::detail
