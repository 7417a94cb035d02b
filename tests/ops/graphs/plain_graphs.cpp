#include "tests/ops/graphs/plain_graphs.h"

#include <algorithm>
#include <cmath>

namespace test {
namespace {

Shape row_shape(const Array& x) { return {x.shape.begin() + 1, x.shape.end()}; }

Array zero_rows(int64_t count, const Shape& row, DType dtype) {
  std::vector<int64_t> shape = row;
  shape.insert(shape.begin(), count);
  return {shape, dtype};
}

/// For each element of a row of `shape`, its offset in a row of x.
std::vector<int64_t> broadcast_offsets(const Array& x, const Shape& shape) {
  Array row(row_shape(x), x.dtype);
  std::vector<int64_t> offsets;
  for (const Position& at : positions(shape)) {
    offsets.push_back(&row.broadcast_at(at) - row.values.data());
  }
  return offsets;
}

Value combined(Value a, Value b, tg::Message message, bool is_complex) {
  if (message == tg::Message::Add) return a + b;
  if (message == tg::Message::Sub) return a - b;
  if (message == tg::Message::Mul) return is_complex ? a * b : a.real() * b.real();
  return is_complex ? Value(std::complex<long double>(a) / std::complex<long double>(b))
                    : a.real() / b.real();
}

Value reduced(const std::vector<Value>& terms, tg::Reduce reduce, DType dtype) {
  if (terms.empty()) return 0;
  std::complex<long double> sum = 0;
  double extreme = terms[0].real();
  for (const Value term : terms) {
    sum += term;
    const bool is_beyond =
        reduce == tg::Reduce::Amax ? term.real() > extreme : term.real() < extreme;
    if (is_beyond || std::isnan(term.real())) extreme = term.real();
  }
  if (reduce == tg::Reduce::Add) return Value(sum);
  if (reduce != tg::Reduce::Mean) return extreme;
  const Value mean(sum / static_cast<long double>(terms.size()));
  return is_fractional(dtype) ? mean : std::floor(mean.real());
}

}  // namespace

Array plain_rows(const Array& x, const Array& ids) {
  Array out = zero_rows(ids.numel(), row_shape(x), x.dtype);
  const int64_t width = row_shape(x).numel();
  for (int64_t k = 0; k < ids.numel(); ++k) {
    const auto id = static_cast<int64_t>(ids.values[k].real());
    for (int64_t i = 0; i < width; ++i) out.values[k * width + i] = x.values.at(id * width + i);
  }
  return out;
}

Array plain_messages(const Array& a, const Array& b, tg::Message message) {
  const Shape row = broadcast_shape(row_shape(a), row_shape(b));
  const bool divides_integers = message == tg::Message::Div && !is_fractional(a.dtype);
  Array out = zero_rows(a.shape[0], row, divides_integers ? DType::Float32 : a.dtype);
  const std::vector<int64_t> in_a = broadcast_offsets(a, row);
  const std::vector<int64_t> in_b = broadcast_offsets(b, row);
  const int64_t a_width = row_shape(a).numel();
  const int64_t b_width = row_shape(b).numel();
  auto next = out.values.begin();
  for (int64_t k = 0; k < a.shape[0]; ++k) {
    for (size_t i = 0; i < in_a.size(); ++i) {
      *next++ = combined(a.values[k * a_width + in_a[i]], b.values[k * b_width + in_b[i]], message,
                         tg::is_complex(a.dtype));
    }
  }
  // Integer messages wrap around before they are reduced.
  return is_fractional(out.dtype) ? out : Array(out.to_tensor());
}

Array plain_segments(const Array& x, const Array& ids, std::optional<int64_t> count,
                     tg::Reduce reduce) {
  std::vector<std::vector<int64_t>> members(static_cast<size_t>(count.value_or(0)));
  for (int64_t k = 0; k < ids.numel(); ++k) {
    const auto id = static_cast<size_t>(ids.values[k].real());
    if (!count) members.resize(std::max(members.size(), id + 1));
    members.at(id).push_back(k);
  }
  Array out = zero_rows(std::ssize(members), row_shape(x), x.dtype);
  const int64_t width = row_shape(x).numel();
  std::vector<Value> terms;
  for (int64_t place = 0; place < out.numel(); ++place) {
    terms.clear();
    for (const int64_t k : members[place / width]) {
      terms.push_back(x.values[k * width + place % width]);
    }
    out.values[place] = reduced(terms, reduce, x.dtype);
  }
  return out;
}

Array plain_segment_softmax(const Array& x, const Array& ids) {
  Array out = x;
  if (!is_fractional(x.dtype)) out.dtype = DType::Float32;
  const auto for_own_segment = [&](tg::Reduce reduce) {
    return plain_rows(plain_segments(out, ids, {}, reduce), ids);
  };
  out = plain_messages(out, for_own_segment(tg::Reduce::Amax), tg::Message::Sub);
  for (Value& value : out.values) value = std::exp(value.real());
  return plain_messages(out, for_own_segment(tg::Reduce::Add), tg::Message::Div);
}

Array plain_row_dots(const Array& a, const Array& b) {
  Array products = plain_messages(a, b, tg::Message::Mul);
  if (products.ndim() == 1) return products;
  Array out({products.shape.begin(), products.shape.end() - 1}, products.dtype);
  for (int64_t i = 0; i < products.numel(); ++i) {
    out.values[i / products.shape[-1]] += products.values[i];
  }
  return out;
}

Array plain_embedding_bag(const Array& index, const Array& table, tg::Reduce reduce,
                          const Array* offsets, const Array* weights,
                          std::optional<int64_t> padding) {
  const int64_t count = offsets != nullptr ? offsets->numel() : index.shape[0];
  Array kept({0}, DType::Int64);
  Array bags = kept;
  for (int64_t k = 0, bag = 0; k < index.numel(); ++k) {
    const auto start_of = [&](int64_t i) {
      return offsets != nullptr ? offsets->integer({i}) : i * index.shape[1];
    };
    while (bag + 1 < count && start_of(bag + 1) <= k) ++bag;
    if (padding &&
        index.values[k].real() == static_cast<double>(from_end(*padding, table.shape[0]))) {
      continue;
    }
    kept.values.emplace_back(k);
    bags.values.emplace_back(bag);
  }
  const auto of_kept = [&](Array x) {
    x.shape = {x.numel()};
    return plain_rows(x, kept);
  };
  Array rows = plain_rows(table, of_kept(index));
  if (weights != nullptr) rows = plain_messages(rows, of_kept(*weights), tg::Message::Mul);
  return plain_segments(rows, bags, count, reduce);
}

}  // namespace test
