#include "tests/ops/table/op_table.h"

namespace test {
namespace {

std::vector<std::pair<const char*, void (*)()>>& families() {
  static std::vector<std::pair<const char*, void (*)()>> list;
  return list;
}

Table& growing_table() {
  static Table table;
  return table;
}

}  // namespace

Family::Family(const char* name, void (*add_rows)()) { families().emplace_back(name, add_rows); }

const Table& op_table() {
  Table& table = growing_table();
  for (const auto& [name, add_rows] : std::exchange(families(), {})) {
    const size_t first = table.rows.size();
    add_rows();
    for (size_t i = first; i < table.rows.size(); ++i) table.rows[i].family = name;
  }
  return table;
}

Row& op(OpCall call, Reference reference) {
  Row& row = growing_table().rows.emplace_back();
  row.call = std::move(call);
  row.reference = std::move(reference);
  return row;
}

void tested_by(const std::vector<std::string>& functions, const std::string& test_name) {
  for (const std::string& function : functions) {
    growing_table().tested_elsewhere.emplace_back(function, test_name);
  }
}

Input Input::adjusted(std::function<void(Array&)> change) const {
  Input changed = *this;
  changed.adjust = std::move(change);
  return changed;
}

Input numbers(const Shape& shape, double low, double high) {
  return {.shape = shape, .low = low, .high = high};
}

Input numbers_of(const Shape& shape, std::vector<double> values) {
  return {.shape = shape, .listed = std::move(values)};
}

Input indices(const Shape& shape, int64_t low, int64_t high) {
  return {.role = Input::Role::Indices,
          .shape = shape,
          .low = static_cast<double>(low),
          .high = static_cast<double>(high - 1)};
}

Input indices_of(const Shape& shape, std::vector<double> values) {
  return {.role = Input::Role::Indices, .shape = shape, .listed = std::move(values)};
}

Input mask(const Shape& shape) { return {.role = Input::Role::Fixed, .shape = shape, .high = 1}; }

Input fixed(const Shape& shape, std::vector<double> values, DType dtype) {
  return {.role = Input::Role::Fixed,
          .shape = shape,
          .listed = std::move(values),
          .fixed_dtype = dtype};
}

Input distinct_indices(const Shape& shape, int64_t high) {
  Input input = indices(shape, 0, high);
  input.pattern = Input::Pattern::Distinct;
  return input;
}

Input positive_definite(const Shape& shape) {
  return {.shape = shape, .low = -1, .high = 1, .pattern = Input::Pattern::PositiveDefinite};
}

Input ascending(int64_t length) {
  return {.shape = {length}, .low = -3, .high = 3, .pattern = Input::Pattern::Ascending};
}

Row& Row::sample(Sample inputs) {
  samples.push_back(std::move(inputs));
  return *this;
}

Row& Row::large(Sample inputs) {
  large_samples.push_back(std::move(inputs));
  return *this;
}

Row& Row::timed(Sample cached, Sample large) {
  timed_samples.emplace_back(std::move(cached), std::move(large));
  return *this;
}

Row& Row::timed(const std::function<Sample(int64_t)>& by_rows) {
  return timed(by_rows(100), by_rows(4000));
}

Row& Row::dtypes(DTypes set) {
  accepted = set;
  return *this;
}

Row& Row::in_place(OpCall call_in_place) {
  twin = std::move(call_in_place);
  return *this;
}

Row& Row::no_gradient() {
  differentiable = false;
  return *this;
}

Row& Row::view() {
  is_view = true;
  return *this;
}

Row& Row::excused(Excuse excuse) {
  excuses.push_back(excuse);
  return *this;
}

Row& Row::in_peer(const std::string& peer, std::string source) {
  in_peers[peer] = std::move(source);
  return *this;
}

DType as_same(DType dtype) { return dtype; }
DType as_bool(DType /*dtype*/) { return DType::Bool; }
DType as_summed(DType dtype) { return is_fractional(dtype) ? dtype : DType::Int64; }
DType as_floating(DType dtype) { return is_fractional(dtype) ? dtype : DType::Float32; }

DType as_real(DType dtype) {
  if (!tg::is_complex(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}

Reference element_wise(std::function<Value(const Value*, bool)> formula, ResultDType result) {
  return [formula = std::move(formula), result](const Arrays& in) {
    Shape shape;
    for (const Array& operand : in) shape = broadcast_shape(shape, operand.shape);
    // The last operand sets the dtype, since a condition comes first.
    const DType dtype = in.back().dtype;
    Array out(shape, result(dtype));
    std::vector<Value> elements(in.size());
    size_t next = 0;
    for (const Position& position : positions(shape)) {
      for (size_t i = 0; i < in.size(); ++i) elements[i] = in[i].broadcast_at(position);
      out.values[next++] = formula(elements.data(), tg::is_complex(dtype));
    }
    return out;
  };
}

// 67 elements fill the widest vector and leave a tail.
Row& with_unary_samples(Row& row, double low, double high) {
  row.is_element_wise = true;
  for (const Shape& shape : {Shape{2, 3}, Shape{}, Shape{0, 3}, Shape{67}}) {
    row.sample({numbers(shape, low, high)});
  }
  return row.large({numbers({263, 401}, low, high)}).timed(BY_ROWS(numbers({n, 500}, low, high)));
}

Row& with_binary_samples(Row& row, double low, double high, double first_low) {
  row.is_element_wise = true;
  const auto pair = [&](const Shape& a, const Shape& b) {
    return Sample{numbers(a, first_low), numbers(b, low, high)};
  };
  return row.sample(pair({2, 3}, {2, 3}))
      .sample(pair({2, 3}, {3}))
      .sample(pair({2, 1}, {2, 1, 2}))
      .sample(pair({3}, {}))
      .sample(pair({}, {3}))
      .sample(pair({0, 3}, {1, 3}))
      .sample(pair({67}, {67}))
      .large(pair({263, 401}, {401}))
      .timed(BY_ROWS(numbers({n, 500}, first_low), numbers({n, 500}, low, high)))
      .refuses<tg::ShapeError>(pair({2, 3}, {2}), "[2, 3]");
}

}  // namespace test
