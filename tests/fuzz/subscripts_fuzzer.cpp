// Runs a sequence of subscript reads and writes on tensors and on a plain model, and compares
// shapes, values, refusals and one directional derivative.

#include <fuzzer/FuzzedDataProvider.h>
#include <tapegrad/creation.h>
#include <tapegrad/runtime.h>

#include <algorithm>
#include <numeric>

#include "tests/fuzz/require.h"
#include "tests/fuzz/subscript_model.h"

namespace fuzz {
namespace {

namespace tg = tapegrad;
using tg::DType;
using Outcome = Selection::Outcome;

// These keep every value a small whole number, so that comparisons are exact.
constexpr int kMostSteps = 12;
constexpr size_t kMostElements = 1000;

/// An element, and its derivative as the leaf moves in a fixed direction.
struct Cell {
  double value = 0;
  double slope = 0;
};

/// A tensor, and the cell that each of its elements is. Views share cells.
struct Twin {
  tg::Tensor tensor;
  Grid cells;
};

template <class ErrorType, class Action>
void require_refusal(Action action) {
  try {
    action();
  } catch (const ErrorType&) {
    return;
  }
  require(false, "a refusal");
}

class Program {
 public:
  Program(const uint8_t* data, size_t size) : input_(data, size) {}

  void run() {
    dtype_ = input_.PickValueInArray({DType::Float64, DType::Int32, DType::Complex128});
    const Twin leaf = fresh(shape(4, 5));
    const bool tracked = dtype_ == DType::Float64;
    if (tracked) leaf.tensor.requires_grad_();
    for (size_t at = 0; at < cells_.size(); ++at) cells_[at].slope = direction(at);
    twins_.push_back({leaf.tensor.clone(), copy_of(leaf.cells)});

    for (int step = 0; step < kMostSteps && input_.remaining_bytes() > 0; ++step) {
      const Twin target = any_twin();
      const std::vector<tg::Index> items = subscript(target.cells.shape);
      const Selection selection = select(target.cells, items);
      if (selection.outcome == Outcome::Unspecified) continue;
      if (selection.picked.items.size() > kMostElements || selection.picked.shape.size() > 8) break;
      if (input_.ConsumeBool()) {
        read(target, items, selection);
      } else {
        write(target, items, selection);
      }
      for (const Twin& twin : twins_) compare_values(twin);
    }
    if (tracked) compare_derivative(leaf.tensor, any_twin());
  }

 private:
  static double direction(size_t at) { return static_cast<double>(1 + at * at % 97); }

  int64_t between(int64_t low, int64_t high) { return input_.ConsumeIntegralInRange(low, high); }
  bool rarely() { return between(0, 15) == 15; }
  Twin any_twin() { return twins_[between(0, static_cast<int64_t>(twins_.size()) - 1)]; }

  Sizes shape(int64_t most_axes, int64_t largest) {
    Sizes sizes(between(0, most_axes));
    for (int64_t& size : sizes) size = rarely() ? 0 : between(1, largest);
    return sizes;
  }

  int64_t position(int64_t size) {
    if (!rarely()) return between(-size, std::max<int64_t>(size - 1, 0));
    return input_.PickValueInArray<int64_t>({size, -size - 1, INT64_MIN, INT64_MAX, 1LL << 32});
  }

  std::optional<int64_t> bound(int64_t size) {
    return input_.ConsumeBool() ? std::optional(position(size + 1)) : std::nullopt;
  }

  tg::Tensor index_array(int64_t size) {
    const Sizes sizes = shape(2, 3);
    std::vector<int64_t> indices(count_of(sizes));
    for (int64_t& index : indices) index = position(size);
    const tg::Tensor array =
        tg::from_vector(indices, sizes)
            .to(input_.PickValueInArray({DType::Int64, DType::Int32, DType::Int8}));
    return rarely() ? array[{tg::NewAxis, tg::Ellipsis}][{tg::Ellipsis, tg::Slice({}, {}, -1)}]
                    : array;
  }

  tg::Tensor mask(const Sizes& sizes) {
    std::vector<bool> flags(count_of(sizes));
    for (auto&& flag : flags) flag = input_.ConsumeBool();
    return tg::from_vector(flags, sizes);
  }

  /// Mostly one that fits `sizes`.
  std::vector<tg::Index> subscript(const Sizes& sizes) {
    const auto rank = static_cast<int64_t>(sizes.size());
    int64_t axis = 0;
    const auto next_size = [&] { return axis < rank ? sizes[axis++] : 1; };
    std::vector<tg::Index> items;
    for (int64_t count = between(0, rank + 1); count > 0; --count) {
      const int64_t kind = between(0, 9);
      if (kind <= 2) {
        const int64_t size = next_size();
        const int64_t step = input_.ConsumeBool() ? position(3) : 1;
        items.emplace_back(tg::Slice{bound(size), bound(size), step});
      } else if (kind == 3) {
        items.emplace_back(position(next_size()));
      } else if (kind <= 5) {
        items.emplace_back(index_array(next_size()));
      } else if (kind == 6) {
        Sizes covered(between(0, 2));
        for (int64_t& size : covered) size = next_size();
        items.emplace_back(mask(covered));
      } else if (kind == 7) {
        items.emplace_back(tg::NewAxis);
      } else if (kind == 8) {
        items.emplace_back(tg::Ellipsis);
        axis = std::max(axis, rank - (count - 1));
      } else {
        items.emplace_back(!rarely());
      }
    }
    return items;
  }

