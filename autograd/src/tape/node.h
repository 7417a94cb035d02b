#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "autograd/src/tape/packed_layout.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/memory/ref.h"

namespace tapegrad {

class BackwardStep;
struct Observers;

void destroy(Node* node) noexcept;

/// Where a gradient goes. Null for an input that is not tracked.
using Edge = Ref<Node>;

/// A tensor kept for backward: its storage, layout, version and edge, but never its handle. In
/// `h[t + 1] = f(h[t])` a handle would close a cycle through h.
class Saved {
 public:
  Saved() = default;
  Saved(const Saved&) = delete;
  Saved& operator=(const Saved&) = delete;
  ~Saved() { release(); }

  void hold(const Tensor& x, Edge edge);
  void release() noexcept;
  bool is_held() const { return static_cast<bool>(storage_); }
  Node* edge() const { return edge_.get(); }

  /// The values as they were saved, tracked through `edge` if ops are being recorded. Throws
  /// AutogradError if they were released or overwritten.
  Tensor unpack(const char* saved_by, Node* edge) const;

 private:
  Ref<Storage> storage_;
  int64_t version_ = 0;
  Edge edge_;
  PackedLayout layout_;
};

// Note [Nodes]
// A node is one recorded op with one result. Its number is larger than that of every node it has
// an edge to, so the engine needs no dependency counts: it runs the highest number first. Nodes
// hold no state of a backward pass, which lets passes nest and run side by side.
class Node : public Pooled {
 public:
  Node() { count_nodes(1); }
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node();

  /// Sends the gradient of each input that `step` needs. Written with recorded ops, so that it
  /// can be differentiated in turn.
  virtual void backward(BackwardStep& step) = 0;
  virtual std::span<Edge> edges() = 0;
  virtual std::span<Saved> saved() { return {}; }

  /// Takes a name, a number and the result's shape. Call it once the edges are set.
  void seal(const char* op, const Shape& shape, DType dtype);

  const char* name() const { return name_; }
  uint64_t number() const { return number_; }
  Shape shape() const { return result_.shape(); }
  DType dtype() const { return result_.dtype(); }

  /// Whether the input gets a gradient. Save only what those gradients use.
  bool tracks(int64_t input) { return static_cast<bool>(edges()[static_cast<size_t>(input)]); }
  void save(int slot, const Tensor& x);
  /// Saves the op's own result, whose edge is this node.
  void save_result(int slot, const Tensor& result);
  Tensor unpack(int slot);

  /// Null unless something listens for this node's gradient.
  const Observers* observers() const { return observers_; }
  Observers& open_observers();

  detail::RefCount refs;
  bool is_view = false;
  /// A view of this node's result has observers: see Note [Regions].
  bool has_observed_view = false;

 private:
  friend void destroy(Node* node) noexcept;

  /// One more than the slot that holds the result, or 0.
  uint8_t result_slot_ = 0;
  union {
    uint64_t number_ = 0;
    Node* next_to_destroy_;
  };
  const char* name_ = "";
  Observers* observers_ = nullptr;
  PackedLayout result_;
};

/// The base of a node with a fixed number of inputs and of tensors that it may save.
template <size_t Inputs, size_t Saves = 0>
class NodeOf : public Node {
 public:
  std::span<Edge> edges() final { return edges_; }
  std::span<Saved> saved() final { return saved_; }

 private:
  [[no_unique_address]] std::array<Edge, Inputs> edges_;
  [[no_unique_address]] std::array<Saved, Saves> saved_;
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
