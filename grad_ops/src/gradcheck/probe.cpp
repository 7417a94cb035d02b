#include "grad_ops/src/gradcheck/probe.h"

#include <algorithm>
#include <cmath>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

DType widened(DType dtype) { return is_complex(dtype) ? DType::Complex128 : DType::Float64; }

std::vector<Segment> segments_of(const std::vector<Tensor>& tensors) {
  std::vector<Segment> segments;
  size_t end = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& x = tensors[i];
    if (!x.defined() || !is_differentiable(x.dtype())) continue;
    const size_t begin = end;
    end += static_cast<size_t>(x.numel() * (is_complex(x.dtype()) ? 2 : 1));
    segments.push_back({i, x.shape(), widened(x.dtype()), begin, end});
  }
  return segments;
}

void read_into(Reals& reals, const Segment& segment, const Tensor& x) {
  const Tensor contiguous = kernels::copy_of(x, segment.dtype);
  std::copy_n(elements<double>(contiguous), segment.end - segment.begin,
              reals.data() + segment.begin);
}

Reals reals_of(const std::vector<Tensor>& tensors, const std::vector<Segment>& segments) {
  Reals reals(segments.empty() ? 0 : segments.back().end);
  for (const Segment& segment : segments) read_into(reals, segment, tensors[segment.tensor]);
  return reals;
}

const Segment& segment_at(const std::vector<Segment>& segments, size_t position) {
  return *std::partition_point(segments.begin(), segments.end(),
                               [&](const Segment& segment) { return segment.end <= position; });
}

}  // namespace

GradcheckElement element_at(const std::vector<Segment>& segments, size_t position) {
  const Segment& segment = segment_at(segments, position);
  GradcheckElement element{.tensor = static_cast<int64_t>(segment.tensor), .index = segment.shape};
  auto rest = static_cast<int64_t>(position - segment.begin);
  if (is_complex(segment.dtype)) {
    element.imaginary = rest % 2 == 1;
    rest /= 2;
  }
  for (int64_t axis = segment.shape.ndim() - 1; axis >= 0; --axis) {
    element.index[axis] = rest % segment.shape[axis];
    rest /= segment.shape[axis];
  }
  return element;
}

std::vector<Tensor> call_recorded(const GradcheckFunction& function,
                                  const std::vector<Tensor>& inputs) {
  if (!function) fail<ValueError>("got an empty function; pass the one to check");
  const CallbackScope ops_keep_their_names;
  const EnableGradGuard recording;
  return function(inputs).tensors();
}

Probe::Probe(const GradcheckFunction& function, const std::vector<Tensor>& inputs)
    : function_(function),
      originals_(inputs),
      input_segments_(segments_of(inputs)),
      point_(reals_of(inputs, input_segments_)) {
  if (input_segments_.empty()) {
    fail<DTypeError>("none of the ", inputs.size(),
                     " inputs is floating or complex, so there is nothing to check");
  }
  // The call whose tape is kept comes last, in case the function reuses a buffer of its own.
  const std::vector<Tensor> first = call_recorded(function, arguments_at(point_));
  const Reals first_values = reals_of(first, segments_of(first));
  arguments_ = arguments_at(point_);
  results_ = call_recorded(function, arguments_);
  output_segments_ = segments_of(results_);
  values_ = reals_of(results_, output_segments_);
  check_outputs();
  const auto same = [](double a, double b) {
    return a == b || std::abs(a - b) <= 1e-12 * (1 + std::abs(a)) ||
           (std::isnan(a) && std::isnan(b));
  };
  if (!std::equal(values_.begin(), values_.end(), first_values.begin(), first_values.end(), same)) {
    fail<ValueError>(
        "two calls with the same inputs gave different outputs; if the function draws "
        "random numbers, seed them inside it");
  }
}

void Probe::check_outputs() const {
  if (std::none_of(results_.begin(), results_.end(), [](const Tensor& x) { return x.defined(); })) {
    fail<ValueError>("the function returned no tensor, so there is nothing to check");
  }
  for (const Segment& output : output_segments_) {
    const DType dtype = results_[output.tensor].dtype();
    if (dtype == output.dtype) continue;
    fail<DTypeError>("output ", output.tensor, " is ", dtype,
                     ", too narrow for finite differences; widen the tensors that the function "
                     "captures or makes to ",
                     output.dtype);
  }
}

std::vector<Tensor> Probe::arguments_at(const Reals& point) const {
  std::vector<Tensor> arguments = originals_;
  for (const Segment& input : input_segments_) {
    const Tensor leaf = allocate(input.shape, input.dtype);
    std::copy_n(point.data() + input.begin, input.end - input.begin, elements<double>(leaf));
    arguments[input.tensor] = leaf.requires_grad_();
  }
  return arguments;
}

Reals Probe::values_after(size_t first, std::span<const double> steps, double scale) const {
  Reals moved = point_;
  for (size_t i = 0; i < steps.size(); ++i) moved[first + i] += scale * steps[i];
  const std::vector<Tensor> results = call_recorded(function_, arguments_at(moved));
  if (segments_of(results) != output_segments_) {
    fail<ShapeError>("a small step in input ", segment_at(input_segments_, first).tensor,
                     " changed the outputs' shapes; move it away from that threshold");
  }
  return reals_of(results, output_segments_);
}

Reals Probe::gradient_of(size_t first, std::span<const double> weights) const {
  // With a seed of one, a backward that ignores its incoming gradient could pass.
  constexpr double kScale = -2;
  Reals gradient(point_.size());
  const Segment& output = segment_at(output_segments_, first);
  if (!results_[output.tensor].requires_grad()) return gradient;
  const Tensor seed = kernels::filled(output.shape, 0, output.dtype);
  std::transform(weights.begin(), weights.end(), elements<double>(seed) + (first - output.begin),
                 [](double weight) { return kScale * weight; });

  std::vector<Tensor> leaves;
  leaves.reserve(input_segments_.size());
  for (const Segment& input : input_segments_) leaves.push_back(arguments_[input.tensor]);
  const std::vector<Tensor> parts =
      grad(results_[output.tensor], leaves,
           {.grad_outputs = {seed}, .retain_graph = true, .allow_unused = true});
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].defined()) read_into(gradient, input_segments_[i], parts[i]);
  }
  for (double& slope : gradient) slope = slope / kScale + 0.0;  // Adding zero turns -0 into 0.
  return gradient;
}

}  // namespace tapegrad
