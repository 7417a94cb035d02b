#include "nn/src/optim/updates.h"

#include <algorithm>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::detail {
namespace {

constexpr double kNanosecondsPerMoment = 0.2;
constexpr double kNanosecondsPerConversion = 3;
constexpr int64_t kRowsAhead = 8;

template <class T>
T* advanced(T* pointer, int64_t count) {
  return pointer != nullptr ? pointer + count : nullptr;
}

/// An update over raw arrays of real numbers of type T.
template <class T>
class Sweep {
 public:
  explicit Sweep(const Update& update)
      : rule_(update.rule),
        values_(elements<T>(update.target)),
        gradient_(elements_or_null<const T>(update.gradient)),
        first_(elements_or_null<Wide>(update.moments[0])),
        second_(elements_or_null<Wide>(update.moments[1])),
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
    const int arrays = 1 + (first_ != nullptr ? 1 : 0) + (second_ != nullptr ? 1 : 0);
    const double each = kIsHalf<T> ? kNanosecondsPerConversion : kNanosecondsPerMoment * arrays;
    split_work(row_count_, each * static_cast<double>(row_length_),
               [&](int64_t begin, int64_t end) {
                 rows_ != nullptr ? run_listed(begin, end) : run_contiguous(begin, end);
               });
  }

 private:
  using Wide = std::conditional_t<kIsHalf<T>, float, T>;

  bool is_skipped(int64_t row) const {
    if (!skips_zero_rows_) return false;
    const T* first = gradient_ + row * row_length_;
    return std::all_of(first, first + row_length_, [](T value) { return Wide{value} == 0; });
  }

  void run_listed(int64_t begin, int64_t end) const {
    for (int64_t i = begin; i < end; ++i) {
      if (i + kRowsAhead < end) __builtin_prefetch(values_ + rows_[i + kRowsAhead] * row_length_);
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
    if constexpr (kIsHalf<T>) {
      constexpr int64_t kBlock = 256;
      float values[kBlock];
      float gradient[kBlock];
      for (int64_t done = 0; done < count; done += kBlock) {
        const int64_t length = std::min(kBlock, count - done);
        const int64_t start = at + done;
        std::copy_n(values_ + start, length, values);
        if (gradient_ != nullptr) std::copy_n(gradient_ + gradient_at + done, length, gradient);
        kernels::update(
            rule_, {values, gradient, advanced(first_, start), advanced(second_, start), length});
        std::transform(values, values + length, values_ + start, [](float x) { return T(x); });
      }
    } else {
      kernels::update(rule_, {values_ + at, advanced(gradient_, gradient_at), advanced(first_, at),
                              advanced(second_, at), count});
    }
  }

  const kernels::UpdateRule& rule_;
  T* values_;
  const T* gradient_;
  Wide* first_;
  Wide* second_;
  const int64_t* rows_;
  bool skips_zero_rows_;
  /// Where rows do not matter, each element counts as one.
  int64_t row_length_ = 1;
  int64_t row_count_ = 0;
};

void run(const Update& update) {
  switch (real_dtype(update.target.dtype())) {
    case DType::Float16: return Sweep<Float16>(update).run();
    case DType::BFloat16: return Sweep<BFloat16>(update).run();
    case DType::Float32: return Sweep<float>(update).run();
    default: return Sweep<double>(update).run();
  }
}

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
  for (const Tensor& moment : update.moments) {
    // A moment's write needs tracking only while a state dict shares its storage.
    if (moment.defined() && is_storage_shared(moment)) writes_.add(moment, rows.get());
  }
  Tensor strided_target;
  if (!target.is_contiguous())
    strided_target = std::exchange(update.target, kernels::copy_of(target));
  planned_.push_back({std::move(update), std::move(strided_target)});
}

void Updates::apply() {
  for (const Planned& planned : planned_) {
    run(planned.update);
    if (planned.strided_target.defined())
      kernels::copy(planned.strided_target, planned.update.target);
  }
  writes_.commit();
}

}  // namespace tapegrad::detail
