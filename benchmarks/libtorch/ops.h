#pragma once

#include <ATen/TensorIndexing.h>

#include "benchmarks/libtorch/workload.h"

// The twins of tapegrad/ops.cpp.
namespace bench::ops {

using Pick = Tensor (*)(const Tensor& x, const Tensor& index, int64_t axis);

/// The ways to read slices of a 1-D or 2-D x. Their backward kernels differ too.
inline Pick picker(const std::string& idiom) {
  if (idiom == "gather") {
    return [](const Tensor& x, const Tensor& index, int64_t axis) {
      return x.gather(axis, expanded(index, x, axis));
    };
  }
  if (idiom == "embedding") {
    return [](const Tensor& x, const Tensor& index, int64_t) { return at::embedding(x, index); };
  }
  return [](const Tensor& x, const Tensor& index, int64_t axis) {
    return x.index_select(axis, index);
  };
}

inline Step index_select(Inputs& in) {
  const int64_t axis = in["axis"];
  const Tensor x = in.matrix();
  const Tensor index = in.index({in["picks"]}, x.size(axis));
  const Pick pick = picker(in.text("idiom"));
  return with_backward(in, {x}, [=] { return pick(x, index, axis); });
}

/// `x[rows, columns]`, directly or through one flat index.
inline Step read_pairs(Inputs& in, const Tensor& x, const Tensor& rows, const Tensor& columns) {
  if (in.is("idiom", "index"))
    return with_backward(in, {x}, [=] { return x.index({rows, columns}); });
  const Pick pick = picker(in.text("idiom"));
  return with_backward(in, {x},
                       [=] { return pick(x.flatten(0, 1), at::add(columns, rows, x.size(1)), 0); });
}

inline Step gather_nd(Inputs& in) {
  const Tensor x = in.leaf({in["side"], in["side"], in["columns"]});
  const Tensor pairs = in.index({in["picks"], 2}, in["side"]);
  return read_pairs(in, x, pairs.select(1, 0), pairs.select(1, 1));
}

inline Step scatter_nd_add(Inputs& in) {
  const auto shape = [&](int64_t rows) {
    return in["columns"] == 1 ? std::vector{rows} : std::vector{rows, in["columns"]};
  };
  const Tensor x = in.leaf(shape(in["rows"]));
  const Tensor index = in.index({in["picks"]}, in["rows"]);
  const Tensor updates = in.leaf(shape(in["picks"]));
  return with_backward(in, {x, updates}, [=, by_slices = in.is("idiom", "index_add")] {
    return by_slices ? x.index_add(0, index, updates)
                     : x.scatter_add(0, expanded(index, x), updates);
  });
}

inline Step take_along_axis(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor index = in.index({in["rows"], in["picks"]}, in["columns"]);
  return with_backward(in, {x}, [=] { return x.gather(1, index); });
}

inline Step put_along_axis(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor index = in.index({in["rows"], in["picks"]}, in["columns"]);
  const Tensor values = in.leaf(index.sizes());
  return with_backward(in, {x, values}, [=, reduce = in.text("reduce")] {
    return reduce == "sum" ? x.scatter_add(1, index, values)
                           : x.scatter_reduce(1, index, values, reduce);
  });
}

inline Step mask_read(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor mask = in.uniform(x.sizes()) > 0;
  return with_backward(in, {x}, [=, idiom = in.text("idiom")] {
    if (idiom == "masked_select") return x.masked_select(mask);
    if (idiom == "index") return x.index({mask});
    return x.flatten().gather(0, mask.flatten().nonzero().squeeze(1));
  });
}

inline Step pair_read(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor rows = in.index({in["picks"]}, in["rows"]);
  const Tensor columns = in.index({in["picks"]}, in["columns"]);
  return read_pairs(in, x, rows, columns);
}

inline Step strided_write(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor values = in.leaf({in["rows"], (in["columns"] + 1) / 2});
  return with_backward(in, {x, values}, [=, at_once = in.is("idiom", "slice_scatter")] {
    if (at_once) return x.slice_scatter(values, 1, 0, x.size(1), 2);
    Tensor y = x.clone();
    y.slice(1, 0, x.size(1), 2).copy_(values);
    return y;
  });
}

inline Step read_rows(Inputs& in) {
  const Tensor x = in.matrix();
  return with_backward(in, {x}, [=, unbind = in.is("idiom", "unbind")] {
    const Tensors rows = unbind ? x.unbind() : Tensors();
    Tensor total = unbind ? rows[0] : x[0];
    for (int64_t t = 1; t < x.size(0); ++t) total = total + (unbind ? rows[t] : x[t]);
    return total;
  });
}

inline Step write_rows(Inputs& in) {
  const int64_t rows = in["rows"];
  const Tensor first = in.leaf({in["columns"]});
  const Tensor change = in.uniform({in["columns"]});
  if (in.is("idiom", "stack")) {
    return with_backward(in, {first}, [=] {
      Tensors list(rows);
      for (int64_t t = 0; t < rows; ++t) list[t] = (t == 0 ? first : list[t - 1]) + change;
      return at::stack(list);
    });
  }
  return with_backward(in, {first}, [=] {
    Tensor buffer = at::zeros({rows, first.size(0)}, first.options());
    Tensor row = first;
    for (int64_t t = 0; t < rows; ++t) {
      row = row + change;
      buffer[t].copy_(row);
    }
    return buffer;
  });
}

inline Step chain(Inputs& in) {
  const int64_t ops = in["ops"];
  const Tensor x = in.leaf({in["elements"]});
  const Tensor factor = in.uniform(x.sizes(), 1 - 1.0 / ops, 1);
  const Tensor term = in.uniform(x.sizes());
  return with_backward(in, {x}, [=] {
    Tensor y = x;
    for (int64_t done = 0; done < ops; done += 2) y = y * factor + term;
    return y;
  });
}

inline Step matmul(Inputs& in) {
  const Tensor a = in.matrix();
  const Tensor b = in.leaf({in["columns"], in["outputs"]});
  return with_backward(in, {a, b}, [=] { return a.mm(b); });
}

inline Step tanh(Inputs& in) {
  const Tensor x = in.matrix();
  return with_backward(in, {x}, [=] { return x.tanh(); });
}

inline Step log_softmax(Inputs& in) {
  const int64_t axis = in["axis"];
  const Tensor x = in.matrix();
  return with_backward(in, {x}, [=] { return x.log_softmax(axis); });
}

inline Step broadcast_product(Inputs& in) {
  const Tensor x = in.matrix();
  const Tensor factors = in["axis"] == 0 ? in.leaf({in["columns"]}) : in.leaf({in["rows"], 1});
  return with_backward(in, {x, factors}, [=] { return x * factors; });
}

inline Workloads workloads() {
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

}  // namespace bench::ops
