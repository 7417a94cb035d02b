#include "tests/properties/shadow.h"

#include <algorithm>
#include <numeric>

namespace test {

Picks Variable::compose(const Picks& picks) const {
  Picks composed = picks;
  for (int64_t& place : composed.places) place = elements.places.at(place);
  return composed;
}

Variable Shadow::add_buffer(const Tensor& tensor, Terms terms) {
  Variable x{tensor, buffers_.size(), {tensor.shape(), std::vector<int64_t>(terms.size())}};
  std::iota(x.elements.places.begin(), x.elements.places.end(), 0);
  std::vector<std::vector<Write>> writes(terms.size());
  buffers_.push_back({std::move(terms), std::move(writes)});
  return x;
}

Variable Shadow::add_leaf(const Tensor& tensor, Terms terms) {
  Variable x = add_buffer(tensor, std::move(terms));
  x.writable = false;
  buffers_.back().node = static_cast<int64_t>(nodes_.size());
  nodes_.push_back({time_, {}, {}});
  return x;
}

Variable Shadow::add_result(const Tensor& tensor, Terms terms,
                            const std::vector<Variable>& inputs) {
  Variable x = add_buffer(tensor, std::move(terms));
  buffers_.back().node = record(inputs);
  return x;
}

void Shadow::write(const Variable& x, const std::vector<int64_t>& places, const Terms& terms,
                   const std::vector<Variable>& sources, bool preserved) {
  Buffer& buffer = buffers_[x.buffer];
  ++time_;
  for (size_t i = 0; i < places.size(); ++i) {
    buffer.terms[places[i]] = terms[i];
    buffer.writes[places[i]].push_back({time_, preserved});
  }
  std::vector<Variable> inputs = sources;
  inputs.push_back(x);
  buffer.node = record(inputs);
}

void Shadow::save(const Variable& x, const Variable& saved, bool certain) {
  if (!is_tracked(x)) return;
  nodes_[buffers_[x.buffer].node].saves.push_back({saved.buffer, saved.elements.places, certain});
}

Terms Shadow::terms_of(const Variable& x) const {
  Terms terms;
  for (const int64_t place : x.elements.places) terms.push_back(term_at(x, place));
  return terms;
}

int64_t Shadow::record(const std::vector<Variable>& inputs) {
  Node node{time_, {}, {}};
  for (const Variable& input : inputs) {
    if (is_tracked(input)) node.inputs.push_back(buffers_[input.buffer].node);
  }
  if (node.inputs.empty()) return -1;
  nodes_.push_back(std::move(node));
  return static_cast<int64_t>(nodes_.size()) - 1;
}

Shadow::Outcome Shadow::check(const Save& save, int64_t time) const {
  Outcome outcome = Outcome::Succeeds;
  for (const int64_t place : save.places) {
    bool copied_aside = false;
    for (const Write& write : buffers_[save.buffer].writes[place]) {
      if (write.time <= time) continue;
      copied_aside = copied_aside || write.preserved;
      if (write.preserved) continue;
      if (save.certain && !copied_aside) return Outcome::Throws;
      outcome = Outcome::MayThrow;
    }
  }
  return outcome;
}

Shadow::Outcome Shadow::backward_from(const Variable& loss) const {
  Outcome outcome = Outcome::Succeeds;
  std::vector<bool> runs(nodes_.size());
  runs[buffers_[loss.buffer].node] = true;
  for (size_t i = nodes_.size(); i-- > 0;) {
    if (!runs[i]) continue;
    for (const int64_t input : nodes_[i].inputs) runs[input] = true;
    for (const Save& save : nodes_[i].saves)
      outcome = std::max(outcome, check(save, nodes_[i].time));
  }
  return outcome;
}

}  // namespace test
