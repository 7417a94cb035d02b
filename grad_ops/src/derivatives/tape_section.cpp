#include "grad_ops/src/derivatives/tape_section.h"

#include <algorithm>

#include "autograd/src/backward/engine.h"
#include "autograd/src/recompute/recomputed_values.h"
#include "autograd/src/tape/observers.h"
#include "autograd/src/tape/tape_walk.h"
#include "autograd/src/views/view_node.h"
#include "autograd/src/views/write.h"

namespace tapegrad {

TapeSection::TapeSection(PoolVector<Edge> sources, PoolVector<Edge> outputs)
    : sources_(std::move(sources)), outputs_(std::move(outputs)) {
  PoolVector<uint64_t> starts;
  for (const Edge& source : sources_) {
    if (source) starts.push_back(source->number());
  }
  if (starts.empty()) return;
  std::ranges::sort(starts);

  for (Node* node : reachable_nodes(outputs_, starts[0])) {
    const Entry entry{.node = node,
                      .first_link = links_.size(),
                      .is_source = std::ranges::binary_search(starts, node->number())};
    bool depends = entry.is_source;
    for (const Edge& edge : node->edges()) {
      const bool is_parent =
          node->kind == Node::Kind::View && &edge == &node->edges()[ViewNode::kParent];
      const int64_t place = place_of(edge);
      depends = depends || place != kAbsent;
      links_.push_back(is_parent ? kAbsent : place);
    }
    if (!depends) {
      links_.resize(entry.first_link);
      continue;
    }
    entries_.push_back(entry);
    if (node->observers() != nullptr && node->observers()->has_hooks()) hooked_.push_back(node);
    has_custom_op_ = has_custom_op_ || node->kind == Node::Kind::Custom;
  }

  for (const Edge& output : outputs_) {
    if (const int64_t place = place_of(output); place != kAbsent) ++entries_[place].users;
  }
  for (size_t place = entries_.size(); place-- > 0;) {
    const Entry& entry = entries_[place];
    if (entry.users == 0) continue;
    const std::span<const int64_t> links = links_of(entry);
    for (const int64_t link : links) {
      if (link != kAbsent) ++entries_[link].users;
    }
    if (entry.node->kind == Node::Kind::Write && !entry.is_source &&
        links[WriteNode::kBefore] != kAbsent) {
      entries_[links[WriteNode::kBefore]].awaits_write = true;
    }
  }
}

int64_t TapeSection::place_of(const Edge& edge) const {
  if (!edge) return kAbsent;
  if (!entries_.empty() && entries_.back().node == edge.get()) return std::ssize(entries_) - 1;
  const auto found = std::ranges::lower_bound(
      entries_, edge->number(), {}, [](const Entry& entry) { return entry.node->number(); });
  return found != entries_.end() && found->node == edge.get() ? found - entries_.begin() : kAbsent;
}

std::vector<Tensor> TapeSection::sweep(const std::vector<Tensor>& seeds, Visit visit) const {
  PoolVector<TangentBuffer> buffers(entries_.size());
  for (size_t i = 0; i < seeds.size(); ++i) {
    const int64_t place = place_of(sources_[i]);
    if (place != kAbsent && seeds[i].defined() && seeds[i].numel() > 0) {
      buffers[place].tangents = seeds[i];
    }
  }
  RecomputedValues recomputed;
  PoolVector<TangentBuffer*> inputs;
  for (size_t place = 0; place < entries_.size(); ++place) {
    const Entry& entry = entries_[place];
    if (entry.users == 0) continue;
    TangentBuffer& own = buffers[place];
    own.users = entry.users;
    own.awaits_write = entry.awaits_write;

    inputs.clear();
    bool is_reached = false;
    for (const int64_t link : links_of(entry)) {
      TangentBuffer* input = link != kAbsent ? &buffers[link] : nullptr;
      const bool is_zero = input == nullptr || (!input->tangents.defined() && input->parts.empty());
      inputs.push_back(is_zero ? nullptr : input);
      is_reached = is_reached || !is_zero;
    }
    recomputed.drop_before(entry.node->number());
    check_for_interrupt();
    if (is_reached && entry.node->shape().numel() > 0) visit(*entry.node, inputs, own);
    for (const int64_t link : links_of(entry)) {
      if (link != kAbsent && --buffers[link].users == 0) buffers[link] = {};
    }
  }

  std::vector<Tensor> results;
  results.reserve(outputs_.size());
  for (const Edge& output : outputs_) {
    const int64_t place = place_of(output);
    results.push_back(place != kAbsent ? buffers[place].tangents : Tensor());
  }
  return results;
}

TapeSection::Size TapeSection::size() const {
  const auto bytes_of_result = [](const Node& node) {
    return node.shape().numel() * element_size(node.dtype());
  };
  Size size;
  int64_t live = 0;
  PoolVector<int64_t> served(entries_.size());
  for (const Entry& entry : entries_) {
    if (entry.users == 0) continue;
    const Node& node = *entry.node;
    ++size.nodes;
    size.elements += node.kind == Node::Kind::Write
                         ? static_cast<const WriteNode&>(node).region.shape().numel()
                         : node.shape().numel();
    size.peak_bytes = std::max(size.peak_bytes, live += bytes_of_result(node));
    for (const int64_t link : links_of(entry)) {
      if (link == kAbsent || ++served[link] < entries_[link].users) continue;
      live -= bytes_of_result(*entries_[link].node);
    }
  }
  return size;
}

}  // namespace tapegrad
