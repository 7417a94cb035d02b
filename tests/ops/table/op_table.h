#pragma once

// The op table. Every public function of ops/ needs a row, or a `tested_by`, in a FAMILY_rows.cpp:
//
//   namespace test {
//   OP_ROWS(maths) {
//     unary("exp", CALL(tg::exp(in[0])), [](auto x) { return std::exp(x); }, as_floating);
//     binary("maximum", CALL(tg::maximum(in[0], in[1])), plain_maximum).dtypes(kReals);
//     for (const int64_t axis : {0, -1}) {
//       op("index_select", CALL(tg::index_select(in[0], in[1], axis)),
//          [=](const Arrays& in) { return plain_index_select(in[0], in[1], axis); })
//           .sample({numbers({4, 4}), indices({6}, -4, 4)})
//           .sample({numbers({4, 4}), indices({0}, -4, 4)})
//           .large({numbers({400, 400}), indices({500}, -400, 400)})
//           .refuses<tg::IndexError>({numbers({4, 4}), indices_of({1}, {7})}, "is 7");
//     }
//     tested_by({"zeros", "ones"}, "Creation.FillsEveryDType");
//   }
//   }  // namespace test
//
// op_table_test.cpp puts each row through its reference, gradcheck and gradgradcheck, every dtype,
// odd strides, the in-place twin, several thread counts, its errors, undefined operands and a leak
// check. To run one family or one op: ops_tests --gtest_filter='*/maths_*' or '*_exp_*'.

#include <tapegrad/tensor.h>

#include <deque>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/support/array.h"

namespace test {

using Tensors = std::vector<Tensor>;
using Arrays = std::vector<Array>;

/// Lets a call or a reference return one result or a vector of them.
template <class T>
struct Results {
  Results(T only) : list{std::move(only)} {}
  Results(std::vector<T> several) : list(std::move(several)) {}

  std::vector<T> list;
};

using Call = std::function<Results<Tensor>(const Tensors& in)>;
/// Plain loops. The arrays that it returns also state the results' shapes and dtypes.
using Reference = std::function<Results<Array>(const Arrays& in)>;

/// A Call that returns an expression in the operands `in`, and captures by value.
#define CALL(...) [=](const ::test::Tensors& in) { return __VA_ARGS__; }

/// An optional operand, such as a bias. A row's first sample leaves those out.
inline Tensor if_given(const Tensors& in, size_t place) {
  return place < in.size() ? in[place] : Tensor();
}

/// How to make one operand: see the functions below.
struct Input {
  enum class Role { Numbers, Indices, Fixed };

  Role role = Role::Numbers;
  Shape shape = {};
  double low = 0;
  double high = 0;
  std::vector<double> listed = {};
  DType fixed_dtype = DType::Bool;
  std::function<void(Array&)> adjust = nullptr;

  /// Changes the values once drawn, say to make a matrix well conditioned.
  Input adjusted(std::function<void(Array&)> change) const;
};
using Sample = std::vector<Input>;

/// Takes each dtype in turn, and gets a gradient. Floating values are distinct, and away from whole
/// numbers; imaginary parts have the same range. Integers are whole numbers in the range.
Input numbers(const Shape& shape, double low = -3, double high = 3);
Input numbers_of(const Shape& shape, std::vector<double> values);
/// In [low, high). Tried as Int64 and as Int32.
Input indices(const Shape& shape, int64_t low, int64_t high);
Input indices_of(const Shape& shape, std::vector<double> values);
/// Bool, about half true.
Input mask(const Shape& shape);
/// Keeps its dtype and gets no gradient.
Input fixed(const Shape& shape, std::vector<double> values, DType dtype);

/// A set of dtypes. Join sets with `|`.
using DTypes = unsigned;
constexpr DTypes only(DType dtype) { return 1U << static_cast<unsigned>(dtype); }
inline constexpr DTypes kBool = only(DType::Bool);
inline constexpr DTypes kIntegers = only(DType::Float16) - only(DType::UInt8);
inline constexpr DTypes kFloats = only(DType::Complex64) - only(DType::Float16);
inline constexpr DTypes kComplex = only(DType::Complex64) | only(DType::Complex128);
inline constexpr DTypes kReals = kBool | kIntegers | kFloats;
inline constexpr DTypes kNumbers = kIntegers | kFloats | kComplex;
inline constexpr DTypes kAllDTypes = kReals | kComplex;

/// A call that must throw.
struct Refusal {
  Sample sample;
  Call call;
  std::string message_part;
  bool (*has_type)(const std::exception&);
};

/// One op with one choice of options. An op may have many rows; among them it needs a large sample
/// and an empty one, which may be a refusal.
struct Row {
  /// Small operands: gradcheck visits every element.
  Row& sample(Sample inputs);
  /// Operands big enough to be split among threads, such as 100,000 elements.
  Row& large(Sample inputs);
  /// What the `numbers` may be; all by default. The rest must throw DTypeError.
  Row& dtypes(DTypes set);
  /// Does the same to in[0] and returns it. Must throw if the result's dtype or shape is not x's.
  Row& in_place(Call call_in_place);
  /// The results are not tracked, although they are floating.
  Row& no_gradient();
  /// The results may share memory with in[0], and no large sample is needed.
  Row& view();

