#include "ops/src/attention/kernels/attention.h"

#include <tapegrad/attention.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/src/attention/nodes.h"
#include "ops/src/common/operands.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

Shape checked_batch(const Tensor& query, const Tensor& key, const Tensor& value) {
  std::optional<Shape> batch = try_broadcast_shapes(batch_of(query), batch_of(key));
  if (batch) batch = try_broadcast_shapes(*batch, batch_of(value));
  if (!batch || std::min({query.ndim(), key.ndim(), value.ndim()}) < 2 ||
      query.size(-1) != key.size(-1) || key.size(-2) != value.size(-2)) {
    fail<ShapeError>("got query of shape ", query.shape(), ", key of shape ", key.shape(),
                     " and value of shape ", value.shape(),
                     "; it needs [..., L, E], [..., S, E] and [..., S, V], with leading axes that "
                     "broadcast");
  }
  return *batch;
}

/// The mask as a bias to add to the scores, broadcast to their last two sizes. `dtype` is that of
/// the other operands.
Tensor additive_mask(const Tensor& mask, const Shape& scores, DType dtype) {
  if (!mask.defined()) return mask;
  if (mask.dtype() != DType::Bool && !is_floating(mask.dtype())) {
    fail<DTypeError>("mask is ", mask.dtype(), "; it needs Bool or a floating dtype");
  }
  if (!broadcasts_to(mask.shape(), scores)) {
    fail<ShapeError>("mask has shape ", mask.shape(), "; it needs to broadcast to ", scores);
  }
  const Tensor term = mask.dtype() == DType::Bool ? where(mask, kernels::filled({}, 0, dtype),
                                                          -std::numeric_limits<double>::infinity())
                      : mask.dtype() == dtype     ? mask
                                                  : mask.to(compute_dtype(dtype));
  return broadcast_to(term, batch_of(mask) + Shape{scores[-2], scores[-1]});
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const OpScope scope("scaled_dot_product_attention",
                      {query, key, value, if_defined(options.mask)});
  const Shape rows = checked_batch(query, key, value) + Shape{query.size(-2)};
  const DType dtype = float_if_integral(checked_real(promoted_dtype({query, key, value})));
  const auto length = static_cast<double>(std::max<int64_t>(query.size(-1), 1));
  const double scale = options.scale.value_or(1 / std::sqrt(length));
  if (!std::isfinite(scale)) fail<ValueError>("scale is ", scale, "; pass a finite number");
  const bool is_uniform = query.dtype() == key.dtype() && key.dtype() == value.dtype();
  const DType stored = is_uniform ? dtype : compute_dtype(dtype);
  const kernels::Attention in{query.to(stored),
                              key.to(stored),
                              value.to(stored),
                              additive_mask(options.mask, rows + Shape{key.size(-2)}, stored),
                              scale,
                              options.is_causal};

  const Tensor out = allocate(rows + Shape{value.size(-1)}, stored);
  if (key.size(-2) == 0) {
    kernels::fill(out, 0);
  } else if (out.numel() > 0) {
    kernels::attend(out, in);
  }
  if (auto* node = record<AttentionNode>(out, {in.query, in.key, in.value, if_defined(in.mask)},
                                         scale, options.is_causal)) {
    node->saved.query.save(in.query);
    node->saved.key.save(in.key);
    node->saved.value.save(in.value);
    if (in.mask.defined()) node->saved.mask.save(in.mask);
  }
  return out.to(dtype);
}

}  // namespace tapegrad
