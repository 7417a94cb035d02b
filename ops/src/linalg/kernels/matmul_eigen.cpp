#include <Eigen/Core>
#include <complex>

#include "ops/src/linalg/kernels/matmul.h"
#include "tensor/src/threads/parallel.h"

namespace tapegrad::kernels {
namespace {

/// Eigen keeps the cache sizes in a local static, which a fork must not find half made.
[[gnu::constructor]] void read_cache_sizes() { Eigen::initParallel(); }

// Eigen's bits depend on the shape it is given, so the rows are cut into bands of a fixed size.
constexpr int64_t kBandRows = 64;

template <class T>
void multiply_bands(const Tensor& out, const Tensor& a, const Tensor& b) {
  using Map = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;
  const int64_t rows = a.size(-2);
  const int64_t depth = a.size(-1);
  const int64_t columns = b.size(-1);
  const int64_t bands = ceil_div(rows, kBandRows);
  const double each = static_cast<double>(std::min(rows, kBandRows) * depth * columns);
  split_work(out.numel() / (rows * columns) * bands, each, [&](int64_t first, int64_t last) {
    for (int64_t at = first; at < last; ++at) {
      const int64_t start = at % bands * kBandRows;
      const int64_t row = at / bands * rows + start;
      const int64_t count = std::min(kBandRows, rows - start);
      Map(elements<T>(out) + row * columns, count, columns).noalias() =
          Map(elements<T>(a) + row * depth, count, depth) *
          Map(elements<T>(b) + at / bands * depth * columns, depth, columns);
    }
  });
}

}  // namespace

void matmul_on_eigen(const Tensor& out, const Tensor& a, const Tensor& b) {
  if (is_complex(out.dtype())) return multiply_bands<std::complex<double>>(out, a, b);
  // Unsigned arithmetic wraps where signed would overflow.
  multiply_bands<uint64_t>(out, a, b);
}

}  // namespace tapegrad::kernels
