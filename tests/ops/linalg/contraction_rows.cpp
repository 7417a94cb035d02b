#include <tapegrad/linalg.h>

#include <numeric>

#include "tests/ops/table/op_table.h"
#include "tests/support/plain_einsum.h"

namespace test {
namespace {

Sample factors_shaped(const std::vector<Shape>& shapes) {
  Sample sample;
  for (const Shape& shape : shapes) sample.push_back(numbers(shape, -1.5, 1.5));
  return sample;
}

/// In Python the tensors are separate arguments.
struct EinsumArguments {
  std::string subscripts;
  Tensors operands;

  std::string keywords(PythonArguments& python) const {
    std::string text = "'" + subscripts + "'";
    for (const Tensor& x : operands) text += ", " + python.list(x);
    return text;
  }
};

Row& einsum_row(const std::string& subscripts, const std::vector<Shape>& shapes) {
  return op(OP_AS(einsum, CALL(tg::einsum(subscripts, in)), EinsumArguments{subscripts, in}),
            [=](const Arrays& in) { return plain_einsum(subscripts, in).value(); })
      .sample(factors_shaped(shapes));
}

void add_einsum_rows() {
  einsum_row("bqhd,bkhd->bhqk", {{2, 2, 2, 3}, {1, 3, 2, 3}})
      .excused(kPartialSums)
      .sample(factors_shaped({{2, 2, 2, 0}, {2, 3, 2, 0}}))
      .sample(factors_shaped({{2, 0, 2, 2}, {2, 3, 2, 2}}))
      .large(factors_shaped({{2, 31, 3, 37}, {2, 33, 3, 37}}))
      .timed(factors_shaped({{2, 32, 4, 32}, {2, 32, 4, 32}}),
             factors_shaped({{4, 128, 8, 64}, {4, 128, 8, 64}}))
      .refuses<tg::ShapeError>(factors_shaped({{2, 2, 2, 3}, {2, 2, 2, 4}}), "'d' has size 3")
      .refuses<tg::ValueError>(factors_shaped({{2, 2, 2, 3}}), "for 2 operands, but got 1");
  einsum_row("bi,ij,bj->b", {{2, 3}, {3, 2}, {2, 2}})
      .excused(kPartialSums)
      .excused({"several factors", kHuge | kTiny | kMixed | kEqual})
      .large(factors_shaped({{600, 19}, {19, 21}, {600, 21}}))
      .timed(BY_ROWS(numbers({n, 64}), numbers({64, 64}), numbers({n, 64})));
  einsum_row("...i,...j", {{2, 1, 2}, {2, 3}})
      .excused(kPartialSums)
      .sample(factors_shaped({{18}, {17}}))
      .timed(BY_ROWS(numbers({n / 10, 64}), numbers({n / 10, 64})));
  einsum_row("iij->j", {{3, 3, 2}}).excused(kPartialSums);
  einsum_row("iji->ji", {{2, 3, 2}}).view();
}

Array plain_tensordot(const Arrays& in, const Shape& axes_a, const Shape& axes_b) {
  std::string a(in[0].shape.size(), ' '), b(in[1].shape.size(), ' ');
  std::iota(a.begin(), a.end(), 'A');
  std::iota(b.begin(), b.end(), 'a');
  for (int64_t i = 0; i < axes_a.ndim(); ++i) {
    b[from_end(axes_b[i], in[1].ndim())] = a[from_end(axes_a[i], in[0].ndim())];
  }
  return plain_einsum(a + "," + b, in).value();
}

void add_tensordot_rows() {
  op(OP(tensordot, in[0], in[1], 2),
     [](const Arrays& in) {
       return plain_tensordot(in, {-2, -1}, {0, 1});
     })
      .excused(kPartialSums)
      .sample(factors_shaped({{2, 3, 2}, {3, 2, 2}}))
      .sample(factors_shaped({{2, 1}, {2, 1}}))
      .sample(factors_shaped({{2, 0, 2}, {0, 2}}))
      .large(factors_shaped({{61, 7, 9}, {7, 9, 67}}))
      .timed(factors_shaped({{96, 8, 16}, {8, 16, 128}}),
             factors_shaped({{384, 12, 64}, {12, 64, 512}}))
      .refuses<tg::ShapeError>(factors_shaped({{2, 3}, {2, 1}}), "sizes must be equal")
      .refuses<tg::ShapeError>(factors_shaped({{2, 3}, {3}}), "pass 0 to 1")
      .refuses<tg::ShapeError>(factors_shaped({{2}, {2}}), CALL(tg::tensordot(in[0], in[1], -1)),
                               "-1 axes");
  const Shape of_a{-1, 0}, of_b{0, 2};
  op(OP_AS(tensordot, CALL(tg::tensordot(in[0], in[1], of_a, of_b)), in[0], in[1],
           std::pair(of_a, of_b)),
     [=](const Arrays& in) { return plain_tensordot(in, of_a, of_b); })
      .excused(kPartialSums)
      .sample(factors_shaped({{2, 2, 3}, {3, 2, 2}}))
      .refuses<tg::ShapeError>(factors_shaped({{2}, {2, 2, 2}}))
      .refuses<tg::ShapeError>(factors_shaped({{2, 2}, {2, 2}}),
                               CALL(tg::tensordot(in[0], in[1], {0, 1}, 0)), "as many");
}

/// Calls `visit(u, v)` with the vectors at each position of the batch, which it returns.
template <class Visit>
Shape for_each_vector_pair(const Arrays& in, int64_t axis, const Visit& visit) {
  const auto others = [=](const Array& x) {
    std::vector<int64_t> sizes = x.shape;
    sizes.erase(sizes.begin() + from_end(axis, x.ndim()));
    return Shape(sizes);
  };
  const auto vector_at = [=](const Array& x, const Position& at) {
    std::vector<int64_t> place(at.end() - (x.ndim() - 1), at.end());
    const auto along = place.insert(place.begin() + from_end(axis, x.ndim()), 0);
    std::vector<Value> vector;
    for (; *along < x.shape[axis]; ++*along) vector.push_back(x.broadcast_at(place));
    return vector;
  };
  Shape batch = broadcast_shape(others(in[0]), others(in[1]));
  for (const Position& at : positions(batch)) visit(vector_at(in[0], at), vector_at(in[1], at));
  return batch;
}

Array plain_vecdot(const Arrays& in, int64_t axis) {
  std::vector<Value> dots;
  Array out(for_each_vector_pair(in, axis,
                                 [&](const auto& u, const auto& v) {
                                   Value& dot = dots.emplace_back();
                                   for (size_t i = 0; i < u.size(); ++i)
                                     dot += std::conj(u[i]) * v[i];
                                 }),
            in[0].dtype);
  out.values = dots;
  return out;
}

Array plain_cross(const Arrays& in, int64_t axis) {
  std::vector<Value> parts;
  const Shape batch = for_each_vector_pair(in, axis, [&](const auto& u, const auto& v) {
    for (const size_t i : {1, 2, 0}) parts.push_back(u[i] * v[(i + 1) % 3] - u[(i + 1) % 3] * v[i]);
  });
  const auto with_part = [&](std::vector<int64_t> at, int64_t part) {
    at.insert(at.begin() + from_end(axis, batch.ndim() + 1), part);
    return Shape(at);
  };
  Array out(with_part(batch, 3), in[0].dtype);
  for (const Position& at : positions(batch)) {
    for (const int64_t i : {0, 1, 2})
      out.at(with_part(at, i)) = parts[3 * offset_in(batch, at) + i];
  }
  return out;
}

void add_vector_rows() {
  const auto vecdot = [](int64_t axis) -> Row& {
    return op(OP(vecdot, in[0], in[1], axis),
              [=](const Arrays& in) { return plain_vecdot(in, axis); })
        .excused(kPartialSums)
        .timed(BY_ROWS(numbers({n, 500}), numbers({n, 500})));
  };
  vecdot(-1)
      .sample(factors_shaped({{2, 1, 3}, {2, 3}}))
      .sample(factors_shaped({{4}, {4}}))
      .sample(factors_shaped({{8, 19}, {8, 19}}))
      .sample(factors_shaped({{2, 0}, {0}}))
      .large(factors_shaped({{1001, 67}, {1001, 67}}))
      .timed(BY_ROWS(numbers({100 * n, 3}), numbers({100 * n, 3})))
      .refuses<tg::ShapeError>(factors_shaped({{2, 3}, {2, 1}}), "one size")
      .refuses<tg::ShapeError>(factors_shaped({{2, 3}, {4, 3}}), "broadcast")
      .refuses<tg::ShapeError>(factors_shaped({{}, {3}}))
      .in_peer("numpy", "lambda a, b, axis: np.vecdot(a, b, axis=axis)")
      .in_peer("torch", "lambda a, b, axis: torch.linalg.vecdot(a, b, dim=axis)")
      .in_peer("paddle", "paddle.linalg.vecdot");
  vecdot(0).sample(factors_shaped({{3, 2}, {3, 2}})).sample(factors_shaped({{3, 2}, {3}}));

  const auto cross = [](int64_t axis) -> Row& {
    return op(OP(cross, in[0], in[1], axis),
              [=](const Arrays& in) { return plain_cross(in, axis); })
        .excused(kPartialSums)
        .excused({kPartialSums.reason, kEqual})
        .dtypes(kNumbers);
  };
  cross(-1)
      .sample(factors_shaped({{2, 1, 3}, {2, 3}}))
      .sample(factors_shaped({{3}, {3}}))
      .sample(factors_shaped({{0, 3}, {3}}))
      .large(factors_shaped({{10'001, 3}, {10'001, 3}}))
      .timed(BY_ROWS(numbers({100 * n, 3}), numbers({100 * n, 3})))
      .refuses<tg::ShapeError>(factors_shaped({{2}, {2}}), "size 3")
      .refuses<tg::ShapeError>(factors_shaped({{3}, {1}}), "one size")
      .in_peer("numpy", "lambda a, b, axis: np.cross(a, b, axis=axis)")
      .in_peer("torch", "lambda a, b, axis: torch.linalg.cross(a, b, dim=axis)");
  cross(1)
      .sample(factors_shaped({{2, 3, 2}, {2, 3, 1}}))
      .sample(factors_shaped({{2, 3}, {2, 3, 1}}));
}

void add_trace_rows() {
  const auto trace = [](int64_t offset, int64_t axis1, int64_t axis2) -> Row& {
    return op(OP(trace, in[0], offset, axis1, axis2), [=](const Arrays& in) {
      const int64_t rank = in[0].ndim();
      const auto others = [=](const Position& at) {
        Position kept;
        for (int64_t axis = 0; axis < rank; ++axis) {
          if (axis != from_end(axis1, rank) && axis != from_end(axis2, rank))
            kept.push_back(at[axis]);
        }
        return kept;
      };
      Array out(others(in[0].shape), as_summed(in[0].dtype));
      for (const Position& at : positions(in[0].shape)) {
        if (at[axis1] + offset == at[axis2]) out.at(others(at)) += in[0].at(at);
      }
      return out;
    });
  };
  trace(0, 0, 1)
      .sample({numbers({3, 4})})
      .sample({numbers({2, 2, 3})})
      .sample({numbers({0, 2})})
      .large({numbers({3, 3, 10'001})})
      .timed({numbers({100, 100})}, {numbers({1000, 1000})})
      .refuses<tg::ShapeError>({numbers({3})})
      .in_peer("torch",
               "lambda x, *where: x.trace() if x.ndim == 2 and where == (0, 0, 1)"
               " else x.diagonal(*where).sum(-1)");
  trace(-1, -1, 0).sample({numbers({3, 2, 4})}).sample({numbers({2, 1})});
}

}  // namespace

OP_ROWS(linalg) {
  add_einsum_rows();
  add_tensordot_rows();
  add_vector_rows();
  add_trace_rows();
}

}  // namespace test
