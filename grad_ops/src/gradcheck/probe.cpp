#include "grad_ops/src/gradcheck/probe.h"

#include <tapegrad/detail/interrupts.h>

#include <algorithm>
#include <cmath>

#include "autograd/src/tape/observers.h"
#include "autograd/src/tape/record.h"
#include "autograd/src/tape/tape_walk.h"
#include "grad_ops/src/gradcheck/strided_copies.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/core/raw_access.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

/// Each range has its tensor's dtype, or else one of the same kind that is made of `real`.
std::vector<TensorRange> ranges_of(const std::vector<Tensor>& tensors,
                                   std::optional<DType> real = std::nullopt) {
  std::vector<TensorRange> ranges;
  size_t end = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& x = tensors[i];
    if (!x.defined() || !is_differentiable(x.dtype())) continue;
    const size_t begin = end;
    end += static_cast<size_t>(x.numel() * (is_complex(x.dtype()) ? 2 : 1));
    ranges.push_back({i, x.shape(), real ? of_same_kind(x.dtype(), *real) : x.dtype(), begin, end});
  }
  return ranges;
}

void read_into(Reals& reals, const TensorRange& range, const Tensor& x) {
  const Tensor wide = kernels::copy_of(x, of_same_kind(range.dtype, DType::Float64));
  std::copy_n(elements<double>(wide), range.size(), reals.data() + range.begin);
}

Reals all_reals(const std::vector<Tensor>& tensors, const std::vector<TensorRange>& ranges) {
  Reals reals(ranges.empty() ? 0 : ranges.back().end);
  for (const TensorRange& range : ranges) read_into(reals, range, tensors[range.tensor]);
  return reals;
}

double rounded_to(DType dtype, double value) {
  return dtype == DType::Float32 ? static_cast<float>(value) : value;
}

bool has_custom_ops_or_hooks(const std::vector<Tensor>& results, uint64_t first_node) {
  PoolVector<Edge> roots;
  for (const Tensor& result : results) {
    if (result.defined()) roots.push_back(edge_of(result));
  }
  return std::ranges::any_of(reachable_nodes(roots, first_node), [](const Node* node) {
    return node->kind == Node::Kind::Custom ||
           (node->observers() != nullptr && node->observers()->has_hooks());
  });
}

}  // namespace

double largest_size(std::span<const double> values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

Weights random_weights(size_t count, Generator& generator) {
  Weights weights;
  weights.reserve(count);
  for (const double uniform : reals_of(rand({count}, DType::Float64, generator))) {
    weights.push_back({weights.size(), 2 * uniform + (uniform < 0.5 ? -1.5 : -0.5)});
  }
  return weights;
}

const TensorRange& range_at(const std::vector<TensorRange>& ranges, size_t position) {
  return *std::partition_point(ranges.begin(), ranges.end(),
                               [&](const TensorRange& range) { return range.end <= position; });
}

GradcheckElement element_at(const std::vector<TensorRange>& ranges, size_t position) {
  const TensorRange& range = range_at(ranges, position);
  const auto place = static_cast<int64_t>(position - range.begin);
  const int64_t parts = is_complex(range.dtype) ? 2 : 1;
  return {.tensor = static_cast<int64_t>(range.tensor),
          .index = index_at(place / parts, range.shape),
          .imaginary = place % parts == 1};
}

Reals reals_of(const Tensor& x) { return all_reals({x}, ranges_of({x})); }

Tensor tensor_of(const TensorRange& range, Direction weights, double scale) {
  const Tensor wide = kernels::filled(range.shape, 0, of_same_kind(range.dtype, DType::Float64));
  for (const auto& [position, weight] : weights) {
    if (position < range.begin || position >= range.end) continue;
    elements<double>(wide)[position - range.begin] = scale * weight;
  }
  return wide.dtype() == range.dtype ? wide : kernels::copy_of(wide, range.dtype);
}

std::vector<Tensor> call_recorded(const GradcheckFunction& function,
                                  const std::vector<Tensor>& inputs) {
  if (!function) fail<ValueError>("got an empty function; pass the one to check");
  const CallbackScope ops_keep_their_names;
  const EnableGradGuard recording;
  return function(inputs).tensors();
}

std::exception_ptr unless_it_throws(FunctionRef<void()> action) {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    if (detail::reason_for(error) == detail::ThrownFor::Interrupt) throw;
    return std::current_exception();
  }
}

