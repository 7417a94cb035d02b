// Hands the op table to Python, as JSON: python/tests/comparison/rows.py reads it.
//
//   op_rows           what the rows say about each op, and the calls to time
//   op_rows OP FILE   its calls on the small samples, with their tensors in FILE, an .npz

#include <tapegrad/creation.h>
#include <tapegrad/io.h>

#include <array>
#include <iostream>
#include <nlohmann/json.hpp>

#include "tests/ops/table/operands.h"

namespace test {
namespace {

using Json = nlohmann::json;

Json dtype_names(DTypes set) {
  Json names = Json::array();
  for (const DType dtype : each_of(set)) names.push_back(tg::dtype_name(dtype));
  return names;
}

/// The arguments of a timed call, and how to draw each of their tensors.
Json recipe(const OpCall& call, const Sample& sample) {
  constexpr std::array kRoles{"numbers", "indices", "mask"};
  constexpr std::array kPatterns{"", "distinct", "positive definite", "ascending"};
  // Each stand-in holds its place, since a call may reorder, repeat or clone its operands.
  Tensors stand_ins;
  for (size_t place = 0; place < sample.size(); ++place) {
    stand_ins.push_back(tg::full({1}, static_cast<int64_t>(place), DType::Int64));
  }
  PythonArguments python;
  Json entry = {{"arguments", call.spell(python, stand_ins)}};
  for (const Tensor& stand_in : python.tensors) {
    const Input& input = sample.at(stand_in.item<int64_t>());
    entry["operands"].push_back({{"shape", std::vector<int64_t>(input.shape)},
                                 {"low", input.low},
                                 {"high", input.high},
                                 {"role", kRoles.at(static_cast<size_t>(input.role))},
                                 {"pattern", kPatterns.at(static_cast<size_t>(input.pattern))}});
  }
  return entry;
}

void add_timed_calls(const Row& row, const OpCall& call, Json& op) {
  for (const auto& [cached, large] : row.timed_samples) {
    op["timed"].push_back({{"dtypes", dtype_names(row.accepted)},
                           {"cached", recipe(call, cached)},
                           {"large", recipe(call, large)}});
  }
}

/// A view costs the same at any size, so one that has no timed sample is timed on its first.
void add_timed_views(Json& ops) {
  for (const Row& row : op_table().rows) {
    Json& op = ops[row.call.name];
    if (!row.is_view || op.contains("timed")) continue;
    op["timed"].push_back(
        {{"dtypes", dtype_names(row.accepted)}, {"cached", recipe(row.call, row.samples.at(0))}});
  }
}

Json list_ops() {
  Json ops = Json::object();
  for (const Row& row : op_table().rows) {
    for (const OpCall& call : {row.call, row.twin}) {
      if (!call.spell) continue;
      Json& op = ops[call.name];
      op["family"] = row.family;
      add_timed_calls(row, call, op);
      for (const auto& [peer, source] : row.in_peers) op["peers"][peer] = source;
      if (!row.is_element_wise || op.contains("element_wise")) continue;
      const Sample& sample = row.samples.at(0);
      PythonArguments python;
      op["element_wise"] = {{"arguments", call.spell(python, draw(sample, DType::Float32))},
                            {"low", sample.back().low},
                            {"high", sample.back().high},
                            {"dtypes", dtype_names(row.accepted)}};
    }
  }
  add_timed_views(ops);
  return ops;
}

class Exporter {
 public:
  void add(const Row& row, const OpCall& call, const Tensors& operands, DType dtype) {
    PythonArguments python;
    Json& entry = calls_.emplace_back();
    entry["arguments"] = call.spell(python, operands);
    entry["dtype"] = tg::dtype_name(dtype);
    entry["tensors"] = entry["expected"] = Json::array();
    for (const Tensor& x : python.tensors) entry["tensors"].push_back(store(x));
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

/// The small samples in every dtype, with the reference's results.
Json export_calls(const std::string& name, const std::string& path) {
  Exporter exporter;
  for (const Row& row : op_table().rows) {
    const bool is_twin = row.twin.name == name;
    if (row.call.name != name && !is_twin) continue;
    for (const Sample& sample : row.samples) {
      for (const DType dtype : each_of(row.accepted)) {
        const Tensors operands = draw(sample, dtype);
        if (is_twin && !fits_in_place(row, operands)) continue;
        exporter.add(row, is_twin ? row.twin : row.call, operands, dtype);
      }
    }
  }
  return exporter.save(path);
}

}  // namespace
}  // namespace test

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (!words.empty() && words.size() != 2) {
    std::cerr << "usage: op_rows [OP FILE]\n";
    return 2;
  }
  std::cout << (words.empty() ? test::list_ops() : test::export_calls(words[0], words[1]));
  return 0;
}
