// Random subscripts and calls of the named ops, against plain loops. The values are small whole
// numbers, so ties, zeros and duplicates are common, and sums are exact.

#include <tapegrad/autograd.h>
#include <tapegrad/creation.h>
#include <tapegrad/indexing_grad.h>

#include <cmath>
#include <stdexcept>

#include "tests/properties/draws.h"
#include "tests/support/expect.h"
#include "tests/support/leaks.h"
#include "tests/support/plain_indexing.h"

namespace test {
namespace {

using tg::Reduce;

constexpr double kRounding = 1e-14;

/// One seeded trial, on a random x.
class Trial {
 public:
  Trial(uint64_t seed, int64_t min_rank) : random(seed), shape(random_shape(random, min_rank, 4)) {
    dtype = random.chance(0.6) ? DType::Float64 : static_cast<DType>(random.between(0, 11));
    x = numbers(shape);
  }

  /// Float64 ones are leaves, and may hold a NaN.
  Tensor numbers(const Shape& sizes) {
    const Tensor drawn = random_tensor(random, sizes, dtype, is_unsigned(dtype) ? 0 : -2, 2);
    if (dtype != DType::Float64) return drawn.detach();
    if (drawn.numel() > 0 && random.chance(0.05)) *drawn.data<double>() = NAN;
    return drawn.detach().requires_grad_();
  }

  /// Now and then one index is out of range.
  Tensor index(const Shape& sizes, int64_t size) {
    Tensor drawn = random_index(random, sizes, size);
    if (drawn.numel() > 0 && random.chance(0.04)) {
      const Subscript last(sizes.size(), -1);
      drawn.at(last) = random.chance(0.5) ? size : -size - 1;
    }
    return drawn;
  }

  /// Empty if the op must throw IndexError.
  static std::optional<Picks> picked(const std::function<Picks()>& pick) {
    try {
      return pick();
    } catch (const std::out_of_range&) {
      return std::nullopt;
    }
  }

  void expect_read(const std::optional<Picks>& picks, const std::function<Tensor()>& call,
                   const std::function<Tensor(const Tensor&)>& call_grad = nullptr) {
    if (!picks) {
      EXPECT_TRUE(throws<tg::IndexError>(call));
      return;
    }
    const Tensor result = call();
    ASSERT_TRUE(is_close(result, read(Array(x), *picks).to_tensor(), 0));
    if (dtype != DType::Float64) return;
    checked_a_gradient |= !picks->places.empty();
    const Tensor seed = random_tensor(random, picks->shape, dtype, -9, 9);
    const Tensor expected = read_grad(shape, *picks, Array(seed)).to_tensor();
    result.backward(seed);
    EXPECT_TRUE(is_close(x.grad(), expected, 0));
    EXPECT_TRUE(!call_grad || is_close(call_grad(seed), expected, 0));
  }

  struct Write {
    std::optional<Picks> picks;
    Tensor values;
    Combine combine = {};
    /// Which of the values each pick gets; by default they broadcast.
    std::optional<Picks> sources = std::nullopt;
  };

  /// `call` writes to the tensor that it is given, or to a copy, and returns the result.
  void expect_write(const Write& write, const std::function<Tensor(const Tensor&)>& call,
                    const std::function<tg::WriteGrads(const Tensor&)>& call_grad = nullptr) {
    const Tensor target = laid_out(x, kLayouts[random.between(0, 2)]);
    if (!write.picks) {
      const int64_t version = target.version();
      EXPECT_TRUE(throws<tg::IndexError>([&] { call(target); }));
      EXPECT_TRUE(is_identical(target, x));
      EXPECT_EQ(target.version(), version);
      return;
    }
    const Picks& picks = *write.picks;
    const Shape& sizes = write.values.shape();
    const Picks sources = write.sources ? *write.sources : pick_broadcast(sizes, picks.shape);
    const Array values = read(Array(write.values), sources);
    const Tensor result = call(target);
    const bool rounds = is_fractional(dtype) && write.combine.reduce == Reduce::Mean;
    const double tolerance = dtype == DType::Float64 ? kRounding : rounds ? 0x1p-8 : 0;
    const Array expected = written(Array(x), picks, values, write.combine);
    ASSERT_TRUE(is_close(result, expected.to_tensor(), tolerance));
    if (dtype != DType::Float64) return;
    checked_a_gradient |= !picks.places.empty();

    const Tensor seed = random_tensor(random, shape, dtype, 1, 9);
    const PlainGrads plain = written_grad(Array(x), picks, values, write.combine, Array(seed));
    const auto expect_grads = [&](const Tensor& x_grad, const Tensor& values_grad) {
      EXPECT_TRUE(is_close(x_grad, plain.x.to_tensor(), kRounding));
      EXPECT_TRUE(
          is_close(values_grad, read_grad(sizes, sources, plain.values).to_tensor(), 1e-12));
    };
    const auto found = tg::grad(result, {x, write.values},
                                {.grad_outputs = {seed}, .create_graph = random.chance(0.5)});
    expect_grads(found[0], found[1]);
    if (!call_grad) return;
    const tg::WriteGrads direct = call_grad(seed);
    expect_grads(direct.x_grad, direct.values_grad);
  }

