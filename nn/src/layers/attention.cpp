#include <tapegrad/arrays.h>
#include <tapegrad/attention.h>
#include <tapegrad/creation.h>
#include <tapegrad/detail/functional.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/modes.h>
#include <tapegrad/nn/attention.h>
#include <tapegrad/nn/init.h>
#include <tapegrad/reductions.h>
#include <tapegrad/views.h>

#include <array>
#include <limits>

#include "nn/src/checks.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad::nn {
namespace {

constexpr const char* kName = "MultiheadAttention";

/// The query, the key and the value.
using Sequences = std::array<Tensor, 3>;

void check_heads(int64_t embed_dim, int64_t num_heads) {
  if (embed_dim % check_size("num_heads", num_heads, 1) != 0) {
    fail<ShapeError>("num_heads is ", num_heads, "; it needs to divide embed_dim, ", embed_dim);
  }
}

Tensor projection_weight(int64_t embed_dim, int64_t num_heads) {
  const OpScope scope(kName);
  check_heads(check_size("embed_dim", embed_dim, 1), num_heads);
  return init::xavier_uniform_(empty({Shape{3, embed_dim}.numel(), embed_dim}));
}

void check_sequences(const Sequences& given, int64_t width, bool batch_first) {
  const auto& [query, key, value] = given;
  const int64_t batch_axis = batch_first ? 0 : 1;
  const bool fit = (query.ndim() == 2 || query.ndim() == 3) && key.ndim() == query.ndim() &&
                   value.shape() == key.shape() && query.size(-1) == width &&
                   key.size(-1) == width &&
                   (query.ndim() == 2 || query.size(batch_axis) == key.size(batch_axis));
  if (!fit) {
    fail<ShapeError>("query, key and value have shapes ", query.shape(), ", ", key.shape(), " and ",
                     value.shape(), "; they need ", batch_first ? "[N, L, " : "[L, N, ", width,
                     "], with one N for all and one L for key and value");
  }
}

Sequences project(const Sequences& given, const Tensor& weight, const Tensor& bias) {
  if (is_same_tensor(given[0], given[1]) && is_same_tensor(given[0], given[2])) {
    const std::vector<Tensor> parts = split(linear(given[0], weight, bias), 3, -1);
    return {parts[0], parts[1], parts[2]};
  }
  const std::vector<Tensor> weights = split(weight, 3);
  const std::vector<Tensor> biases = bias.defined() ? split(bias, 3) : std::vector<Tensor>(3);
  Sequences projected;
  for (size_t i = 0; i < 3; ++i) projected[i] = linear(given[i], weights[i], biases[i]);
  return projected;
}

/// From any of the layer's layouts to [N, heads, L, E / heads].
Tensor split_heads(const Tensor& x, int64_t heads, bool batch_first) {
  const Tensor batched = x.ndim() == 2 ? unsqueeze(x, 0) : batch_first ? x : swapaxes(x, 0, 1);
  const Shape shape = {batched.size(0), batched.size(1), heads, batched.size(2) / heads};
  return swapaxes(reshape(batched, shape), 1, 2);
}

Tensor additive_mask(const char* name, const Tensor& mask, DType dtype) {
  if (is_floating(mask.dtype())) return mask.to(dtype);
  if (mask.dtype() != DType::Bool) {
    fail<DTypeError>(name, " is ", mask.dtype(), "; it needs Bool or a floating dtype");
  }
  return where(mask, -std::numeric_limits<double>::infinity(), zeros({}, dtype));
}

/// What the masks add to scores [N, heads, L, S]; undefined if there are none.
Tensor merged_mask(const AttentionMasks& masks, const Shape& scores, bool batched, DType dtype) {
  Tensor merged;
  if (const Tensor& mask = masks.attn_mask; mask.defined()) {
    const Shape shared = {scores[2], scores[3]};
    const Shape for_each_head = {scores[0] * scores[1], scores[2], scores[3]};
    if (mask.shape() != shared && mask.shape() != for_each_head) {
      fail<ShapeError>("attn_mask has shape ", mask.shape(), "; it needs ", shared, " or ",
                       for_each_head);
    }
    merged = reshape(additive_mask("attn_mask", mask, dtype), mask.ndim() == 2 ? shared : scores);
  }
  if (const Tensor& mask = masks.key_padding_mask; mask.defined()) {
    const Shape needed = batched ? Shape{scores[0], scores[3]} : Shape{scores[3]};
    if (mask.shape() != needed) {
      fail<ShapeError>("key_padding_mask has shape ", mask.shape(), "; it needs ", needed);
    }
    const Tensor padding =
        reshape(additive_mask("key_padding_mask", mask, dtype), {scores[0], 1, 1, scores[3]});
    merged = merged.defined() ? merged + padding : padding;
  }
  return merged;
}

/// A key or a value, with zeros where no query sees it. A NaN there would reach no result, but
/// would reach the gradient of the projection's weight.
Tensor without_unseen(const Tensor& x, const Tensor& mask, const Shape& scores,
                      const MultiheadAttentionOptions& options) {
  if (!is_floating(x.dtype()) || kernels::all_finite(x)) return x;
  Tensor seen = ones({scores[2], scores[3]}, DType::Bool);
  if (options.is_causal) seen = tril(seen);
  if (mask.defined()) seen = seen & (mask != -std::numeric_limits<double>::infinity());
  seen = any(broadcast_to(seen, scores), {1, 2});
  return where(unsqueeze(x.ndim() == 2         ? seen[0]
                         : options.batch_first ? seen
                                               : swapaxes(seen, 0, 1),
                         -1),
               x, 0);
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : in_proj_weight(register_parameter("in_proj_weight", projection_weight(embed_dim, num_heads))),
      in_proj_bias(
          register_parameter("in_proj_bias", options.bias ? zeros({3 * embed_dim}) : Tensor())),
      out_proj(register_module("out_proj", Linear(embed_dim, embed_dim, {.bias = options.bias}))),
      num_heads_(num_heads),
      options_(options) {
  if (options.bias) init::zeros_(out_proj.bias);
}

Tensor MultiheadAttention::forward(const Tensor& x) { return forward(x, x, x); }

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const AttentionMasks& masks) {
  return detail::attention_forward(query, key, value, masks, in_proj_weight, in_proj_bias,
                                   std::ref(out_proj), num_heads_, options_);
}

}  // namespace tapegrad::nn

