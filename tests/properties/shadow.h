#pragma once

#include <vector>

#include "tests/properties/formula.h"
#include "tests/support/plain_indexing.h"

namespace test {

using Terms = std::vector<Formula::Term>;

/// A tensor of a random program, and which elements of which buffer it shows.
struct Variable {
  Tensor tensor;
  size_t buffer = 0;
  Picks elements;
  bool writable = true;

  const Shape& shape() const { return elements.shape; }
  /// The same for the elements picked from this one.
  Picks compose(const Picks& picks) const;
};

/// Follows a program by the documented rules alone: what each element holds, which ops the loss
/// depends on, what they saved, and which of that was overwritten.
class Shadow {
 public:
  struct Save {
    size_t buffer;
    std::vector<int64_t> places;
    /// False where an op is free to keep a copy instead.
    bool certain = true;
  };

  /// An untracked buffer.
  Variable add_buffer(const Tensor& tensor, Terms terms);
  Variable add_leaf(const Tensor& tensor, Terms terms);
  /// The result of an op on `inputs`.
  Variable add_result(const Tensor& tensor, Terms terms, const std::vector<Variable>& inputs);
  /// Notes a write of `terms`, in order, to these places of x's buffer.
  void write(const Variable& x, const std::vector<int64_t>& places, const Terms& terms,
             const std::vector<Variable>& sources, bool preserved);
  /// Notes that the op that last made or wrote x saved `saved`.
  void save(const Variable& x, const Variable& saved, bool certain = true);

  Terms terms_of(const Variable& x) const;
  Formula::Term term_at(const Variable& x, int64_t place) const {
    return buffers_[x.buffer].terms[place];
  }
  bool is_tracked(const Variable& x) const { return buffers_[x.buffer].node >= 0; }

  enum class Outcome { Succeeds, MayThrow, Throws };
  Outcome backward_from(const Variable& loss) const;

 private:
  struct Write {
    int64_t time;
    bool preserved;
  };
  struct Buffer {
    Terms terms;
    /// For each element, in order.
    std::vector<std::vector<Write>> writes;
    int64_t node = -1;
  };
  struct Node {
    int64_t time;
    std::vector<int64_t> inputs;
    std::vector<Save> saves;
  };

  /// -1 if no input is tracked.
  int64_t record(const std::vector<Variable>& inputs);
  Outcome check(const Save& save, int64_t time) const;

  std::vector<Buffer> buffers_;
  std::vector<Node> nodes_;
  int64_t time_ = 0;
};

}  // namespace test
