#include <tapegrad/tensor.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <ostream>
#include <string>
#include <vector>

#include "tensor/src/core/default_dtype.h"
#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/tensor_impl.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_interceptor.h"

namespace tapegrad {
namespace {

// NumPy's default print options.
constexpr int64_t kMostShownWhole = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr size_t kLineWidth = 75;
constexpr int kMostDecimals = 8;

constexpr std::string_view kOpening = "tensor(";
constexpr int64_t kGap = -1;

using Cells = std::vector<std::string>;

/// The positions along an axis that are printed, with kGap for those left out.
std::vector<int64_t> shown_positions(const Tensor& x, int64_t axis) {
  std::vector<int64_t> positions;
  const int64_t size = x.size(axis);
  for (int64_t i = 0; i < size; ++i) {
    if (i == kEdgeItems && x.numel() > kMostShownWhole && size > 2 * kEdgeItems) {
      positions.push_back(kGap);
      i = size - kEdgeItems;
    }
    positions.push_back(i);
  }
  return positions;
}

template <class T>
void read_shown(const Tensor& x, int64_t axis, int64_t offset, std::vector<T>& values) {
  if (axis == x.ndim()) {
    detail::cast_element(bytes_of(x) + offset * element_size(x.dtype()), x.dtype(),
                         &values.emplace_back(), dtype_of<T>);
    return;
  }
  for (const int64_t i : shown_positions(x, axis)) {
    if (i != kGap) read_shown(x, axis + 1, offset + i * x.strides()[axis], values);
  }
}

void align_right(Cells& cells) {
  size_t width = 0;
  for (const std::string& cell : cells) width = std::max(width, cell.size());
  for (std::string& cell : cells) cell.insert(0, width - cell.size(), ' ');
}

/// The value of what `to_chars` wrote. Apple's library has no `from_chars` for it, and `strtod`
/// would look for the locale's point, so it gets the digits and an exponent.
double read_back(std::string text, int decimals) {
  std::erase(text, '.');
  const size_t end = std::min(text.find('e'), text.size());
  const int exponent = end < text.size() ? std::stoi(text.substr(end + 1)) : 0;
  text.resize(end);
  return std::strtod(text.append("e").append(std::to_string(exponent - decimals)).c_str(), nullptr);
}

/// The fewest decimals that tell `value` from its neighbours in `dtype`; always with a point.
std::string shortest(double value, DType dtype, std::chars_format format) {
  std::string text;
  for (int decimals = 0; decimals <= kMostDecimals; ++decimals) {
    char buffer[32];
    text.assign(buffer, std::to_chars(buffer, std::end(buffer), value, format, decimals).ptr);
    double read = read_back(text, decimals);
    std::byte rounded[sizeof read];
    detail::cast_element(&read, DType::Float64, rounded, dtype);
    detail::cast_element(rounded, dtype, &read, DType::Float64);
    if (read == value) break;
  }
  const size_t end = std::min(text.find('e'), text.size());
  if (text.find('.') == std::string::npos) return text.insert(end, 1, '.');
  const size_t zeros = text.find_last_not_of('0', end - 1) + 1;
  return text.erase(zeros, end - zeros);
}

bool needs_exponents(const std::vector<double>& values) {
  double smallest = HUGE_VAL;
  double largest = 0;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    smallest = std::min(smallest, std::abs(value));
    largest = std::max(largest, std::abs(value));
  }
  return largest >= 1e8 || smallest < 1e-4 || largest / smallest > 1000;
}

/// Cells of one width, with the points in line.
Cells floating_cells(const std::vector<double>& values, DType dtype, bool always_signed) {
  const bool exponents = needs_exponents(values);
  const auto format = exponents ? std::chars_format::scientific : std::chars_format::fixed;
  const auto digits_end = [](const std::string& cell) {
    return std::min(cell.find('e'), cell.size());
  };
  Cells cells;
  size_t decimals = 0;
  for (const double value : values) {
    std::string cell = std::isnan(value) ? "nan" : (value < 0 ? "-inf" : "inf");
    if (std::isfinite(value)) {
      cell = shortest(value, dtype, format);
      decimals = std::max(decimals, digits_end(cell) - cell.find('.'));
    }
    if (always_signed && cell[0] != '-') cell.insert(0, 1, '+');
    cells.push_back(std::move(cell));
  }
  for (std::string& cell : cells) {
    const size_t point = cell.find('.');
    if (point == std::string::npos) continue;
    cell.insert(digits_end(cell), decimals - (digits_end(cell) - point), exponents ? '0' : ' ');
  }
  align_right(cells);
  return cells;
}

Cells cells_of(const Tensor& x) {
  Cells cells;
  if (!is_differentiable(x.dtype())) {
    std::vector<int64_t> values;
    read_shown(x, 0, 0, values);
    for (const int64_t value : values) {
      cells.push_back(x.dtype() == DType::Bool ? (value != 0 ? "true" : "false") : join(value));
    }
    align_right(cells);
    return cells;
  }
  std::vector<std::complex<double>> values;
  read_shown(x, 0, 0, values);
  std::vector<double> real;
  std::vector<double> imaginary;
  for (const auto value : values) {
    real.push_back(value.real());
    imaginary.push_back(value.imag());
  }
  cells = floating_cells(real, real_dtype(x.dtype()), false);
  if (!is_complex(x.dtype())) return cells;
  Cells tails = floating_cells(imaginary, real_dtype(x.dtype()), true);
  for (size_t i = 0; i < cells.size(); ++i) {
    cells[i] += tails[i].insert(tails[i].find_last_not_of(' ') + 1, 1, 'j');
  }
  return cells;
}

/// Appends a comma and `word`, on a new line if the last would pass `width`.
void append_wrapped(std::string& text, std::string_view word, size_t indent, size_t width) {
  text += ',';
  const size_t column = text.size() - (text.rfind('\n') + 1);
  if (column + 1 + word.size() > width) {
    text.append(1, '\n').append(indent, ' ');
  } else {
    text += ' ';
  }
  text += word;
}

void append_nested(std::string& text, const Tensor& x, int64_t axis, const std::string*& cell) {
  if (axis == x.ndim()) {
    text += *cell++;
    return;
  }
  const auto rank = static_cast<size_t>(x.ndim());
  const size_t indent = kOpening.size() + static_cast<size_t>(axis) + 1;
  const auto inner_axes = static_cast<size_t>(x.ndim() - axis - 1);
  text += '[';
  for (const int64_t i : shown_positions(x, axis)) {
    if (i != 0 && inner_axes == 0) {
      append_wrapped(text, i == kGap ? "..." : *cell++, indent, kLineWidth - rank - 1);
      continue;
    }
    if (i != 0) text.append(1, ',').append(inner_axes, '\n').append(indent, ' ');
    if (i == kGap) {
      text += "...";
    } else {
      append_nested(text, x, axis + 1, cell);
    }
  }
  text += ']';
}

bool is_literal_dtype(DType dtype) {
  return dtype == DType::Bool || dtype == DType::Int64 || dtype == get_default_dtype() ||
         dtype == default_complex_dtype();
}

}  // namespace

std::string to_string(const Tensor& x) {
  if (!x.defined()) return "tensor(undefined)";
  if (is_tracing()) op_interceptor->refuse("to_string");
  std::string text(kOpening);
  const bool is_empty = x.numel() == 0;
  if (is_empty) {
    text += "[]";
  } else {
    const Cells cells = cells_of(x);
    const std::string* next = cells.data();
    append_nested(text, x, 0, next);
  }
  const auto note = [&](const std::string& word) {
    append_wrapped(text, word, kOpening.size(), kLineWidth - 1);
  };
  if (is_empty ? x.ndim() > 1 : x.numel() > kMostShownWhole) note(join("shape=", x.shape()));
  if (is_empty || !is_literal_dtype(x.dtype())) note(join("dtype=", x.dtype()));
  if (x.requires_grad()) note("requires_grad=true");
  return text + ')';
}

std::ostream& operator<<(std::ostream& out, const Tensor& x) { return out << to_string(x); }

}  // namespace tapegrad
