#pragma once

#include <optional>

#include "ops/src/graphs/kernels/lines.h"
#include "ops/src/maths/kernels/element_loop.h"
#include "tensor/src/loops/half_casts.h"

namespace tapegrad::kernels {

/// Computes any formula for a block of edges: it gathers each operand into a buffer, and runs the
/// element-wise ops' own loops over that.
class Messages {
 public:
  /// `message` is the shape that the rows broadcast to, and `dtype` the narrowest to compute in.
  Messages(const Terms& terms, const Shape& message, DType dtype, int64_t edges);

  /// Int64, Float32, Float64 or complex.
  DType dtype() const { return dtype_; }
  /// The most edges in a block.
  int64_t capacity() const { return capacity_; }
  /// The rough cost of an edge.
  double nanoseconds() const;

  /// Each thread needs its own.
  Scratch<std::byte> buffers() const { return Scratch<std::byte>(kBuffers * buffer_bytes_); }

  /// Returns the contiguous messages of `count` places of `walk`. They are in `to` if that is
  /// given.
  const std::byte* compute(const Walk& walk, int64_t first, int64_t count, std::byte* buffers,
                           std::byte* to = nullptr) const;

  struct Operand {
    const std::byte* data;
    int64_t row_bytes;
    /// The last place of any walk.
    int64_t last_place;
    Per per;
    Lines lines;
    void (*gather)(const Operand& from, const int32_t* rows, int64_t first, int64_t count,
                   std::byte* to);
    /// Whether rows that follow each other need no gathering.
    bool is_packed;
    /// Null unless needed.
    CastLoop cast;
    ContiguousLoop conjugate;
  };

 private:
  /// The two values, an operand, and that before its cast.
  static constexpr int64_t kBuffers = 4;

  struct Instruction {
    Term::Op op;
    ContiguousLoop loop;
    std::optional<Operand> operand;
  };

  const std::byte* load(const Operand& operand, const Walk& walk, int64_t first, int64_t count,
                        std::byte* to, std::byte* spare) const;

  PoolVector<Instruction> instructions_;
  DType dtype_;
  int64_t elements_;
  int64_t capacity_;
  int64_t buffer_bytes_;
  /// To and from a narrower integer, in which messages wrap around. Null if none is needed.
  CastLoop narrow_ = nullptr;
  CastLoop widen_ = nullptr;
};

}  // namespace tapegrad::kernels
