#pragma once

// The op table. Every public function of ops/ needs a row, or a `tested_by`, in FAMILY/rows.cpp:
//
//   OP_ROWS(indexing) {
//     for (const int64_t axis : {0, -1}) {
//       op(OP(index_select, in[0], in[1], axis),
//          [=](const Arrays& in) { return plain_index_select(in[0], in[1], axis); })
//           .sample({numbers({4, 4}), indices({6}, -4, 4)})
//           .sample({numbers({4, 4}), indices({0}, -4, 4)})
//           .large({numbers({400, 400}), indices({500}, -400, 400)})
//           .timed(BY_ROWS(numbers({n, 500}), indices({n}, 0, 100)))
//           .refuses<tg::IndexError>({numbers({4, 4}), indices_of({1}, {7})}, "is 7");
//     }
//   }
//
// op_table_test.cpp puts each row through its reference, gradcheck and gradgradcheck, every dtype,
// odd strides, the in-place twin, several thread counts, its errors, undefined operands and a leak
// check. extremes_test.cpp scales its samples to the edges of each dtype, so a reference must be
// right there too. To run one family or one op: ops_tests --gtest_filter='*/maths_*' or '*_exp*'.
// export.cpp hands the same calls to Python, which checks the binding, compares with the peers and
// times the timed samples.

#include <tapegrad/tensor.h>

#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/ops/table/op_call.h"
#include "tests/support/array.h"

namespace test {

using Arrays = std::vector<Array>;

/// Plain loops. The arrays that it returns also state the results' shapes and dtypes.
using Reference = std::function<Results<Array>(const Arrays& in)>;

/// An optional operand, such as a bias. A row's first sample leaves those out.
inline Tensor if_given(const Tensors& in, size_t place) {
  return place < in.size() ? in[place] : Tensor();
}

/// How to make one operand: see the functions below.
struct Input {
  enum class Role { Numbers, Indices, Fixed };
  enum class Pattern { Any, Distinct, PositiveDefinite, Ascending };

  Role role = Role::Numbers;
  Shape shape = {};
  double low = 0;
  double high = 0;
  std::vector<double> listed = {};
  DType fixed_dtype = DType::Bool;
  std::function<void(Array&)> adjust = nullptr;
  Pattern pattern = Pattern::Any;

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
/// For timed samples only: indices in [0, high) that do not repeat along the first axis, and well
/// conditioned Hermitian matrices.
Input distinct_indices(const Shape& shape, int64_t high);
Input positive_definite(const Shape& shape);
/// Likewise, a sorted list of numbers.
Input ascending(int64_t length);

/// A timed sample in terms of `n`, which is 100 for the cached size and 4,000 for the large one.
#define BY_ROWS(...) [=](int64_t n) { return ::test::Sample{__VA_ARGS__}; }

/// A set of dtypes. Join sets with `|`.
using DTypes = unsigned;
constexpr DTypes only(DType dtype) { return 1U << static_cast<unsigned>(dtype); }
inline constexpr DTypes kBool = only(DType::Bool);
inline constexpr DTypes kIntegers = only(DType::UInt8) | only(DType::Int8) | only(DType::Int16) |
                                    only(DType::Int32) | only(DType::Int64);
inline constexpr DTypes kFloats =
    only(DType::Float16) | only(DType::BFloat16) | only(DType::Float32) | only(DType::Float64);
inline constexpr DTypes kComplex = only(DType::Complex64) | only(DType::Complex128);
inline constexpr DTypes kReals = kBool | kIntegers | kFloats;
inline constexpr DTypes kNumbers = kIntegers | kFloats | kComplex;
inline constexpr DTypes kAllDTypes = kReals | kComplex;

/// A set of kinds of extreme operands. Join sets with `|`.
using Extremes = unsigned;
/// Near the largest number or its square root.
inline constexpr Extremes kHuge = 1;
/// Subnormal, or near the smallest normal number or its square root.
inline constexpr Extremes kTiny = 2;
/// Huge, tiny and ordinary together.
inline constexpr Extremes kMixed = 4;
/// Large enough for an exponential to vanish or overflow.
inline constexpr Extremes kTails = 8;
inline constexpr Extremes kEqual = 16;
/// Close together, and far from zero.
inline constexpr Extremes kOffset = 32;
/// A few infinities or NaNs among ordinary numbers.
inline constexpr Extremes kNotFinite = 64;

/// Why an op may miss a true value that fits its dtype, and when.
struct Excuse {
  enum class Covers {
    Anything,
    Gradients,
    /// An infinity or NaN, where the terms of a sum are themselves near the largest number.
    Overflow,
    /// An element-wise gradient whose slope alone is not a normal number.
    ExtremeSlopes,
    /// An element-wise gradient whose slope is off by a few roundings of 1 at most.
    FlatSlopes
  };

