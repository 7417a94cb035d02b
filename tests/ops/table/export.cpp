// Hands the op table to Python, as JSON: python/tests/comparison/rows.py reads it.
//
//   op_rows                 what the rows say about each op
//   op_rows OP FILE         its calls on the small samples, with their tensors in FILE, an .npz
//   op_rows OP FILE DTYPE   its calls on the large samples, in one dtype

#include <tapegrad/io.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "tests/ops/table/operands.h"

namespace test {
namespace {

using Json = nlohmann::json;

Json list_ops() {
  Json ops = Json::object();
  for (const Row& row : op_table().rows) {
    for (const OpCall& call : {row.call, row.twin}) {
      if (!call.spell) continue;
      Json& op = ops[call.name];
      op["family"] = row.family;
      for (const auto& [peer, source] : row.in_peers) op["peers"][peer] = source;
      if (!row.is_element_wise || op.contains("element_wise")) continue;
      const Sample& sample = row.samples.at(0);
      PythonArguments python;
      op["element_wise"] = {{"arguments", call.spell(python, draw(sample, DType::Float32))},
                            {"low", sample.back().low},
                            {"high", sample.back().high}};
      for (const DType dtype : each_of(row.accepted)) {
        op["element_wise"]["dtypes"].push_back(tg::dtype_name(dtype));
      }
    }
  }
  return ops;
}

class Exporter {
 public:
  void add(const Row& row, const OpCall& call, const Tensors& operands, DType dtype, bool checked) {
    PythonArguments python;
    Json& entry = calls_.emplace_back();
    entry["arguments"] = call.spell(python, operands);
    entry["dtype"] = tg::dtype_name(dtype);
    entry["tensors"] = entry["expected"] = Json::array();
    for (const Tensor& x : python.tensors) entry["tensors"].push_back(store(x));
    if (!checked) return;
    for (const Array& result : row.reference(to_arrays(operands)).list) {
      entry["expected"].push_back(store(result.to_tensor()));
    }
  }

  Json save(const std::string& path) const {
    tg::save_npz(path, tensors_);
    return calls_;
  }

 private:
  /// NumPy has no BFloat16, and Float32 holds its values.
  Json store(const Tensor& x) {
    const std::string key = std::to_string(tensors_.size());
    tensors_[key] = x.dtype() == DType::BFloat16 ? x.to(DType::Float32) : x;
    return {key, tg::dtype_name(x.dtype())};
  }

  Json calls_ = Json::array();
  tg::TensorMap tensors_;
};

/// The samples to time. A view costs the same at any size, so its first will do.
std::vector<Sample> timed_samples(const Row& row) {
  if (!row.is_view || !row.large_samples.empty()) return row.large_samples;
  const Sample& first = row.samples.at(0);
  return first.at(0).shape.numel() > 1 ? std::vector<Sample>(1, first) : std::vector<Sample>();
}

/// With indices that every peer takes: Int64, and not negative.
Tensors draw_for_timing(Sample sample, DType dtype) {
  for (Input& input : sample) {
    if (input.role != Input::Role::Indices) continue;
    input.role = Input::Role::Fixed;
    input.fixed_dtype = DType::Int64;
    input.low = std::max(input.low, 0.0);
  }
  return draw(sample, dtype);
}

/// The small samples in every dtype, with the reference's results; or the timed ones in one dtype.
Json export_calls(const std::string& name, const std::string& path,
                  const std::string& timed_dtype) {
  const bool timed = !timed_dtype.empty();
  Exporter exporter;
  for (const Row& row : op_table().rows) {
    const bool is_twin = row.twin.name == name;
    if (row.call.name != name && !is_twin) continue;
    for (const Sample& sample : timed ? timed_samples(row) : row.samples) {
      for (const DType dtype : each_of(row.accepted)) {
        if (timed && timed_dtype != tg::dtype_name(dtype)) continue;
        const Tensors operands = timed ? draw_for_timing(sample, dtype) : draw(sample, dtype);
        if (is_twin && !fits_in_place(row, operands)) continue;
        exporter.add(row, is_twin ? row.twin : row.call, operands, dtype, !timed);
      }
    }
  }
  return exporter.save(path);
}

}  // namespace
}  // namespace test

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 1 || words.size() > 3) {
    std::cerr << "usage: op_rows [OP FILE [DTYPE]]\n";
    return 2;
  }
  std::cout << (words.empty()
                    ? test::list_ops()
                    : test::export_calls(words[0], words[1], words.size() == 3 ? words[2] : ""));
  return 0;
}
