// The default dtype decides the result of a floating op on integers, and nothing else.

#include "tests/support/default_dtype.h"

#include "tests/ops/table/operands.h"
#include "tests/support/expect.h"

namespace test {
namespace {

constexpr DType kOtherDefaults[] = {DType::Float64, DType::Float16, DType::BFloat16};

void for_each_sample(DTypes dtypes,
                     const std::function<void(const Row&, const Sample&, const Tensors&)>& check) {
  for (const Row& row : op_table().rows) {
    for (const Sample& sample : row.samples) {
      if (differentiable_places(sample).empty()) continue;
      for (const DType dtype : each_of(dtypes & row.accepted)) {
        SCOPED_TRACE(row.call.name + " of " + tg::dtype_name(dtype));
        check(row, sample, draw(sample, dtype));
      }
    }
  }
}

void expect_same_under_each_default(const Row& row, const Tensors& operands,
                                    const std::vector<size_t>& places) {
  const auto everything = [&] {
    Tensors all = row.call.run(operands).list;
    for (const bool create_graph : {false, true}) {
      if (!row.differentiable) break;
      const Pass pass = {.places = places, .create_graph = create_graph};
      for (const Tensor& x : gradients(row.call.run, operands, pass)) all.push_back(x.detach());
    }
    return all;
  };
  const Tensors expected = everything();
  for (const DType other : kOtherDefaults) {
    const DefaultDType changed(other);
    EXPECT_TRUE(all_identical(everything(), expected)) << "under " << other;
  }
}

TEST(OpsAndTheDefaultDType, FloatingOperandsIgnoreIt) {
  for_each_sample(kFloats | kComplex, [](const Row& row, const Sample& sample, const Tensors& in) {
    expect_same_under_each_default(row, in, differentiable_places(sample));
  });
}

TEST(OpsAndTheDefaultDType, AnIntegerBesideAFloatingOperandIgnoresIt) {
  for_each_sample(only(DType::Int32), [](const Row& row, const Sample& sample, const Tensors& in) {
    const std::vector<size_t> places = differentiable_places(sample);
    if (places.size() < 2 || (row.accepted & kFloats) == 0) return;
    for (const size_t place : places) {
      Tensors mixed = in;
      mixed[place] = in[place].to(DType::Float64);
      try {
        // Some operands, such as attention's mask, have no say in the result's dtype.
        if (row.call.run(mixed).list[0].dtype() != DType::Float64) continue;
      } catch (const tg::DTypeError&) {
        continue;
      }
      expect_same_under_each_default(row, mixed, {place});
      mixed[place] = in[place].to(DType::Float32);
      expect_same_under_each_default(row, mixed, {place});
    }
  });
}

TEST(OpsAndTheDefaultDType, FloatingResultsOfIntegersHaveIt) {
  const DTypes dtypes = kBool | only(DType::UInt8) | only(DType::Int64);
  for_each_sample(dtypes, [](const Row& row, const Sample&, const Tensors& in) {
    const Tensors usual = row.call.run(in).list;
    const Tensors truths = [&] {
      Tensors all;
      for (Array truth : row.reference(to_arrays(in)).list) {
        if (truth.dtype == DType::Float32) truth.dtype = DType::Float64;
        all.push_back(truth.to_tensor());
      }
      return all;
    }();
    for (const DType other : kOtherDefaults) {
      const DefaultDType changed(other);
      const Tensors results = row.call.run(in).list;
      for (size_t i = 0; i < results.size(); ++i) {
        if (usual[i].dtype() != DType::Float32) continue;
        EXPECT_EQ(results[i].dtype(), other);
        EXPECT_TRUE(all_close({results[i]}, {truths[i]})) << "under " << other;
      }
    }
  });
}

}  // namespace
}  // namespace test