  Twin fresh(const Sizes& sizes) {
    std::vector<double> values(count_of(sizes));
    Grid grid{sizes, {}};
    for (double& value : values) {
      value = static_cast<double>(cells_.size() % 1009);
      grid.items.push_back(static_cast<int64_t>(cells_.size()));
      cells_.push_back({value, 0});
    }
    return {tg::from_vector(values, sizes).to(dtype_), grid};
  }

  Grid copy_of(Grid grid) {
    for (int64_t& cell : grid.items) {
      cells_.push_back(Cell(cells_[cell]));
      cell = static_cast<int64_t>(cells_.size()) - 1;
    }
    return grid;
  }

  /// An earlier result, which may overlap the destination, or a new tensor that broadcasts.
  Twin value_for(const Sizes& target) {
    if (input_.ConsumeBool()) return any_twin();
    Sizes sizes(target.begin() + between(0, static_cast<int64_t>(target.size())), target.end());
    for (int64_t& size : sizes) size = between(0, 3) == 3 ? 1 : size;
    return count_of(sizes) > static_cast<int64_t>(kMostElements) ? fresh({}) : fresh(sizes);
  }

  void read(const Twin& from, const std::vector<tg::Index>& items, const Selection& selection) {
    if (selection.outcome == Outcome::Refused) {
      return require_refusal<tg::IndexError>([&] { from.tensor[items]; });
    }
    const bool is_view = selection.outcome == Outcome::View;
    twins_.push_back({from.tensor[items], is_view ? selection.picked : copy_of(selection.picked)});
  }

  void write(const Twin& to, const std::vector<tg::Index>& items, const Selection& selection) {
    const Grid& places = selection.picked;
    const Twin value = value_for(places.shape);
    const bool adds = input_.ConsumeBool() && value.cells.shape.size() <= places.shape.size();
    const auto act = [&] {
      if (adds) return to.tensor.at(items) += value.tensor;
      to.tensor.at(items) = value.tensor;
    };
    if (selection.outcome == Outcome::Refused) {
      return require_refusal<tg::IndexError>([&] { to.tensor.at(items) = 1; });
    }
    Grid given = copy_of(value.cells);
    while (given.shape.size() > places.shape.size() && given.shape[0] == 1) {
      given.shape.erase(given.shape.begin());
    }
    const std::optional<Grid> wide = broadcast(given, places.shape);
    if (!wide) return require_refusal<tg::ShapeError>(act);

    act();
    const Grid old = copy_of(places);
    for (size_t at = 0; at < places.items.size(); ++at) {
      const Cell base = adds ? cells_[old.items[at]] : Cell();
      const Cell change = cells_[wide->items[at]];
      cells_[places.items[at]] = {base.value + change.value, base.slope + change.slope};
    }
  }

  void compare_values(const Twin& twin) const {
    require(Sizes(twin.tensor.shape()) == twin.cells.shape, "the model's shape");
    const std::vector<double> values = twin.tensor.to_vector<double>();
    for (size_t at = 0; at < values.size(); ++at) {
      require(values[at] == cells_[twin.cells.items[at]].value, "the model's values");
    }
  }

  void compare_derivative(const tg::Tensor& leaf, const Twin& result) const {
    std::vector<double> weights(result.cells.items.size());
    std::iota(weights.begin(), weights.end(), 1);
    double difference = 0;
    for (size_t at = 0; at < weights.size(); ++at) {
      difference += weights[at] * cells_[result.cells.items[at]].slope;
    }
    result.tensor.backward(tg::from_vector(weights, result.cells.shape));
    if (leaf.has_grad()) {
      const std::vector<double> gradient = leaf.grad().to_vector<double>();
      for (size_t at = 0; at < gradient.size(); ++at) difference -= gradient[at] * direction(at);
    }
    require(difference == 0, "the model's derivative");
  }

  FuzzedDataProvider input_;
  DType dtype_ = DType::Float64;
  std::vector<Cell> cells_;
  std::vector<Twin> twins_;
};

}  // namespace
}  // namespace fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const tapegrad::MemoryStats before = tapegrad::memory_stats();
  fuzz::Program(data, size).run();
  const tapegrad::MemoryStats after = tapegrad::memory_stats();
  fuzz::require(after.live_bytes == before.live_bytes && after.live_nodes == before.live_nodes,
                "no byte or node left alive");
  return 0;
}