  /// The row's call and its twin throw on these Float32 operands, and change nothing.
  template <class ErrorType>
  Row& refuses(Sample inputs, std::string message_part = "") {
    return refuses<ErrorType>(std::move(inputs), nullptr, std::move(message_part));
  }
  /// The same for another call of this op, such as one with a bad axis.
  template <class ErrorType>
  Row& refuses(Sample inputs, Call bad_call, std::string message_part) {
    refusals.push_back({std::move(inputs), std::move(bad_call), std::move(message_part),
                        [](const std::exception& error) {
                          return dynamic_cast<const ErrorType*>(&error) != nullptr;
                        }});
    return *this;
  }

  std::string family;
  std::string name;
  Call call;
  Reference reference;
  Call twin;
  std::vector<Sample> samples;
  std::vector<Sample> large_samples;
  std::vector<Refusal> refusals;
  DTypes accepted = kAllDTypes;
  bool differentiable = true;
  bool is_view = false;
};

/// Adds a row for the public function `name`, with which its error messages must start.
Row& op(std::string name, Call call, Reference reference);

/// For functions that fit no row: names the test, as "Suite.Name", anywhere under tests/.
void tested_by(const std::vector<std::string>& functions, const std::string& test_name);

/// The result's dtype, given the operands'.
using ResultDType = DType (*)(DType);
DType as_same(DType dtype);
DType as_bool(DType dtype);
/// Int64 for Bool and integers.
DType as_summed(DType dtype);
/// Float32 for Bool and integers.
DType as_floating(DType dtype);
/// The dtype of a complex number's parts.
DType as_real(DType dtype);

/// Applies `formula` to the operands' elements, which broadcast. It is told if they are complex.
Reference element_wise(std::function<Value(const Value*, bool)> formula, ResultDType result);

/// An element-wise row with all its samples, drawn from [low, high]. `formula` takes a double, and
/// also a Value if the op takes complex numbers; otherwise the row's dtypes start as kReals.
template <class Formula>
Row& unary(std::string name, Call call, Formula formula, ResultDType result = as_same,
           double low = -3, double high = 3);

/// The same for two operands that broadcast. The range is the second's; the first's is `first_low`
/// to 3.
template <class Formula>
Row& binary(std::string name, Call call, Formula formula, ResultDType result = as_same,
            double low = -3, double high = 3, double first_low = -3);

/// Defines a family's rows. Use it inside namespace test.
#define OP_ROWS(family)                                                      \
  static void add_##family##_rows();                                         \
  static const ::test::Family family##_family(#family, add_##family##_rows); \
  static void add_##family##_rows()

// The rest serves the definitions above and the driver.

struct Family {
  Family(const char* name, void (*add_rows)());
};

struct Table {
  std::deque<Row> rows;
  /// Pairs of a function and a test.
  std::vector<std::pair<std::string, std::string>> tested_elsewhere;
};
const Table& op_table();

Row& with_unary_samples(Row& row, double low, double high);
Row& with_binary_samples(Row& row, double low, double high, double first_low);

template <class Formula>
Row& unary(std::string name, Call call, Formula formula, ResultDType result, double low,
           double high) {
  constexpr bool kTakesComplex = std::is_invocable_v<Formula, Value>;
  const auto apply = [formula](const Value* x, [[maybe_unused]] bool complex) {
    if constexpr (kTakesComplex) {
      if (complex) return Value(formula(x[0]));
    }
    return Value(formula(x[0].real()));
  };
  Row& row = op(std::move(name), std::move(call), element_wise(apply, result));
  return with_unary_samples(row, low, high).dtypes(kTakesComplex ? kAllDTypes : kReals);
}

template <class Formula>
Row& binary(std::string name, Call call, Formula formula, ResultDType result, double low,
            double high, double first_low) {
  constexpr bool kTakesComplex = std::is_invocable_v<Formula, Value, Value>;
  const auto apply = [formula](const Value* x, [[maybe_unused]] bool complex) {
    if constexpr (kTakesComplex) {
      if (complex) return Value(formula(x[0], x[1]));
    }
    return Value(formula(x[0].real(), x[1].real()));
  };
  Row& row = op(std::move(name), std::move(call), element_wise(apply, result));
  return with_binary_samples(row, low, high, first_low).dtypes(kTakesComplex ? kAllDTypes : kReals);
}

}  // namespace test
