#include "tests/support/plain_einsum.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace test {
namespace {

/// A letter stands for itself, and an axis of the ellipsis for its place from the end, from -1.
using Names = std::vector<int>;
using Sizes = std::map<int, int64_t>;

/// With '.' for the ellipsis.
std::optional<std::string> letters_of(std::string part) {
  const size_t dots = part.find("...");
  if (dots != std::string::npos) part.erase(dots, 2);
  std::erase(part, ' ');
  const auto others = std::ranges::count_if(
      part, [](char c) { return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z'); });
  return others == (dots == std::string::npos ? 0 : 1) ? std::optional(part) : std::nullopt;
}

Names names_of(const std::string& letters, int64_t ellipsis_axes) {
  Names names;
  for (const char c : letters) {
    if (c != '.') names.push_back(c);
    for (int64_t back = ellipsis_axes; c == '.' && back > 0; --back) {
      names.push_back(static_cast<int>(-back));
    }
  }
  return names;
}

/// Also adds their sizes.
std::optional<Names> names_of_axes(const std::string& part, const Shape& shape, Sizes& sizes) {
  const std::optional<std::string> letters = letters_of(part);
  if (!letters) return std::nullopt;
  Names names = names_of(*letters, shape.ndim() + 1 - std::ssize(*letters));
  if (names.size() != shape.size()) return std::nullopt;
  Sizes own;
  for (int64_t axis = 0; axis < shape.ndim(); ++axis) {
    if (own.emplace(names[axis], shape[axis]).first->second != shape[axis]) return std::nullopt;
    int64_t& size = sizes.emplace(names[axis], 1).first->second;
    if (size == 1) size = shape[axis];
    if (shape[axis] != 1 && shape[axis] != size) return std::nullopt;
  }
  return names;
}

std::optional<Names> output_of(const std::string& subscripts, const Sizes& sizes) {
  const size_t arrow = subscripts.find("->");
  std::string implicit = "...";
  for (const auto& [name, size] : sizes) {
    if (name > 0 && std::ranges::count(subscripts, name) == 1) implicit += static_cast<char>(name);
  }
  const std::optional<std::string> letters =
      letters_of(arrow == std::string::npos ? implicit : subscripts.substr(arrow + 2));
  if (!letters) return std::nullopt;
  const int ellipsis_axes = sizes.empty() ? 0 : std::max(0, -sizes.begin()->first);
  Names names = names_of(*letters, ellipsis_axes);
  const auto is_bad = [&](int name) {
    return !sizes.contains(name) || std::ranges::count(names, name) != 1;
  };
  if (std::ranges::any_of(names, is_bad) || (ellipsis_axes > 0 && is_bad(-1))) return std::nullopt;
  return names;
}

/// How far x moves with each name, in the order of `sizes`.
std::vector<int64_t> steps_of(const Array& x, const Names& names, const Sizes& sizes) {
  std::vector<int64_t> steps(sizes.size());
  for (int64_t axis = x.ndim() - 1, step = 1; axis >= 0; step *= x.shape[axis--]) {
    if (x.shape[axis] > 1) steps[std::distance(sizes.begin(), sizes.find(names[axis]))] += step;
  }
  return steps;
}

}  // namespace

std::optional<Array> plain_einsum(const std::string& subscripts, const std::vector<Array>& in) {
  std::vector<std::string> parts(1);
  for (const char c : subscripts.substr(0, subscripts.find("->"))) {
    c == ',' ? parts.push_back("") : parts.back().push_back(c);
  }
  if (parts.size() != in.size()) return std::nullopt;
  Sizes sizes;
  std::vector<Names> inputs;
  for (size_t k = 0; k < in.size(); ++k) {
    const std::optional<Names> names = names_of_axes(parts[k], in[k].shape, sizes);
    if (!names) return std::nullopt;
    inputs.push_back(*names);
  }
  const std::optional<Names> output = output_of(subscripts, sizes);
  if (!output) return std::nullopt;

  Shape shape;
  for (const int name : *output) shape.push_back(sizes[name]);
  Array out(shape, in[0].dtype);
  std::vector<std::vector<int64_t>> steps;
  for (size_t k = 0; k < in.size(); ++k) steps.push_back(steps_of(in[k], inputs[k], sizes));
  steps.push_back(steps_of(out, *output, sizes));
  std::vector<int64_t> ends;
  int64_t terms = 1;
  for (const auto& [name, size] : sizes) terms *= ends.emplace_back(size);
  std::vector<int64_t> at(sizes.size());
  const auto offset = [&](size_t k) {
    return std::inner_product(at.begin(), at.end(), steps[k].begin(), int64_t{0});
  };
  for (; terms > 0; --terms) {
    Value term = in[0].values[offset(0)];
    for (size_t k = 1; k < in.size(); ++k) term *= in[k].values[offset(k)];
    out.values[offset(in.size())] += term;
    for (size_t name = 0; name < at.size() && ++at[name] == ends[name]; ++name) at[name] = 0;
  }
  return out;
}

}  // namespace test
