#include "ops/src/maths/kernels/steps.h"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstring>

#include "ops/src/fuse/kernels/chain.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

constexpr int64_t kBlockBytes = 32 << 10;
// A block of costly elements is shorter, so that threads can share a few thousand of them.
constexpr double kBlockNanoseconds = kSerialNanoseconds / 4;
constexpr double kBufferingNanoseconds = 0.15;

/// One thread's buffers, and its walk over some blocks.
class BlockRunner {
 public:
  BlockRunner(const StepList& list, const Blocks& blocks,
              std::span<const detail::TensorHeader* const> arrays,
              std::span<const std::byte* const> singles)
      : list_(list),
        blocks_(blocks),
        headers_(arrays.data()),
        arrays_(arrays.size()),
        prefetches_(list.prefetches && blocks.count() * blocks.largest() >= kUncachedElements) {
    assert(arrays.size() + singles.size() + list.temporaries.size() <= kMaxSlots);
    const int64_t pitch = std::min((blocks.largest() + 63) & -64, list.capacity);
    std::byte* next = buffers_;
    const auto take = [&](int64_t bytes) { return std::exchange(next, next + pitch * bytes); };
    std::byte** slot = slots_;
    for (size_t array = 0; array < arrays_; ++array) {
      *slot++ = blocks.is_direct(array) ? nullptr : take(element_size(arrays[array]->dtype));
      held_[array].address = nullptr;
    }
    for (const std::byte* single : singles) *slot++ = const_cast<std::byte*>(single);
    auto* next_single = singles_;
    for (const uint8_t bytes : list.temporaries)
      *slot++ = bytes == 0 ? *next_single++ : take(bytes);
    assert(next <= buffers_ + kBlockBytes);
  }

  /// `sums` has a row of `totals` for every block.
  bool run(int64_t first, int64_t last, double* sums, int64_t totals) {
    if (!run_all(list_.setup, 1, nullptr)) return false;
    Blocks::Box box;
    blocks_.seek(box, first);
    for (int64_t block = first; block < last; ++block, blocks_.advance(box)) {
      for (size_t array = 0; array < arrays_; ++array) fetch(array, box);
      for (int64_t more = std::min(blocks_.rows_after(box), last - 1 - block);; --more) {
        double* const row = sums + block * totals;
        if (!(prefetches_ ? run_prefetching(box.size, row) : run_all(list_.body, box.size, row)))
          return false;
        if (more == 0) break;
        for (size_t array = 0; array < arrays_; ++array) slots_[array] += blocks_.row_step(array);
        ++block, ++box.start[1];
      }
      for (size_t array = 0; array < list_.outputs; ++array) {
        if (!blocks_.is_direct(array))
          blocks_.copy(Blocks::Way::Scatter, array, box, slots_[array]);
      }
    }
    return true;
  }

 private:
  /// The block that is in an input's buffer.
  struct Held {
    const std::byte* address;
    int64_t size;
    int64_t columns;
  };

  /// Skips the copy if the buffer holds the block already, as it often does for a broadcast input.
  void fetch(size_t array, const Blocks::Box& box) {
    std::byte* address = blocks_.address(array, box);
    if (blocks_.is_direct(array)) {
      slots_[array] = address;
    } else if (array >= list_.outputs) {
      Held& held = held_[array];
      const bool is_prefix =
          held.address == address && box.size <= held.size &&
          (box.extent[0] == held.columns || (box.extent[0] == box.size && box.size < held.columns));
      if (is_prefix) return;
      blocks_.copy(Blocks::Way::Gather, array, box, slots_[array]);
      held = {address, box.size, box.extent[0]};
    }
  }

  /// The memory would be idle through all steps but the first, so each fetches a share of what
  /// follows the block.
  bool run_prefetching(int64_t count, double* sums) {
    const auto steps = static_cast<uintptr_t>(list_.body.size());
    for (uintptr_t step = 0; step < steps; ++step) {
      if (!run_all(list_.body.subspan(step, 1), count, sums)) return false;
      for (size_t array = 0; array < arrays_; ++array) {
        if (!blocks_.is_direct(array)) continue;
        const auto bytes = static_cast<uintptr_t>(count * element_size(headers_[array]->dtype));
        const uintptr_t next = reinterpret_cast<uintptr_t>(slots_[array]) + bytes;
        for (uintptr_t at = step * kCacheLine; at < bytes; at += steps * kCacheLine) {
          // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the array's end
          __builtin_prefetch(reinterpret_cast<const void*>(next + at), 0, 2);
        }
      }
    }
    return true;
  }

