// Runs every floating op and its gradient on huge, tiny, equal, infinite and NaN operands. Wherever
// the true value is finite and fits the dtype, ours must be finite and close, or the row must have
// an excuse that docs/numerics.md explains.
#include <gtest/gtest.h>
#include <tapegrad/errors.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <set>
#include <sstream>
#include <string>

#include "tests/ops/table/extreme_draws.h"
#include "tests/ops/table/operands.h"
#include "tests/ops/table/truth.h"

namespace test {
namespace {

/// Whether `found` is within a few roundings of the truth, or of the truth at nearby arguments.
bool is_near_truth(Value found, Truth& truth, size_t output, size_t element, DType dtype) {
  const Value expected = truth.outputs()[output].values[element];
  if (!is_finite(expected) || found == expected) return true;
  const Format format(dtype);
  const double roundings = format.digits < 24 ? 4 : 16;
  const double spacing = std::max(std::ldexp(std::abs(expected / 2.0), 2 - format.digits),
                                  std::ldexp(1.0, format.lowest + 1 - format.digits));
  const auto is_within = [&](double tolerance) {
    if (is_finite(found) && std::abs(found - expected) <= tolerance) return true;
    const double size = std::max(std::abs(expected.real()), std::abs(expected.imag()));
    return !is_finite(found) && size + tolerance >= std::ldexp(1.0, format.highest);
  };
  return is_within(roundings * spacing) ||
         is_within(roundings * (spacing + truth.uncertainty(output, element)));
}

/// An element that is not near the truth.
struct Miss {
  const ExtremeDraw& drawn;
  DType dtype;
  size_t output;
  size_t element;
  Value found;
};

bool covers(const Excuse& excuse, const Miss& miss, Truth& truth) {
  if ((excuse.operands & miss.drawn.kind) == 0 || (excuse.dtypes & only(miss.dtype)) == 0) {
    return false;
  }
  const Arrays& weights = miss.drawn.arguments.weights;
  const bool is_gradient = miss.output >= weights.size();
  const Value expected = truth.outputs()[miss.output].values[miss.element];
  const auto per_weight = [&](Value x) { return std::abs(x / weights[0].values.at(miss.element)); };
  const Format format(miss.dtype);
  switch (excuse.covers) {
    using enum Excuse::Covers;
    case Gradients: return is_gradient;
    case Overflow:
      return !is_finite(miss.found) && truth.uncertainty(miss.output, miss.element) >
                                           std::ldexp(1.0, format.highest - format.digits - 4);
    case ExtremeSlopes:
      return is_gradient && (std::logb(per_weight(expected)) < format.lowest ||
                             std::logb(per_weight(expected)) >= format.highest);
    case FlatSlopes:
      return is_gradient && per_weight(miss.found - expected) < std::ldexp(1.0, 3 - format.digits);
    default: return true;
  }
}

/// The row's samples that are small and not empty. An element-wise row gets longer ones instead,
/// in which the scales and signs meet in every pairing.
std::vector<Sample> extreme_samples(const Row& row) {
  std::vector<Sample> samples;
  for (const Sample& sample : row.samples) {
    int64_t count = 0;
    for (const Input& input : sample) count += input.shape.numel() > 0 ? input.shape.numel() : 1000;
    if (count <= 200 && !differentiable_places(sample).empty()) samples.push_back(sample);
  }
  if (row.is_element_wise) {
    samples.resize(1);
    for (Input& input : samples[0]) input.shape = {67};
    if (samples[0].back().low >= 0) samples.emplace_back(samples[0].size(), numbers({67}));
  }
  return samples;
}

std::string label_of(const Row& row) { return row.family + "_" + row.call.name; }

/// The parameter names an op, since its rows share their excuses.
class ExtremeOperands : public testing::TestWithParam<std::string> {
 protected:
  void check(const Row& row, const Sample& sample, DType dtype) {
    const std::vector<size_t> places = differentiable_places(sample);
    const Tensors operands = draw(sample, dtype);
    Arguments ordinary{to_arrays(operands), {}};
    for (const Tensor& result : row.call.run(operands).list) {
      ordinary.weights.emplace_back(weights_like(result, ordinary.weights.size()));
    }
    if (!std::ranges::any_of(ordinary.weights, is_fractional, &Array::dtype)) return;
    for (const ExtremeDraw& drawn : extreme_draws(sample, ordinary, dtype)) {
      Truth truth(row, places, ordinary, drawn.arguments, dtype);
      for (const bool create_graph : {false, true}) {
        try {
          compare(row, drawn, dtype, outputs_of(row, places, drawn.arguments, create_graph), truth,
                  create_graph);
        } catch (const tg::ValueError& error) {
          EXPECT_EQ(drawn.kind, kNotFinite) << dtype << ", " << drawn.name << ": " << error.what();
        }
      }
    }
  }

