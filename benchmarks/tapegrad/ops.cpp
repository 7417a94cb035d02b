// Workloads of one op, or of one op in a loop.

#include <tapegrad/indexing.h>
#include <tapegrad/linalg.h>
#include <tapegrad/maths.h>
#include <tapegrad/softmax.h>

#include "benchmarks/tapegrad/workload.h"

namespace bench {
namespace {

Step index_select(Inputs& in) {
  const int64_t axis = in["axis"];
  const Tensor x = in.matrix();
  const Tensor index = in.index({in["picks"]}, x.size(axis));
  return with_backward(in, {x}, [=] { return tg::index_select(x, index, axis); });
}

Step gather_nd(Inputs& in) {
  const Tensor x = in.leaf({in["side"], in["side"], in["columns"]});
  const Tensor pairs = in.index({in["picks"], 2}, in["side"]);
  return with_backward(in, {x}, [=] { return tg::gather_nd(x, pairs); });
}

Step scatter_nd_add(Inputs& in) {
  const auto shape = [&](int64_t rows) {
    return in["columns"] == 1 ? tg::Shape{rows} : tg::Shape{rows, in["columns"]};
  };
  const Tensor x = in.leaf(shape(in["rows"]));
  const Tensor index = in.index({in["picks"], 1}, in["rows"]);
  const Tensor updates = in.leaf(shape(in["picks"]));
  return with_backward(in, {x, updates}, [=] { return tg::scatter_nd_add(x, index, updates); });
}

Step take_along_axis(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor index = in.index({in["rows"], in["picks"]}, in["columns"]);
  return with_backward(in, {x}, [=] { return tg::take_along_axis(x, index, 1); });
}

Step put_along_axis(Inputs& in) {
  const std::map<std::string, tg::Reduce> reductions = {{"sum", tg::Reduce::Add},
                                                        {"mean", tg::Reduce::Mean},
                                                        {"amax", tg::Reduce::Amax},
                                                        {"prod", tg::Reduce::Mul}};
  const tg::Reduce reduce = reductions.at(in.text("reduce"));
  const Tensor x = in.matrix();
  const Tensor index = in.index({in["rows"], in["picks"]}, in["columns"]);
  const Tensor values = in.leaf(index.shape());
  return with_backward(in, {x, values},
                       [=] { return tg::put_along_axis(x, index, values, 1, {.reduce = reduce}); });
}

Step mask_read(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor mask = in.uniform(x.shape()) > 0;
  return with_backward(in, {x}, [=] { return x[mask]; });
}

Step pair_read(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor rows = in.index({in["picks"]}, in["rows"]);
  const Tensor columns = in.index({in["picks"]}, in["columns"]);
  return with_backward(in, {x}, [=] { return x[{rows, columns}]; });
}

Step strided_write(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor values = in.leaf({in["rows"], (in["columns"] + 1) / 2});
  return with_backward(in, {x, values}, [=] {
    Tensor y = x.clone();
    y.at({tg::Slice(), tg::Slice({}, {}, 2)}) = values;
    return y;
  });
}

Step read_rows(Inputs& in) {
  const Tensor x = in.matrix();
  return with_backward(in, {x}, [=] {
    Tensor total = x[0];
    for (int64_t t = 1; t < x.size(0); ++t) total = total + x[t];
    return total;
  });
}

Step write_rows(Inputs& in) {
  const int64_t rows = in["rows"];
  const Tensor first = in.leaf({in["columns"]});
  const Tensor change = in.uniform({in["columns"]});
  return with_backward(in, {first}, [=] {
    Tensor buffer = tg::zeros({rows, first.size(0)}, first.dtype());
    Tensor row = first;
    for (int64_t t = 0; t < rows; ++t) {
      row = row + change;
      buffer.at({t}) = row;
    }
    return buffer;
  });
}

Step chain(Inputs& in) {
  const int64_t ops = in["ops"];
  const Tensor x = in.leaf({in["elements"]});
  const Tensor factor = in.uniform(x.shape(), 1 - 1.0 / ops, 1);
  const Tensor term = in.uniform(x.shape());
  return with_backward(in, {x}, [=] {
    Tensor y = x;
    for (int64_t done = 0; done < ops; done += 2) y = y * factor + term;
    return y;
  });
}

Step matmul(Inputs& in) {
  const Tensor a = in.matrix();
  const Tensor b = in.leaf({in["columns"], in["outputs"]});
  return with_backward(in, {a, b}, [=] { return tg::matmul(a, b); });
}

Step tanh(Inputs& in) {
  const Tensor x = in.matrix();
  return with_backward(in, {x}, [=] { return tg::tanh(x); });
}

Step log_softmax(Inputs& in) {
  const int64_t axis = in["axis"];
  const Tensor x = in.matrix();
  return with_backward(in, {x}, [=] { return tg::log_softmax(x, axis); });
}

Step broadcast_product(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor factors = in["axis"] == 0 ? in.leaf({in["columns"]}) : in.leaf({in["rows"], 1});
  return with_backward(in, {x, factors}, [=] { return x * factors; });
}

}  // namespace

Workloads op_workloads() {
  return {{"index_select", index_select},
          {"gather_nd", gather_nd},
          {"scatter_nd_add", scatter_nd_add},
          {"take_along_axis", take_along_axis},
          {"put_along_axis", put_along_axis},
          {"mask_read", mask_read},
          {"pair_read", pair_read},
          {"strided_write", strided_write},
          {"read_rows", read_rows},
          {"write_rows", write_rows},
          {"chain", chain},
          {"matmul", matmul},
          {"tanh", tanh},
          {"log_softmax", log_softmax},
          {"broadcast_product", broadcast_product}};
}

}  // namespace bench
