#pragma once

#include <sstream>

#include "tests/ops/table/operands.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"

// The fixture of the tests that are run for each row.
namespace test {

inline constexpr DTypes kDifferentiable = kFloats | kComplex;
inline constexpr DTypes kWidest = only(DType::Float64) | only(DType::Complex128);

/// A gradient takes several steps, and each rounds, as may a saved result.
inline constexpr double kGradientRoundings = 16;

class OpTable : public LeakChecked, public testing::WithParamInterface<size_t> {
 protected:
  const Row& row = op_table().rows[GetParam()];

  /// Calls `check` with each sample drawn in each of `dtypes` that the op accepts.
  void for_each_draw(const std::vector<Sample>& samples, DTypes dtypes,
                     const std::function<void(const Sample&, const Tensors&, DType)>& check) const {
    for (const Sample& sample : samples) {
      for (const DType dtype : each_of(dtypes & row.accepted)) {
        std::ostringstream trace;
        trace << dtype;
        for (const Input& input : sample) trace << ' ' << input.shape;
        SCOPED_TRACE(trace.str());
        EXPECT_NO_THROW(check(sample, draw(sample, dtype), dtype));
        if (HasFailure()) return;
      }
    }
  }

  void expect_reference(const Tensors& operands, const Tensors& results, double scale = 1) const {
    const Arrays expected = row.reference(to_arrays(operands)).list;
    ASSERT_EQ(results.size(), expected.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const double tolerance = scale * tolerance_of(expected[i].dtype);
      EXPECT_TRUE(is_close(results[i], expected[i].to_tensor(), tolerance)) << "result " << i;
    }
  }

  /// The twin, run on a copy of x with this layout.
  Call twin_on_copy(Layout layout) const {
    return [twin = row.twin.run, layout](Tensors operands) {
      operands[0] = laid_out(operands[0], layout);
      twin(operands);
      return operands[0];
    };
  }
};

/// FAMILY_OP_N for an op's Nth row.
inline std::string row_label(const testing::TestParamInfo<size_t>& info) {
  const std::deque<Row>& rows = op_table().rows;
  const Row& row = rows[info.param];
  int earlier = 0;
  for (size_t i = 0; i < info.param; ++i) earlier += rows[i].call.name == row.call.name ? 1 : 0;
  return row.family + "_" + row.call.name + "_" + std::to_string(earlier);
}

inline auto rows_where(bool (*applies)(const Row&)) {
  std::vector<size_t> places;
  for (size_t place = 0; place < op_table().rows.size(); ++place) {
    if (applies(op_table().rows[place])) places.push_back(place);
  }
  return testing::ValuesIn(places);
}

inline bool is_differentiable(const Row& row) {
  return row.differentiable && (row.accepted & kDifferentiable) != 0;
}

}  // namespace test