  int64_t axis() { return random.between(-shape.ndim(), shape.ndim() - 1); }
  Tensor mask(const Shape& sizes) { return random_tensor(random, sizes, DType::Bool, 0, 1); }

  Random random;
  Shape shape;
  DType dtype;
  Tensor x;
  bool checked_a_gradient = false;
};

class RandomIndexing : public LeakChecked {
 protected:
  static void repeat(int count, int64_t min_rank, const std::function<void(Trial&)>& check) {
    int complete = 0;
    for (int seed = 0; seed < count && !HasFailure(); ++seed) {
      Trial trial(seed, min_rank);
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << trial.dtype << trial.shape);
      EXPECT_NO_THROW(check(trial));
      complete += trial.checked_a_gradient ? 1 : 0;
    }
    EXPECT_TRUE(HasFailure() || complete > count / 10)
        << "only " << complete << " trials ran in full";
  }
};

/// Calls a write or its in-place twin, at random, with the arguments after x.
#define EITHER_TWIN(name, ...)                                                              \
  [&](const Tensor& to) {                                                                   \
    return t.random.chance(0.5) ? tg::name(to, __VA_ARGS__) : tg::name##_(to, __VA_ARGS__); \
  }

TEST_F(RandomIndexing, SubscriptsRead) {
  repeat(4000, 0, [](Trial& t) {
    const Subscript items = random_subscript(t.random, t.shape, {t.random.chance(0.8), 0.02});
    SCOPED_TRACE(describe(items));
    const auto picks = Trial::picked([&] { return pick_subscript(t.shape, items); });
    t.expect_read(picks, [&] { return t.x[items]; });
    if (!picks || picks->places.empty()) return;
    const Tensor base = t.x.detach().clone();
    tg::declare_write(base[items]);
    EXPECT_EQ(base.version() > 0, is_basic(items)) << "only a basic subscript gives a view";
  });
}

TEST_F(RandomIndexing, SubscriptsAssignAndAdd) {
  repeat(4000, 0, [](Trial& t) {
    const Subscript items = random_subscript(t.random, t.shape, {t.random.chance(0.8), 0.02});
    SCOPED_TRACE(describe(items));
    const auto picks = Trial::picked([&] { return pick_subscript(t.shape, items); });
    const Tensor values = t.numbers(picks ? random_shrunk(t.random, picks->shape) : Shape());
    const bool extra_axis = t.random.chance(0.2);
    t.expect_write({picks, values}, [&](const Tensor& to) {
      to.at(items) = extra_axis ? values[tg::NewAxis] : values;
      return to;
    });
    if (!picks) return;
    Array sums = read(Array(t.x), *picks);
    const Array added = read(Array(values), pick_broadcast(values.shape(), picks->shape));
    for (int64_t i = 0; i < sums.numel(); ++i) sums.values[i] += added.values[i];
    const Tensor target = t.x.clone();
    target.at(items) += values;
    EXPECT_TRUE(is_close(target, written(Array(t.x), *picks, sums).to_tensor(), 0));
  });
}

TEST_F(RandomIndexing, Slices) {
  repeat(3000, 1, [](Trial& t) {
    const int64_t choice = t.random.between(0, 5);
    const int64_t axis = choice == 5 ? 0 : t.axis();
    const Tensor i = t.index({t.random.between(0, 6)}, t.shape[axis]);
    const auto picks = Trial::picked([&] { return pick_slices(t.shape, Array(i), axis); });
    Shape sizes = t.shape;
    sizes[axis] = i.numel();
    const Tensor v = t.numbers(choice == 4 ? Shape() : sizes);
    if (choice == 0) {
      t.expect_read(
          picks, [&] { return tg::index_select(t.x, i, axis); },
          [&](const Tensor& g) { return tg::index_select_grad(t.x, i, g, axis); });
    } else if (choice == 1) {
      t.expect_read(
          picks, [&] { return tg::gather(t.x, i, axis); },
          [&](const Tensor& g) { return tg::gather_grad(t.x, i, g, axis); });
    } else if (choice == 2) {
      t.expect_write({picks, v, {Reduce::Add}}, EITHER_TWIN(index_add, i, axis, v),
                     [&](const Tensor& g) { return tg::index_add_grad(t.x, i, v, g, axis); });
    } else if (choice == 3) {
      t.expect_write({picks, v}, EITHER_TWIN(index_copy, i, axis, v),
                     [&](const Tensor& g) { return tg::index_copy_grad(t.x, i, v, g, axis); });
    } else if (choice == 4) {
      t.expect_write({picks, v}, EITHER_TWIN(index_fill, i, axis, v),
                     [&](const Tensor& g) { return tg::index_fill_grad(t.x, i, v, g, axis); });
    } else {
      const tg::ScatterOptions options{t.random.chance(0.5)};
      t.expect_write({picks, v, {options.overwrite ? Reduce::Assign : Reduce::Add, false}},
                     EITHER_TWIN(scatter, i, v, options),
                     [&](const Tensor& g) { return tg::scatter_grad(t.x, i, v, g, options); });
    }
  });
}

TEST_F(RandomIndexing, Tuples) {
  repeat(1500, 0, [](Trial& t) {
    const int64_t depth = t.random.between(0, t.shape.ndim());
    Shape sizes = random_shape(t.random, 0, 2);
    Shape tuples = sizes;
    tuples.push_back(depth);
    const Tensor i = tg::zeros(tuples, t.random.chance(0.5) ? DType::Int32 : DType::Int64);
    for (int64_t k = 0; k < depth; ++k) i.at({tg::Ellipsis, k}) = t.index(sizes, t.shape[k]);
    const auto picks = Trial::picked([&] { return pick_tuples(t.shape, Array(i)); });
    t.expect_read(
        picks, [&] { return tg::gather_nd(t.x, i); },
        [&](const Tensor& g) { return tg::gather_nd_grad(t.x, i, g); });
    for (int64_t k = depth; k < t.shape.ndim(); ++k) sizes.push_back(t.shape[k]);
    const Tensor v = t.numbers(sizes);
    t.expect_write({picks, v, {Reduce::Add}}, EITHER_TWIN(scatter_nd_add, i, v),
                   [&](const Tensor& g) { return tg::scatter_nd_add_grad(t.x, i, v, g); });
    if (!picks || t.dtype != DType::Float64) return;
    EXPECT_TRUE(
        is_close(tg::scatter_nd_grad(i, v, t.x, t.shape), read(Array(t.x), *picks).to_tensor(), 0));
  });
}

TEST_F(RandomIndexing, AlongAnAxis) {
  repeat(4000, 1, [](Trial& t) {
    const int64_t axis = t.axis();
    const bool broadcast = t.random.chance(0.5);
    Shape sizes = broadcast ? random_shrunk(t.random, t.shape, true) : t.shape;
    for (int64_t& size : sizes) size -= !broadcast && size > 0 && t.random.chance(0.3) ? 1 : 0;
    sizes[axis] = t.random.between(0, 6);
    const Tensor i = t.index(sizes, t.shape[axis]);
    const auto picks =
        Trial::picked([&] { return pick_along_axis(t.shape, Array(i), axis, broadcast); });
    t.expect_read(
        picks, [&] { return tg::take_along_axis(t.x, i, axis, {broadcast}); },
        [&](const Tensor& g) { return tg::take_along_axis_grad(t.x, i, g, axis, {broadcast}); });

    const auto reduce = static_cast<Reduce>(t.random.between(0, tg::is_complex(t.dtype) ? 3 : 5));
    const tg::PutAlongAxisOptions options{reduce, t.random.chance(0.5), broadcast};
    SCOPED_TRACE(testing::Message() << "reduce " << static_cast<int>(reduce));
    Shape given = sizes;
    for (int64_t& size : given) size += broadcast ? 0 : t.random.between(0, 1);
    const Tensor v = t.numbers(broadcast && picks ? random_shrunk(t.random, picks->shape) : given);
    Trial::Write write{picks, v, {reduce, options.include_self}};
    if (!broadcast) write.sources = pick_corner(given, sizes);
    t.expect_write(write, EITHER_TWIN(put_along_axis, i, v, axis, options), [&](const Tensor& g) {
      return tg::put_along_axis_grad(t.x, i, v, g, axis, options);
    });
  });
}

TEST_F(RandomIndexing, Masks) {
  repeat(1500, 0, [](Trial& t) {
    const Tensor m = t.mask(random_shrunk(t.random, t.shape));
    const Picks picks = pick_masked(t.shape, Array(m));
    t.expect_read(
        picks, [&] { return tg::masked_select(t.x, m); },
        [&](const Tensor& g) { return tg::masked_select_grad(t.x, m, g); });

    const Tensor fill = t.numbers(random_shrunk(t.random, t.shape));
    Picks sources = picks;
    const Picks spread = pick_broadcast(fill.shape(), t.shape);
    for (int64_t& place : sources.places) place = spread.places[place];
    t.expect_write({picks, fill, {}, sources}, EITHER_TWIN(masked_fill, m, fill),
                   [&](const Tensor& g) { return tg::masked_fill_grad(t.x, m, fill, g); });

    const Tensor v = t.numbers({picks.shape[0] + t.random.between(0, 2)});
    t.expect_write({picks, v, {}, pick_corner(v.shape(), picks.shape)},
                   EITHER_TWIN(masked_scatter, m, v),
                   [&](const Tensor& g) { return tg::masked_scatter_grad(t.x, m, v, g); });
  });
}

TEST_F(RandomIndexing, TakeAndIndexPut) {
  repeat(1500, 2, [](Trial& t) {
    const auto mode = static_cast<tg::TakeMode>(t.random.between(0, 2));
    const int64_t reach = t.shape.numel() * (mode == tg::TakeMode::Raise ? 1 : 3);
    const Tensor flat = t.index(random_shape(t.random, 0, 3), reach);
    t.expect_read(
        Trial::picked([&] { return pick_flat(t.shape, Array(flat), mode); }),
        [&] { return tg::take(t.x, flat, {mode}); },
        [&](const Tensor& g) { return tg::take_grad(t.x, flat, g, {mode}); });

    const Shape common = {t.random.between(1, 3), t.random.between(1, 3)};
    const std::vector<Tensor> i = {t.index(random_shrunk(t.random, common), t.shape[0]),
                                   t.index(random_shrunk(t.random, common), t.shape[1])};
    const auto picks = Trial::picked([&] { return pick_subscript(t.shape, {i[0], i[1]}); });
    const Tensor v = t.numbers(picks ? random_shrunk(t.random, picks->shape) : Shape());
    const tg::IndexPutOptions options{t.random.chance(0.5)};
    t.expect_write({picks, v, {options.accumulate ? Reduce::Add : Reduce::Assign}},
                   EITHER_TWIN(index_put, i, v, options),
                   [&](const Tensor& g) { return tg::index_put_grad(t.x, i, v, g, options); });
  });
}

TEST_F(RandomIndexing, LookupsInAMatrix) {
  repeat(1500, 2, [](Trial& t) {
    if (t.shape.ndim() != 2 || t.shape.numel() == 0) return;
    const Tensor ids =
        random_tensor(t.random, random_shape(t.random, 0, 2), DType::Int64, 0, t.shape[0] - 1);
    t.expect_read(
        pick_slices(t.shape, Array(ids), 0), [&] { return tg::embedding(ids, t.x); },
        [&](const Tensor& g) { return tg::embedding_grad(ids, t.x, g); });
    t.x.zero_grad();
    const Tensor i = random_tensor(t.random, {t.shape[0], 5}, DType::Int32, 0, t.shape[1] - 1);
    t.expect_read(
        pick_along_axis(t.shape, Array(i), 1, false), [&] { return tg::index_sample(t.x, i); },
        [&](const Tensor& g) { return tg::index_sample_grad(t.x, i, g); });
  });
}

}  // namespace
}  // namespace test