  bool run_all(std::span<const Step> steps, int64_t count, double* sums) {
    for (const Step& step : steps) {
      std::byte* first = slots_[step.in[0]];
      if (step.kind == Step::Kind::Loop) {
        const void* inputs[kMaxInputs] = {first};
        for (size_t i = 1; i < kMaxInputs; ++i) inputs[i] = slots_[step.in[i]];
        step.loop(slots_[step.out], inputs, count);
      } else if (step.kind == Step::Kind::Cast) {
        step.cast(slots_[step.out], first, count);
      } else if (step.kind == Step::Kind::Repeat) {
        copy_loop_for(step.dtype)({{slots_[step.out], first}, {1, 0}, {}, blocks_.largest(), 1});
      } else if (step.kind == Step::Kind::Sum) {
        const void* terms = first;
        step.loop(sums + step.out, &terms, count);
      } else if (step.kind == Step::Kind::Chain) {
        step.chain->run(*step.chain, slots_, count);
      } else if (std::memchr(first, 0, static_cast<size_t>(count)) != nullptr) {
        return false;
      }
    }
    return true;
  }

  alignas(kCacheLine) std::byte buffers_[kBlockBytes];
  alignas(kWidestElement) std::byte singles_[kMaxSlots][kWidestElement];
  std::byte* slots_[kMaxSlots];
  Held held_[kMaxArrays];
  const StepList& list_;
  const Blocks& blocks_;
  const detail::TensorHeader* const* headers_;
  size_t arrays_;
  bool prefetches_;
};

bool run_blocks(const StepList& list, const Blocks& blocks,
                std::span<const detail::TensorHeader* const> arrays,
                std::span<const std::byte* const> singles, double* sums, int64_t totals) {
  double nanoseconds = list.nanoseconds;
  for (size_t array = 0; array < arrays.size(); ++array) {
    if (!blocks.is_direct(array)) nanoseconds += kBufferingNanoseconds;
  }
  std::atomic<bool> passed = true;
  split_work(blocks.count(), nanoseconds * static_cast<double>(blocks.largest()),
             [&](int64_t first, int64_t last) {
               BlockRunner runner(list, blocks, arrays, singles);
               if (!runner.run(first, last, sums, totals)) passed = false;
             });
  return passed;
}

}  // namespace

int64_t block_capacity(int64_t bytes, double nanoseconds) {
  const auto by_time = static_cast<int64_t>(kBlockNanoseconds / std::max(nanoseconds, 0.01));
  const int64_t most =
      std::min(kBlockBytes / std::max<int64_t>(bytes, 1), std::max<int64_t>(by_time, 64));
  return most & (most < 64 ? -16 : -64);
}

bool run_steps(const StepList& list, const Shape& shape,
               std::span<const detail::TensorHeader* const> arrays,
               std::span<const std::byte* const> singles, std::span<double> totals) {
  std::fill(totals.begin(), totals.end(), 0);
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return true;
  const Blocks blocks(shape, arrays, list.capacity, list.body.size());
  const int64_t width = std::ssize(totals);
  if (width == 0 || blocks.count() == 1) {
    return run_blocks(list, blocks, arrays, singles, totals.data(), width);
  }
  const Scratch<double> sums(blocks.count() * width);
  if (!run_blocks(list, blocks, arrays, singles, sums.data(), width)) return false;
  for (int64_t total = 0; total < width; ++total) {
    long double sum = 0;
    for (int64_t block = 0; block < blocks.count(); ++block) sum += sums[block * width + total];
    totals[static_cast<size_t>(total)] = static_cast<double>(sum);
  }
  return true;
}

}  // namespace tapegrad::kernels