Probe::Probe(const GradcheckFunction& function, const std::vector<Tensor>& inputs,
             const GradcheckOptions& options)
    : function_(function),
      options_(options),
      originals_(inputs),
      input_ranges_(ranges_of(inputs, options.dtype)),
      point_(all_reals(inputs, input_ranges_)) {
  if (input_ranges_.empty()) {
    fail<DTypeError>("none of the ", inputs.size(),
                     " inputs is floating or complex, so there is nothing to check");
  }
  for (double& value : point_) value = rounded_to(options.dtype, value);
  const std::vector<Tensor> first = call_after({}, 0).results;
  const Reals first_values = all_reals(first, ranges_of(first));

  const uint64_t raw_accesses = raw_access_count;
  const uint64_t first_node = next_node_number();
  const std::vector<Tensor>& results = kept_.emplace(call_after({}, 0)).results;
  output_ranges_ = ranges_of(results);
  values_ = all_reals(results, output_ranges_);
  check_outputs(results);
  has_user_rules_ =
      raw_access_count != raw_accesses || has_custom_ops_or_hooks(results, first_node);

  const double allowed = options.dtype == DType::Float32 ? 1e-5 : 1e-12;
  const auto same = [&](double a, double b) {
    return a == b || std::abs(a - b) <= allowed * (1 + std::abs(a)) ||
           (std::isnan(a) && std::isnan(b));
  };
  if (!std::equal(values_.begin(), values_.end(), first_values.begin(), first_values.end(), same)) {
    fail<ValueError>(
        "two calls with the same inputs gave different outputs; if the function draws "
        "random numbers, seed them inside it");
  }
}

void Probe::check_outputs(const std::vector<Tensor>& results) const {
  if (std::ranges::none_of(results, &Tensor::defined)) {
    fail<ValueError>("the function returned no tensor, so there is nothing to check");
  }
  for (const TensorRange& output : output_ranges_) {
    const DType real = real_dtype(output.dtype);
    if (epsilon_of(real) <= epsilon_of(options_.dtype)) continue;
    fail<DTypeError>("output ", output.tensor, " is ", output.dtype,
                     ", too narrow for finite differences; widen the tensors that the function "
                     "captures or makes to ",
                     of_same_kind(output.dtype, options_.dtype),
                     real == DType::Float32 ? ", or set the option dtype to Float32" : "");
  }
}

double Probe::exact_step(size_t position, double step) const {
  const double size = std::abs(point_[position]);
  return std::isfinite(size) ? rounded_to(options_.dtype, size + step) - size : step;
}

Probe::Call Probe::call_after(Direction moves, double factor) const {
  if (options_.adaptive) kept_.reset();
  Reals moved = point_;
  for (const auto& [position, weight] : moves) moved[position] += factor * weight;
  Call call{originals_, {}};
  for (const TensorRange& input : input_ranges_) {
    Tensor leaf = allocate(input.shape, of_same_kind(input.dtype, DType::Float64));
    std::copy_n(moved.data() + input.begin, input.size(), elements<double>(leaf));
    const Tensor& original = originals_[input.tensor];
    const bool is_strided = options_.adaptive && !original.is_contiguous();
    if (is_strided || leaf.dtype() != input.dtype) {
      const Tensor wide = std::exchange(
          leaf,
          strided_zeros(input.shape, strides_like(is_strided ? original : leaf), input.dtype));
      kernels::copy(leaf, wide);
    }
    call.arguments[input.tensor] = leaf.requires_grad_();
  }
  call.results = call_recorded(function_, call.arguments);
  return call;
}

Reals Probe::values_after(Direction moves, double factor) const {
  const std::vector<Tensor> results = call_after(moves, factor).results;
  if (ranges_of(results) != output_ranges_) {
    fail<ShapeError>("a small step in input ", range_at(input_ranges_, moves[0].position).tensor,
                     " changed the outputs' shapes; move it away from that threshold");
  }
  return all_reals(results, output_ranges_);
}

Reals Probe::gradient_of(Direction of) const {
  return gradient_of(of, kept_ ? *kept_ : kept_.emplace(call_after({}, 0)));
}

Reals Probe::gradient_of(Direction of, const Call& call, const TensorRange* only) const {
  // With a seed of one, a backward that ignores its incoming gradient could pass.
  constexpr double kScale = -2;
  Reals gradient(point_.size());
  std::vector<Tensor> results;
  GradOptions options{.retain_graph = true, .allow_unused = true};
  for (const TensorRange& output : output_ranges_) {
    const bool is_left_out = of.back().position < output.begin || of[0].position >= output.end;
    if (is_left_out || !call.results.at(output.tensor).requires_grad()) continue;
    results.push_back(call.results[output.tensor]);
    options.grad_outputs.push_back(tensor_of(output, of, kScale));
  }
  if (results.empty()) return gradient;

  const auto ranges = only != nullptr ? std::span(only, 1) : std::span(input_ranges_);
  std::vector<Tensor> leaves;
  leaves.reserve(ranges.size());
  for (const TensorRange& input : ranges) leaves.push_back(call.arguments[input.tensor]);
  const std::vector<Tensor> parts = grad(results, leaves, options);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].defined()) read_into(gradient, ranges[i], parts[i]);
  }
  for (double& slope : gradient) slope = slope / kScale + 0.0;  // Adding zero turns -0 into 0.
  return gradient;
}

}  // namespace tapegrad
