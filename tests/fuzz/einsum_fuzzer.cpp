// Any subscripts are refused with a typed error, or give what a plain model of NumPy's rules gives.
// The first bytes choose sizes, and the operands are shaped after the text, so that many fit it.
#include <tapegrad/errors.h>
#include <tapegrad/linalg.h>

#include <cctype>
#include <string>

#include "tests/fuzz/require.h"
#include "tests/support/plain_einsum.h"

namespace {

constexpr size_t kChoices = 8;
/// The model visits every combination of labels.
constexpr size_t kMostAxes = 10;

/// Nothing if there would be too many axes.
std::vector<test::Array> operands_for(const std::string& text, const uint8_t* choices) {
  std::vector<tg::Shape> shapes(1);
  size_t axes = 0;
  for (const char c : text.substr(0, text.find('-'))) {
    const auto byte = static_cast<unsigned char>(c);
    const unsigned choice = choices[(byte + axes) % kChoices];
    if (c == ',') shapes.emplace_back();
    const bool has_axis = c == '.' ? choice % 4 == 1 : std::isalpha(byte) != 0 && choice < 250;
    if (!has_axis) continue;
    if (++axes > kMostAxes) return {};
    shapes.back().push_back((choice > 200 ? choice : choices[byte % kChoices] + 2) % 4);
  }
  std::vector<test::Array> operands;
  int64_t next = 0;
  for (const tg::Shape& shape : shapes) {
    // Small enough for every product and sum to be exact.
    for (test::Value& x : operands.emplace_back(shape, tg::DType::Float64).values) {
      x = static_cast<double>(shape.empty() ? -1 : next++ * 3 % 7 - 3);
    }
  }
  return operands;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < kChoices) return 0;
  const std::string text(data + kChoices, data + size);
  const std::vector<test::Array> arrays = operands_for(text, data);
  std::vector<tg::Tensor> operands;
  operands.reserve(arrays.size());
  for (const test::Array& x : arrays) operands.push_back(x.to_tensor());
  const std::optional<test::Array> expected = test::plain_einsum(text, arrays);
  try {
    const test::Array found(tg::einsum(text, operands));
    fuzz::require(expected && found.shape == expected->shape && found.values == expected->values,
                  "the model's result");
  } catch (const tg::ShapeError&) {
    fuzz::require(!expected, "no ShapeError");
  } catch (const tg::ValueError&) {
    fuzz::require(!expected, "no ValueError");
  }
  return 0;
}
