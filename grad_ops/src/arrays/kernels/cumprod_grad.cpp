#include "grad_ops/src/arrays/kernels/cumprod_grad.h"

#include <cmath>
#include <complex>
#include <optional>

#include "ops/src/arrays/kernels/unbounded.h"
#include "ops/src/common/float_arrays.h"
#include "tensor/src/memory/allocator.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// The ordinary gradient: the product of the factors before each one, times the weighted sum of
/// the products that start after it. Each step of either waits for the last, so the two run at once
/// from opposite ends, and each keeps its first half for the other.
template <class T>
void gradient_along_row(T* out, const T* x, const T* weights, int64_t length,
                        UnboundedOf<T>* kept) {
  UnboundedOf<T> before(1);
  UnboundedOf<T> after(weights[length - 1]);
  for (int64_t i = 0, j = length - 1;; ++i, --j) {
    if (i < j) {
      kept[i] = before;
      kept[j] = after;
    } else if (i == j) {
      out[i] = static_cast<T>(before.rounded_product(after));
    } else {
      out[i] = static_cast<T>(before.rounded_product(kept[i]));
      out[j] = static_cast<T>(after.rounded_product(kept[j]));
    }
    if (j == 0) return;
    before = before.times(x[i]);
    after = after.times_plus(x[j], weights[j - 1]);
  }
}

template <class T>
void gradient_of_products(const Tensor& result, const Tensor& factors, const Tensor& weights) {
  const int64_t length = result.size(-1);
  T* const out = elements<T>(result);
  const T* const x = elements<T>(factors);
  const T* const g = elements<T>(weights);
  split_work(result.numel() / length, 2 * static_cast<double>(length),
             [=](int64_t row, int64_t last) {
               const Scratch<UnboundedOf<T>> kept(length);
               for (int64_t at = row * length; at < last * length; at += length) {
                 gradient_along_row(out + at, x + at, g + at, length, kept.data());
               }
             });
}

/// The same for any order. Each factor becomes `x + e1 v1 + e2 v2 + …`, for directions v and
/// symbols e whose squares are zero. A product then has a term for each subset of the symbols,
/// numbered by its bits, and the term with all of them is the derivative.
template <class T>
class ProductExpansion {
 public:
  ProductExpansion(const std::vector<const T*>& operands, const ProductDerivative& which,
                   int64_t length)
      : operands_(operands),
        which_(which),
        length_(length),
        first_direction_(which.weighted ? 2 : 1),
        terms_(int64_t{1} << (operands.size() - first_direction_)),
        before_(static_cast<size_t>((which.weighted ? length : 1) * terms_)),
        running_(static_cast<size_t>(terms_)) {}

  void run_row(T* out, int64_t start) {
    const auto is_finite = [](T x) {
      return std::isfinite(std::real(x)) && std::isfinite(std::imag(x));
    };
    factors_are_strong_ =
        which_.strong == Strong::Both &&
        std::all_of(operands_[0] + start, operands_[0] + start + length_, is_finite);
    std::ranges::fill(running_, Term());
    running_[0] = Unbounded<T>(T(1));
    for (int64_t i = 0; i < length_; ++i) {
      if (which_.weighted) std::ranges::copy(running_, before_.begin() + i * terms_);
      multiply_by_factor(start + i);
      out[start + i] = value_of(running_.back());
    }
    if (!which_.weighted) return;
    std::ranges::fill(running_, Term());
    for (int64_t i = length_ - 1; i >= 0; --i) {
      add_term(running_[0], term_of(1, start + i));
      Term total;
      for (int64_t subset = 0; subset < terms_; ++subset) {
        add_term(total, multiplied(before_[i * terms_ + subset], running_[terms_ - 1 - subset]));
      }
      out[start + i] = value_of(total);
      multiply_by_factor(start + i);
    }
  }

 private:
  /// Empty for a strong zero.
  using Term = std::optional<Unbounded<T>>;

  static T value_of(const Term& term) { return term ? term->rounded() : T(); }
  static Term multiplied(const Term& a, const Term& b) { return a && b ? *a * *b : Term(); }
  static void add_term(Term& sum, const Term& term) {
    if (term) sum = sum ? *sum + *term : *term;
  }

  Term term_of(size_t operand, int64_t at) const {
    const T value = operands_[operand][at];
    const bool is_strong = operand == 0 ? factors_are_strong_ : which_.strong != Strong::Neither;
    return is_strong && value == T() ? Term() : Unbounded<T>(value);
  }

  void multiply_by_factor(int64_t at) {
    const Term x = term_of(0, at);
    for (int64_t subset = terms_ - 1; subset >= 0; --subset) {
      Term sum = multiplied(running_[subset], x);
      size_t operand = first_direction_;
      for (int64_t bit = 1; bit <= subset; bit *= 2, ++operand) {
        if ((subset & bit) != 0)
          add_term(sum, multiplied(running_[subset - bit], term_of(operand, at)));
      }
      running_[subset] = sum;
    }
  }

  const std::vector<const T*>& operands_;
  ProductDerivative which_;
  int64_t length_;
  size_t first_direction_;
  int64_t terms_;
  bool factors_are_strong_ = false;
  PoolVector<Term> before_;
  PoolVector<Term> running_;
};

template <class T>
void expand_products(const Tensor& result, const std::vector<Tensor>& rows,
                     const ProductDerivative& which) {
  std::vector<const T*> operands;
  operands.reserve(rows.size());
  for (const Tensor& operand : rows) operands.push_back(elements<T>(operand));
  const int64_t length = result.size(-1);
  T* const out = elements<T>(result);
  split_work(result.numel() / length, 10 * static_cast<double>(length),
             [&](int64_t row, int64_t last) {
               ProductExpansion<T> expansion(operands, which, length);
               for (; row < last; ++row) expansion.run_row(out, row * length);
             });
}

}  // namespace

Tensor derivative_of_products(const std::vector<Tensor>& operands, const ProductDerivative& which) {
  using Complex = std::complex<double>;
  const Tensor& x = operands[0];
  if (x.numel() == 0) return allocate(x.shape(), x.dtype());
  const bool is_ordinary =
      which.weighted && operands.size() == 2 && which.strong == Strong::Neither;
  const DType dtype =
      is_ordinary ? compute_dtype(x.dtype()) : promote_types(x.dtype(), DType::Float64);
  std::vector<Tensor> rows = operands;
  for (Tensor& operand : rows) operand = contiguous_swapaxes(operand, which.axis, -1, dtype);
  const Tensor out = allocate(rows[0].shape(), dtype);
  if (!is_ordinary) {
    (is_complex(dtype) ? expand_products<Complex> : expand_products<double>)(out, rows, which);
  } else {
    visit_float(real_dtype(dtype), [&]<class T>() {
      (is_complex(dtype) ? gradient_of_products<std::complex<T>>
                         : gradient_of_products<T>)(out, rows[0], rows[1]);
    });
  }
  return contiguous_swapaxes(out, which.axis, -1, x.dtype());
}

}  // namespace tapegrad::kernels
