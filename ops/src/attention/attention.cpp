#include "ops/src/attention/kernels/attention.h"

#include <tapegrad/attention.h>
#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/src/attention/nodes.h"
#include "ops/src/common/operands.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// The leading axes of the result. If `grouped`, the query alone gives the number of heads.
Shape checked_batch(const Tensor& query, const Tensor& key, const Tensor& value, bool grouped) {
  std::optional<Shape> batch = batch_of(query);
  for (const Tensor& x : {key, value}) {
    Shape axes = batch_of(x);
    if (grouped && axes.ndim() > 0) axes[-1] = 1;
    if (batch) batch = try_broadcast_shapes(*batch, axes);
  }
  const auto serves = [&](const Tensor& x) {
    const int64_t heads = x.size(-3), needed = query.size(-3);
    return heads == needed || heads == 1 || (heads > 0 && heads < needed && needed % heads == 0);
  };
  if (!batch || std::min({query.ndim(), key.ndim(), value.ndim()}) < (grouped ? 3 : 2) ||
      query.size(-1) != key.size(-1) || key.size(-2) != value.size(-2) ||
      (grouped && !(serves(key) && serves(value)))) {
    fail<ShapeError>(
        "got query of shape ", query.shape(), ", key of shape ", key.shape(),
        " and value of shape ", value.shape(),
        "; it needs [..., L, E], [..., S, E] and [..., S, V], with leading axes that "
        "broadcast",
        grouped ? ", and for enable_gqa heads on axis -3 that divide those of query" : "");
  }
  return *batch;
}

void check_mask(const Tensor& mask, const Shape& scores) {
  if (mask.dtype() != DType::Bool && !is_floating(mask.dtype())) {
    fail<DTypeError>("mask is ", mask.dtype(), "; it needs Bool or a floating dtype");
  }
  if (!broadcasts_to(mask.shape(), scores)) {
    fail<ShapeError>("mask has shape ", mask.shape(), "; it needs to broadcast to ", scores);
  }
}

/// The mask as a bias to add to the scores. `dtype` is that of the other operands.
Tensor as_bias(const Tensor& mask, DType dtype) {
  if (!mask.defined() || mask.dtype() == dtype) return mask;
  if (mask.dtype() != DType::Bool) return mask.to(compute_dtype(dtype));
  return where(mask, kernels::filled({}, 0, dtype), -std::numeric_limits<double>::infinity());
}

/// All but the stream.
kernels::AttentionRules checked_rules(const AttentionOptions& options, const Tensor& query,
                                      int64_t keys) {
  const auto length = static_cast<double>(std::max<int64_t>(query.size(-1), 1));
  const double scale = options.scale.value_or(1 / std::sqrt(length));
  if (!std::isfinite(scale)) fail<ValueError>("scale is ", scale, "; pass a finite number");
  if (std::isnan(options.dropout_p) || options.dropout_p < 0 || options.dropout_p > 1) {
    fail<ValueError>("dropout_p is ", options.dropout_p, "; it needs a number in [0, 1]");
  }
  const bool from_end = options.causal_align == CausalAlign::End;
  if (!from_end && options.causal_align != CausalAlign::Start) {
    fail<ValueError>("causal_align is ", static_cast<int>(options.causal_align),
                     "; use Start or End");
  }
  if (from_end && !options.is_causal) {
    fail<ValueError>("causal_align is End, but is_causal is false; set is_causal too");
  }
  kernels::AttentionRules rules{scale, std::nullopt, options.dropout_p, {}};
  // A lone query at the end sees every key.
  if (options.is_causal && !(from_end && query.size(-2) == 1)) {
    rules.diagonal = from_end ? keys - query.size(-2) : 0;
  }
  return rules;
}

/// Splits the axis of heads in two, [groups, heads of a group], so that keys and values broadcast.
/// The order of the queries in the batch stays, and with it what dropout keeps.
void group_heads(kernels::Attention& in) {
  const int64_t groups = std::lcm(in.key.size(-3), in.value.size(-3));
  for (Tensor* x : {&in.key, &in.value}) {
    if (x->size(-3) != 1 && x->size(-3) != groups) {
      // No stride expresses this. It takes a key and a value that differ in their heads.
      const Shape repeated = with_axis_inserted(x->shape(), x->ndim() - 2, groups / x->size(-3));
      *x = flatten(broadcast_to(unsqueeze(*x, -3), repeated), -4, -3);
    }
    *x = unsqueeze(*x, -3);
  }
  // In decoding, a group's queries go through as one block, which reads its keys once.
  const bool as_block = in.query.size(-2) == 1 && !in.rules.diagonal;
  for (Tensor* x : {&in.query, &in.mask}) {
    if (!x->defined() || x->ndim() < 3) continue;
    Shape shape = with_axis_inserted(x->shape(), x->ndim() - 3, x->size(-3) == 1 ? 1 : groups);
    shape[-3] /= shape[-4];
    if (as_block) std::swap(shape[-3], shape[-2]);
    *x = reshape(*x, shape);
  }
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const OpScope scope("scaled_dot_product_attention",
                      {query, key, value, if_defined(options.mask)});
  const Shape rows = checked_batch(query, key, value, options.enable_gqa) + Shape{query.size(-2)};
  const int64_t keys = key.size(-2);
  const DType dtype = float_if_integral(checked_real(promoted_dtype({query, key, value})));
  const kernels::AttentionRules rules = checked_rules(options, query, keys);
  if (options.mask.defined()) check_mask(options.mask, rows + Shape{keys});
  const bool is_uniform = query.dtype() == key.dtype() && key.dtype() == value.dtype();
  const DType stored = is_uniform ? dtype : compute_dtype(dtype);
  kernels::Attention in{query.to(stored), key.to(stored), value.to(stored),
                        as_bias(options.mask, stored), rules};
  const bool grouped =
      options.enable_gqa && query.size(-3) > std::min(key.size(-3), value.size(-3));
  if (grouped) group_heads(in);
  if (in.mask.defined()) {
    in.mask = broadcast_to(in.mask, batch_of(in.mask) + Shape{in.query.size(-2), keys});
  }

  const Shape shape = rows + Shape{value.size(-1)};
  const Tensor out = allocate(
      grouped ? subshape(rows, 0, rows.ndim() - 2) +
                    Shape{in.query.size(-4), in.query.size(-3), in.query.size(-2), value.size(-1)}
              : shape,
      stored);
  if (rules.drops()) in.rules.stream = next_stream(default_generator());
  if (keys == 0) {
    kernels::fill(out, 0);
  } else if (out.numel() > 0) {
    kernels::attend(out, in);
  }
  if (auto* node =
          record<AttentionNode>(out, {in.query, in.key, in.value, if_defined(in.mask)}, in.rules)) {
    node->saved.query.save(in.query);
    node->saved.key.save(in.key);
    node->saved.value.save(in.value);
    if (in.mask.defined()) node->saved.mask.save(in.mask);
  }
  return (grouped ? as_result(reshape(out, shape)) : out).to(dtype);
}

}  // namespace tapegrad
