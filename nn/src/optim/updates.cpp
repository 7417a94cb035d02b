#include "nn/src/optim/updates.h"

#include <cstring>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::detail {
namespace {

constexpr double kNanosecondsPerMoment = 0.2;
constexpr int64_t kRowsAhead = 8;

std::byte* bytes_or_null(const Tensor& x) { return x.defined() ? bytes_of(x) : nullptr; }

/// Whether all are zero, of either sign.
template <class Bits>
bool are_zeros(const std::byte* first, int64_t count) {
  for (int64_t i = 0; i < count; ++i, first += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, first, sizeof bits);
    if (static_cast<Bits>(bits << 1) != 0) return false;
  }
  return true;
}

/// An update over raw arrays of real numbers.
class Sweep {
 public:
  explicit Sweep(const Update& update)
      : rule_(update.rule),
        dtype_(real_dtype(update.target.dtype())),
        size_(element_size(dtype_)),
        values_(bytes_of(update.target)),
        gradient_(bytes_or_null(update.gradient)),
        first_(bytes_or_null(update.moments[0])),
        second_(bytes_or_null(update.moments[1])),
        master_(elements_or_null<float>(update.master)),
        rows_(elements_or_null<const int64_t>(update.rows)),
        skips_zero_rows_(update.skips_zero_rows) {
    const Tensor& x = update.target;
    const int64_t count = x.numel() * (is_complex(x.dtype()) ? 2 : 1);
    if (count == 0) return;
    const int64_t all_rows = x.ndim() > 0 ? x.size(0) : 1;
    row_length_ = rows_ != nullptr || skips_zero_rows_ ? count / all_rows : 1;
    row_count_ = rows_ != nullptr ? update.rows.numel() : count / row_length_;
  }

  void run() const {
    const int arrays = 1 + (first_ != nullptr ? 1 : 0) + (second_ != nullptr ? 1 : 0) +
                       (master_ != nullptr ? 1 : 0);
    const double each = kNanosecondsPerMoment * arrays;
    split_work(row_count_, each * static_cast<double>(row_length_),
               [&](int64_t begin, int64_t end) {
                 rows_ != nullptr ? run_listed(begin, end) : run_contiguous(begin, end);
               });
  }

 private:
  bool is_skipped(int64_t row) const {
    if (!skips_zero_rows_) return false;
    const std::byte* first = gradient_ + row * row_length_ * size_;
    return size_ == 2   ? are_zeros<uint16_t>(first, row_length_)
           : size_ == 4 ? are_zeros<uint32_t>(first, row_length_)
                        : are_zeros<uint64_t>(first, row_length_);
  }

  void run_listed(int64_t begin, int64_t end) const {
    for (int64_t i = begin; i < end; ++i) {
      if (i + kRowsAhead < end)
        __builtin_prefetch(values_ + rows_[i + kRowsAhead] * row_length_ * size_);
      if (!is_skipped(i)) apply(rows_[i] * row_length_, i * row_length_, row_length_);
    }
  }

  void run_contiguous(int64_t begin, int64_t end) const {
    while (begin < end) {
      int64_t stop = skips_zero_rows_ ? begin : end;
      while (stop < end && !is_skipped(stop)) ++stop;
      if (stop > begin) {
        apply(begin * row_length_, begin * row_length_, (stop - begin) * row_length_);
      }
      begin = stop + 1;
    }
  }

  void apply(int64_t at, int64_t gradient_at, int64_t count) const {
    const auto advanced = [](std::byte* array, int64_t bytes) {
      return array != nullptr ? array + bytes : nullptr;
    };
    const int64_t moment_at = at * element_size(compute_dtype(dtype_));
    kernels::update(rule_, {dtype_, values_ + at * size_, advanced(gradient_, gradient_at * size_),
                            advanced(first_, moment_at), advanced(second_, moment_at),
                            master_ != nullptr ? master_ + at : nullptr, count});
  }

  const kernels::UpdateRule& rule_;
  DType dtype_;
  int64_t size_;
  std::byte* values_;
  std::byte* gradient_;
  std::byte* first_;
  std::byte* second_;
  float* master_;
  const int64_t* rows_;
  bool skips_zero_rows_;
  /// Where rows do not matter, each element counts as one.
  int64_t row_length_ = 1;
  int64_t row_count_ = 0;
};

}  // namespace

Updates::Updates(size_t expected, CallSite site) : writes_(site, expected) {
  planned_.reserve(expected);
}

void Updates::add(Update update) {
  const Tensor& target = update.target;
  if (update.gradient.defined() &&
      (!update.gradient.is_contiguous() || may_share_memory(update.gradient, target))) {
    update.gradient = kernels::copy_of(update.gradient);
  }
  Ref<Selection> rows;
  if (update.rows.defined()) {
    rows = Selection::of_slices(target.shape(), 0, 1, update.rows);
    rows->distinct = true;
  }
  writes_.add(target, rows.get());
  const auto track_state = [&](const Tensor& x) {
    // Its write needs tracking only while a state dict shares its storage.
    if (x.defined() && is_storage_shared(x)) writes_.add(x, rows.get());
  };
  for (const Tensor& moment : update.moments) track_state(moment);
  track_state(update.master);
  Tensor strided_target;
  if (!target.is_contiguous())
    strided_target = std::exchange(update.target, kernels::copy_of(target));
  planned_.push_back({std::move(update), std::move(strided_target)});
}

void Updates::apply() {
  for (const Planned& planned : planned_) {
    Sweep(planned.update).run();
    if (planned.strided_target.defined())
      kernels::copy(planned.strided_target, planned.update.target);
  }
  writes_.commit();
}

}  // namespace tapegrad::detail