  /// The first cell of a row of docs/numerics.md that names the op.
  const char* reason;
  Extremes operands;
  Covers covers = Covers::Anything;
  DTypes dtypes = kAllDTypes;
};

inline constexpr Excuse kPartialSums{"partial sums", kHuge | kTiny | kMixed | kEqual,
                                     Excuse::Covers::Overflow};

/// A call that must throw.
struct Refusal {
  Sample sample;
  Call call;
  std::string message_part;
  bool (*has_type)(const std::exception&);
};

/// One op with one choice of options. An op may have many rows; among them it needs a large sample,
/// a timed one and an empty one, which may be a refusal.
struct Row {
  /// Small operands: gradcheck visits every element.
  Row& sample(Sample inputs);
  /// Operands big enough to be split among threads, such as 100,000 elements.
  Row& large(Sample inputs);
  /// Everyday operands for `scripts/bench --ops`, at a size that stays in cache and at one that
  /// does not. Python draws them from their shapes and ranges, and no test runs them.
  Row& timed(Sample cached, Sample large);
  Row& timed(const std::function<Sample(int64_t)>& by_rows);
  /// What the `numbers` may be; all by default. The rest must throw DTypeError.
  Row& dtypes(DTypes set);
  /// Does the same to in[0] and returns it. Must throw if the result's dtype or shape is not x's.
  Row& in_place(OpCall call_in_place);
  /// The results are not tracked, although they are floating.
  Row& no_gradient();
  /// The results may share memory with in[0], and no large or timed sample is needed.
  Row& view();
  /// The test of extreme operands fails if none of the op's rows needs this.
  Row& excused(Excuse excuse);
  /// For a peer ("numpy", "torch" or "paddle") whose function of this name is missing or unlike
  /// ours: Python source for a function that takes our arguments, or "None" to leave the peer out.
  Row& in_peer(const std::string& peer, std::string source);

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
  OpCall call;
  Reference reference;
  OpCall twin;
  std::map<std::string, std::string> in_peers;
  std::vector<Sample> samples;
  std::vector<Sample> large_samples;
  /// Pairs of a cached and a large size.
  std::vector<std::pair<Sample, Sample>> timed_samples;
  std::vector<Refusal> refusals;
  std::vector<Excuse> excuses;
  DTypes accepted = kAllDTypes;
  bool differentiable = true;
  bool is_view = false;
  /// Python then also draws random calls of it.
  bool is_element_wise = false;
};

/// Adds a row. The op's error messages must start with its name.
Row& op(OpCall call, Reference reference);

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
Row& unary(OpCall call, Formula formula, ResultDType result = as_same, double low = -3,
           double high = 3);

/// The same for two operands that broadcast. The range is the second's; the first's is `first_low`
/// to 3.
template <class Formula>
Row& binary(OpCall call, Formula formula, ResultDType result = as_same, double low = -3,
            double high = 3, double first_low = -3);

/// Defines some of a family's rows. Use it inside namespace test.
#define OP_ROWS(family) OP_ROWS_NUMBERED(family, __LINE__)

// The rest serves the definitions above and the driver.

#define OP_ROWS_NUMBERED(family, number) OP_ROWS_NAMED(family, number)
#define OP_ROWS_NAMED(family, number)                                                      \
  static void add_rows_##family##number();                                                 \
  static const ::test::Family family_##family##number(#family, add_rows_##family##number); \
  static void add_rows_##family##number()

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
Row& unary(OpCall call, Formula formula, ResultDType result, double low, double high) {
  constexpr bool kTakesComplex = std::is_invocable_v<Formula, Value>;
  const auto apply = [formula](const Value* x, [[maybe_unused]] bool complex) {
    if constexpr (kTakesComplex) {
      if (complex) return Value(formula(x[0]));
    }
    return Value(formula(x[0].real()));
  };
  Row& row = op(std::move(call), element_wise(apply, result));
  return with_unary_samples(row, low, high).dtypes(kTakesComplex ? kAllDTypes : kReals);
}

template <class Formula>
Row& binary(OpCall call, Formula formula, ResultDType result, double low, double high,
            double first_low) {
  constexpr bool kTakesComplex = std::is_invocable_v<Formula, Value, Value>;
  const auto apply = [formula](const Value* x, [[maybe_unused]] bool complex) {
    if constexpr (kTakesComplex) {
      if (complex) return Value(formula(x[0], x[1]));
    }
    return Value(formula(x[0].real(), x[1].real()));
  };
  Row& row = op(std::move(call), element_wise(apply, result));
  return with_binary_samples(row, low, high, first_low).dtypes(kTakesComplex ? kAllDTypes : kReals);
}

}  // namespace test