  std::set<std::string> used_excuses;

 private:
  void compare(const Row& row, const ExtremeDraw& drawn, DType dtype, const Arrays& found,
               Truth& truth, bool create_graph) {
    const size_t results = drawn.arguments.weights.size();
    for (size_t k = create_graph ? results : 0; k < found.size(); ++k) {
      for (size_t i = 0; is_fractional(found[k].dtype) && i < found[k].values.size(); ++i) {
        const Value value = found[k].values[i];
        if (is_near_truth(value, truth, k, i, found[k].dtype)) continue;
        if (is_excused(row, {drawn, dtype, k, i, value}, truth)) continue;
        std::ostringstream what;
        what << dtype << (create_graph ? " recorded" : "")
             << (k < results ? " result " : " gradient ") << (k < results ? k : k - results);
        if (!reported_.insert({what.str(), drawn.kind}).second) break;
        ADD_FAILURE() << what.str() << ", " << drawn.name << ": element " << i << " is " << value
                      << ", not " << truth.outputs()[k].values[i] << ", for"
                      << describe(row, drawn.arguments, i);
        break;
      }
    }
  }

  bool is_excused(const Row& row, const Miss& miss, Truth& truth) {
    const auto excuse = std::ranges::find_if(
        row.excuses, [&](const Excuse& each) { return covers(each, miss, truth); });
    if (excuse != row.excuses.end()) used_excuses.insert(excuse->reason);
    return excuse != row.excuses.end();
  }

  static std::string describe(const Row& row, const Arguments& arguments, size_t element) {
    std::ostringstream text;
    for (const Arrays* arrays : {&arguments.operands, &arguments.weights}) {
      text << (arrays == &arguments.weights ? " weights" : "");
      for (const Array& x : *arrays) {
        if (!row.is_element_wise) text << "\n  " << x.shape;
        for (size_t i = 0; i < x.values.size(); ++i) {
          if (row.is_element_wise && i != element) continue;
          tg::is_complex(x.dtype) ? text << ' ' << x.values[i] : text << ' ' << x.values[i].real();
        }
      }
    }
    return text.str();
  }

  /// One failure of each sort is enough.
  std::set<std::pair<std::string, Extremes>> reported_;
};

TEST_P(ExtremeOperands, GiveFiniteAndCloseResultsAndGradients) {
  std::set<std::string> excuses;
  for (const Row& row : op_table().rows) {
    if (label_of(row) != GetParam()) continue;
    for (const Excuse& excuse : row.excuses) excuses.insert(excuse.reason);
    for (const Sample& sample : extreme_samples(row)) {
      for (const DType dtype : each_of(row.accepted & (kFloats | kComplex))) {
        check(row, sample, dtype);
      }
    }
  }
  EXPECT_EQ(used_excuses, excuses) << "an excuse is no longer needed";
}

std::set<std::string> floating_ops() {
  std::set<std::string> labels;
  for (const Row& row : op_table().rows) {
    if ((row.accepted & kFloats) != 0) labels.insert(label_of(row));
  }
  return labels;
}

INSTANTIATE_TEST_SUITE_P(, ExtremeOperands, testing::ValuesIn(floating_ops()),
                         [](const auto& op) { return op.param; });

/// The page has a table row that starts with each reason, and names the ops.
TEST(Excuses, AreAllInTheDocs) {
  std::vector<std::string> lines;
  std::ifstream page(TAPEGRAD_SOURCE_DIR "/docs/numerics.md");
  for (std::string line; std::getline(page, line);) lines.push_back(line);
  for (const Row& row : op_table().rows) {
    for (const Excuse& excuse : row.excuses) {
      EXPECT_TRUE(
          std::ranges::any_of(lines,
                              [&](const std::string& line) {
                                return line.starts_with(std::string("| ") + excuse.reason + " |") &&
                                       line.find('`' + row.call.name + '`') != std::string::npos;
                              }))
          << row.call.name << ": " << excuse.reason;
    }
  }
}

}  // namespace
}  // namespace test
