// Internal interface, open to ops/, grad_ops/.
#pragma once

#include <array>
#include <cassert>
#include <cstdint>
#include <span>

#include "autograd/src/tape/coupling.h"
#include "autograd/src/tape/packed_layout.h"
#include "autograd/src/tape/saved_tensor.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/loops/function_ref.h"
#include "tensor/src/memory/ref.h"

namespace tapegrad {

class BackwardStep;
class ForwardStep;
class PatternStep;
class SampleStep;
struct Observers;

using SavedVisitor = FunctionRef<void(SavedTensor&)>;

// Note [Nodes]
// A node is one recorded op with one result. Its sequence number is larger than that of every node
// it has an edge to, so the engine needs no dependency counts: it runs the highest number first.
// Nodes hold no state of a backward pass, which lets passes nest and run side by side.
//
// One type declares all of an op's derivative rules, and names what they use: the op in ops/ fills
// in `saved`, and the rules in grad_ops/ unpack it.
class Node : public Pooled {
 public:
  /// The nodes that a pass must tell from an ordinary op's. A Custom one runs users' code.
  enum class Kind : uint8_t { Op, View, Read, Write, Custom };

  Node() { count_nodes(1); }
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node();

  /// The VJP: sends the gradient of each input that `step` needs. Written with recorded ops, so
  /// that it can be differentiated in turn.
  virtual void backward(BackwardStep& step) = 0;
  /// The JVP, for a batch of tangents. Also in recorded ops. For an input's tangents it may use
  /// what is saved for that input's gradient.
  virtual void jvp(ForwardStep& step) = 0;
  /// For an input of the shape `operand`. By default all its elements reach all of the result.
  virtual Coupling coupling(int64_t input, const Shape& operand) const;
  /// Which sources each element of the result can depend on. By default, as the couplings say.
  virtual void find_dependencies(PatternStep& step);
  /// The gradient of an input that all samples share, for each sample. By default it runs
  /// `backward` once for each.
  virtual Tensor per_sample_grad(const SampleStep& step);

  virtual std::span<Edge> edges() = 0;
  virtual void for_each_saved(SavedVisitor /*visit*/) {}

  /// Sets the name and the result's shape and dtype, and takes the next sequence number. Call it
  /// once the edges are set.
  void set_metadata(const char* op, const Shape& shape, DType dtype);

  const char* name() const { return name_; }
  uint64_t number() const { return number_; }
  Shape shape() const { return result_.shape(); }
  DType dtype() const { return result_.dtype(); }
  /// For a leaf that is converted in place. Gradients that are sent to it are cast.
  void set_dtype(DType dtype) { result_.set_dtype(dtype); }

  /// Whether the input gets a gradient. Save only what those gradients use.
  bool tracks(int64_t input) {
    assert(input >= 0 && input < std::ssize(edges()));
    return static_cast<bool>(edges()[static_cast<size_t>(input)]);
  }
  Tensor unpack(const SavedTensor& tensor) {
    return tensor.unpack(name_, tensor.is_result() ? this : tensor.edge());
  }
  /// Undefined if the op left this one out.
  Tensor unpack_if_saved(const SavedTensor& tensor) {
    return tensor.was_saved() ? unpack(tensor) : Tensor();
  }

  /// Null unless this node's gradient has a hook, or is to be stored.
  const Observers* observers() const { return observers_; }
  Observers& ensure_observers();
  /// False if no view's node, on any thread, has observers.
  static bool any_view_has_observers();

  detail::RefCount refs;
  bool may_save = false;
  /// Its rule asks which elements were read, so its gradient's pieces are not merged before that.
  bool keeps_pieces = false;
  Kind kind = Kind::Op;

 private:
  friend void destroy(Node* node) noexcept;

  union {
    uint64_t number_ = 0;
    Node* next_to_destroy_;
  };
  const char* name_ = "";
  Observers* observers_ = nullptr;
  PackedLayout result_;
};

/// The base of a node with a fixed number of inputs. `Saved` is a struct of SavedTensors, one for
/// each tensor that the op may save.
template <size_t Inputs, class Saved = void>
class NodeOf;

template <size_t Inputs>
class NodeOf<Inputs> : public Node {
 public:
  std::span<Edge> edges() final { return edges_; }

 private:
  [[no_unique_address]] std::array<Edge, Inputs> edges_;
};

template <size_t Inputs, class Saved>
class NodeOf : public NodeOf<Inputs> {
 public:
  NodeOf() { this->may_save = true; }

  void for_each_saved(SavedVisitor visit) final {
    constexpr size_t kCount = sizeof(Saved) / sizeof(SavedTensor);
    static_assert(kCount <= 4, "add a case below for this many saved tensors");
    if constexpr (kCount == 1) {
      auto& [a] = saved;
      visit(a);
    } else if constexpr (kCount == 2) {
      auto& [a, b] = saved;
      visit(a), visit(b);
    } else if constexpr (kCount == 3) {
      auto& [a, b, c] = saved;
      visit(a), visit(b), visit(c);
    } else {
      auto& [a, b, c, d] = saved;
      visit(a), visit(b), visit(c), visit(d);
    }
  }

  Saved saved;
};

// What many ops save.
struct SavedInput {
  SavedTensor x;
};
struct SavedResult {
  SavedTensor result;
};
struct SavedInputAndResult {
  SavedTensor x, result;
};
struct SavedFactors {
  SavedTensor first, second;
};

/// The base of a node that is linear in each of its first two inputs, such as a product.
template <size_t Inputs>
struct BilinearNode : NodeOf<Inputs, SavedFactors> {
  /// Each factor's gradient uses only the other factor.
  void save_factors(const Tensor& first, const Tensor& second) {
    if (this->tracks(1)) this->saved.first.save(first);
    if (this->tracks(0)) this->saved.second.save(second);
  }
};

/// The base of a node whose inputs are a list.
class ListNode : public Node {
 public:
  std::span<Edge> edges() final { return edges_; }
  void connect(const std::vector<Tensor>& inputs);

 private:
  PoolVector<Edge> edges_;
};

}  // namespace tapegrad