namespace tapegrad::detail {

Tensor attention_forward(const Tensor& query, const Tensor& key, const Tensor& value,
                         const nn::AttentionMasks& masks, const Tensor& in_proj_weight,
                         const Tensor& in_proj_bias,
                         const std::function<Tensor(const Tensor&)>& out_proj, int64_t num_heads,
                         const nn::MultiheadAttentionOptions& options) {
  const OpScope scope(nn::kName, {query, key, value});
  nn::Sequences given = {query, key, value};
  nn::check_sequences(given, in_proj_weight.size(1), options.batch_first);
  nn::check_heads(in_proj_weight.size(1), num_heads);
  const bool batched = query.ndim() == 3;
  const int64_t time = batched && options.batch_first ? 1 : 0;
  const Shape scores = {batched ? query.size(1 - time) : 1, num_heads, query.size(time),
                        key.size(time)};
  const Tensor mask =
      nn::merged_mask(masks, scores, batched, promote_types(query.dtype(), in_proj_weight.dtype()));
  // In self-attention each key is a query too, and so counts.
  if (is_grad_enabled() && (mask.defined() || options.is_causal) && !is_same_tensor(query, key)) {
    for (const size_t i : {1, 2}) given[i] = nn::without_unseen(given[i], mask, scores, options);
  }
  nn::Sequences heads = nn::project(given, in_proj_weight, in_proj_bias);
  for (Tensor& x : heads) x = nn::split_heads(x, num_heads, options.batch_first);
  const Tensor attended = scaled_dot_product_attention(
      heads[0], heads[1], heads[2], {.is_causal = options.is_causal, .mask = mask});
  const Shape order = options.batch_first ? Shape{0, 2, 1, 3} : Shape{2, 0, 1, 3};
  return out_proj(reshape(transpose(attended, order), query.shape()));
}

}  // namespace tapegrad::detail
