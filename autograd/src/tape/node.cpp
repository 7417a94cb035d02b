#include "autograd/src/tape/node.h"

#include <algorithm>
#include <atomic>
#include <cassert>

#include "autograd/src/tape/history.h"
#include "autograd/src/tape/observers.h"
#include "autograd/src/tape/tape_walk.h"

namespace tapegrad {
namespace {

constinit std::atomic<int64_t> views_with_observers{0};
constinit std::atomic<uint64_t> next_number{0};

}  // namespace

uint64_t next_node_number() { return next_number.load(std::memory_order_relaxed); }

Node::~Node() {
  if (observers_ != nullptr && kind == Kind::View) --views_with_observers;
  delete observers_;
  count_nodes(-1);
}

Coupling Node::coupling(int64_t /*input*/, const Shape& operand) const {
  return Coupling().mix(operand.numel(), shape().numel());
}

void Node::set_metadata(const char* op, const Shape& shape, DType dtype) {
  name_ = op;
  number_ = next_number.fetch_add(1, std::memory_order_relaxed);
  result_.set(shape, dtype);
  assert(std::all_of(edges().begin(), edges().end(),
                     [&](const Edge& edge) { return !edge || edge->number() < number_; }));
}

Observers& Node::ensure_observers() {
  if (observers_ == nullptr) {
    observers_ = new Observers;
    if (kind == Kind::View) ++views_with_observers;
  }
  return *observers_;
}

bool Node::any_view_has_observers() {
  return views_with_observers.load(std::memory_order_relaxed) != 0;
}

void destroy(Node* node) noexcept {
  // A destructor drops edges, which would recurse as deep as the tape is long. Nodes released
  // meanwhile are queued instead.
  static constinit thread_local Node* waiting = nullptr;
  static constinit thread_local bool destroying = false;
  node->next_to_destroy_ = std::exchange(waiting, node);
  if (destroying) return;
  destroying = true;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_to_destroy_);
  destroying = false;
}

void ListNode::connect(const std::vector<Tensor>& inputs) {
  edges_.reserve(inputs.size());
  for (const Tensor& input : inputs) edges_.push_back(edge_of(input));
}

}  // namespace tapegrad
