#include "tests/ops/decompositions/plain_decompositions.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "ops/src/common/complex_functions.h"

namespace test {
namespace {

using Exact = std::complex<long double>;
// NOLINTNEXTLINE(misc-unused-using-decls): it is used in place of libc++'s, which has less range.
using tg::kernels::operator/;

struct Grid {
  Grid(int64_t height, int64_t width) : m(height), n(width), values(height * width) {}
  Exact& operator()(int64_t i, int64_t j) { return values[i * n + j]; }
  Exact operator()(int64_t i, int64_t j) const { return values[i * n + j]; }

  int64_t m;
  int64_t n;
  std::vector<Exact> values;
};
using Grids = std::vector<Grid>;

Grid grid_of(int64_t m, int64_t n, const std::function<Exact(int64_t, int64_t)>& element) {
  Grid out(m, n);
  for (int64_t i = 0; i < m * n; ++i) out.values[i] = element(i / n, i % n);
  return out;
}

Grid adjoint_of(const Grid& a) {
  return grid_of(a.n, a.m, [&](int64_t i, int64_t j) { return std::conj(a(j, i)); });
}

Grid operator*(const Grid& a, const Grid& b) {
  return grid_of(a.m, b.n, [&](int64_t i, int64_t j) {
    Exact total = 0;
    for (int64_t k = 0; k < a.n; ++k) total += a(i, k) * b(k, j);
    return total;
  });
}

long double norm_of(const Grid& a) {
  long double squares = 0;
  for (const Exact x : a.values) squares += std::norm(x);
  return std::sqrt(squares);
}

/// The matrix at a row-major position of the batch.
Grid grid_at(const Array& x, int64_t at) {
  const int64_t m = x.shape[-2], n = x.shape[-1];
  return grid_of(m, n, [&](int64_t i, int64_t j) { return Exact(x.values[(at * m + i) * n + j]); });
}

/// Stacks what `of_one` gives for each matrix. `outputs` have the shapes of one matrix's results.
Arrays for_each_grid(const Array& a, Arrays outputs, const std::function<Grids(Grid)>& of_one) {
  const std::vector<int64_t> sizes = a.shape;
  const std::vector<int64_t> batch(sizes.begin(), sizes.end() - 2);
  for (Array& out : outputs) {
    Shape shape = batch;
    for (const int64_t size : out.shape) shape.push_back(size);
    out = Array(shape, out.dtype);
  }
  for (int64_t at = 0; at < Shape(batch).numel(); ++at) {
    const Grids found = of_one(grid_at(a, at));
    for (size_t k = 0; k < outputs.size(); ++k) {
      int64_t place = at * std::ssize(found[k].values);
      for (const Exact x : found[k].values) {
        outputs[k].values[place++] = Value(tg::is_complex(outputs[k].dtype) ? x : x.real());
      }
    }
  }
  return outputs;
}

/// The determinant of `a - z`. The column x becomes its solution with that matrix.
Exact shifted_determinant(Grid a, Exact z, Grid& x) {
  for (int64_t i = 0; i < a.n; ++i) a(i, i) -= z;
  Exact determinant = 1;
  for (int64_t k = 0; k < a.n; ++k) {
    for (int64_t i = k + 1; i < a.n; ++i) {
      if (std::norm(a(i, k)) <= std::norm(a(k, k))) continue;
      std::swap_ranges(&a(i, 0), &a(i, 0) + a.n, &a(k, 0));
      std::swap(x(i, 0), x(k, 0));
      determinant = -determinant;
    }
    determinant *= a(k, k);
    if (a(k, k) == 0.0L) a(k, k) = 1e-30L * std::abs(z);
    for (int64_t i = k + 1; i < a.n; ++i) {
      const Exact factor = a(i, k) / a(k, k);
      for (int64_t j = k; j < a.n; ++j) a(i, j) -= factor * a(k, j);
      x(i, 0) -= factor * x(k, 0);
    }
  }
  for (int64_t k = a.n - 1; k >= 0; --k) {
    for (int64_t j = k + 1; j < a.n; ++j) x(k, 0) -= a(k, j) * x(j, 0);
    x(k, 0) = x(k, 0) / a(k, k);
  }
  return determinant;
}

/// Weierstrass's iteration for all the roots at once, as a row in ascending order.
Grid eigenvalues_of(const Grid& a) {
  const long double size = norm_of(a);
  Grid roots = grid_of(1, a.n, [&](int64_t, int64_t j) {
    return a(j, j) + size * std::polar(0.01L, 1.0L + static_cast<long double>(j));
  });
  if (!std::isfinite(size)) return grid_of(1, a.n, [](int64_t, int64_t) { return Exact(NAN); });
  Grid unused(a.n, 1);
  for (long double moved = size, rounds = 0; moved > 1e-14L * size && rounds < 200; ++rounds) {
    moved = 0;
    for (Exact& z : roots.values) {
      Exact step = shifted_determinant(a, z, unused);
      for (const Exact& other : roots.values) step = step / (&other == &z ? 1 : other - z);
      z += step;
      moved += std::abs(step);
    }
  }
  std::ranges::sort(roots.values, [&](Exact x, Exact y) {
    return std::abs(x.real() - y.real()) > 1e-15L * size ? x.real() < y.real()
                                                         : x.imag() < y.imag();
  });
  return roots;
}

/// By inverse iteration, with the documented phases.
Grid eigenvectors_of(const Grid& a, const Grid& values) {
  Grid vectors(a.n, a.n);
  for (int64_t j = 0; j < a.n; ++j) {
    Grid x = grid_of(a.n, 1, [](int64_t i, int64_t) { return std::exp(Exact(0, i * i + 1)); });
    for (int round = 0; round < 2; ++round) shifted_determinant(a, values(0, j), x);
    const auto weighed = [&](int64_t i) { return std::abs(x(i, 0)) * (16 * a.n - i); };
    int64_t pivot = 0;
    for (int64_t i = 0; i < a.n; ++i) pivot = weighed(i) > weighed(pivot) ? i : pivot;
    const Exact divisor = x(pivot, 0) / std::abs(x(pivot, 0)) * norm_of(x);
    for (int64_t i = 0; i < a.n; ++i) vectors(i, j) = x(i, 0) / divisor;
  }
  return vectors;
}

/// U, S and Vh, from the eigenvectors of `aᴴ a`.
Grids svd_of(const Grid& a) {
  if (a.m < a.n) {
    const Grids other = svd_of(adjoint_of(a));
    return {adjoint_of(other[2]), other[1], adjoint_of(other[0])};
  }
  const Grid gram = adjoint_of(a) * a;
  Grid s = eigenvalues_of(gram);
  std::ranges::reverse(s.values);
  const Grid v = eigenvectors_of(gram, s), av = a * v;
  for (Exact& x : s.values) x = std::sqrt(x.real());
  return {grid_of(a.m, a.n, [&](int64_t i, int64_t j) { return av(i, j) / s(0, j); }), s,
          adjoint_of(v)};
}

/// The pseudo-inverse, the rank and the singular values.
Grids pinv_of(const Grid& a, double rtol) {
  const Grids svd = svd_of(a);
  const Grid& s = svd[1];
  Grid inverse(s.n, s.n), rank(1, 1);
  for (int64_t j = 0; j < s.n && !(s(0, j).real() <= rtol * s(0, 0).real()); ++j) {
    inverse(j, j) = 1.0L / s(0, j);
    rank(0, 0) += 1;
  }
  return {adjoint_of(svd[0] * inverse * svd[2]), rank, s};
}

/// By whole reflection matrices, with LAPACK's signs.
Grids qr_of(Grid r) {
  const int64_t k = std::min(r.m, r.n);
  Grid q = grid_of(r.m, r.m, [](int64_t i, int64_t j) { return Exact(i == j); });
  for (int64_t j = 0; j < k; ++j) {
    Grid v = grid_of(r.m, 1, [&](int64_t i, int64_t) { return i > j ? r(i, j) : 0; });
    if (norm_of(v) == 0 && r(j, j).imag() == 0) continue;
    v(j, 0) = r(j, j);
    const long double target = r(j, j).real() >= 0 ? -norm_of(v) : norm_of(v);
    v(j, 0) -= target;
    const Exact scale = 1.0L / (target * v(j, 0));
    const Grid mirror = grid_of(r.m, r.m, [&](int64_t a, int64_t b) {
      return Exact(a == b) + scale * v(a, 0) * std::conj(v(b, 0));
    });
    r = mirror * r;
    q = q * adjoint_of(mirror);
  }
  return {grid_of(r.m, k, q), grid_of(k, r.n, [&](int64_t i, int64_t j) {
            return i < j ? r(i, j) : i == j ? r(i, j).real() : 0;
          })};
}

}  // namespace

Arrays plain_qr(const Array& a) {
  const int64_t m = a.shape[-2], n = a.shape[-1], k = std::min(m, n);
  const DType dtype = as_floating(a.dtype);
  return for_each_grid(a, {Array({m, k}, dtype), Array({k, n}, dtype)}, qr_of);
}

Arrays plain_svd(const Array& a) {
  const int64_t m = a.shape[-2], n = a.shape[-1], k = std::min(m, n);
  const DType dtype = as_floating(a.dtype);
  return for_each_grid(
      a, {Array({m, k}, dtype), Array(Shape{k}, as_real(dtype)), Array({k, n}, dtype)}, svd_of);
}

Arrays plain_eigh(const Array& a, bool upper) {
  const int64_t n = a.shape[-1];
  const DType dtype = as_floating(a.dtype);
  return for_each_grid(
      a, {Array(Shape{n}, as_real(dtype)), Array({n, n}, dtype)}, [&](const Grid& x) {
        const Grid whole = grid_of(n, n, [&](int64_t i, int64_t j) {
          return i == j ? x(i, i).real() : (i < j) == upper ? x(i, j) : std::conj(x(j, i));
        });
        const Grid values = eigenvalues_of(whole);
        return Grids{values, eigenvectors_of(whole, values)};
      });
}

Arrays plain_eig(const Array& a) {
  const int64_t n = a.shape[-1];
  const DType dtype = as_real(a.dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
  return for_each_grid(a, {Array(Shape{n}, dtype), Array({n, n}, dtype)}, [](const Grid& x) {
    const Grid values = eigenvalues_of(x);
    return Grids{values, eigenvectors_of(x, values)};
  });
}

Arrays plain_pinv(const Array& a, double rtol) {
  return for_each_grid(
      a, {Array({a.shape[-1], a.shape[-2]}, as_floating(a.dtype)), Array(Shape(), DType::Int64)},
      [&](const Grid& x) { return pinv_of(x, rtol); });
}

Arrays plain_lstsq(const Array& a, Array b) {
  const int64_t m = a.shape[0], n = a.shape[1];
  const bool is_vector = b.ndim() == 1;
  if (is_vector) b.shape.push_back(1);
  const int64_t columns = b.shape[1];
  const DType dtype = as_floating(a.dtype);
  const Arrays outputs{Array(is_vector ? Shape{n} : Shape{n, columns}, dtype),
                       Array(Shape{m > n ? columns : 0}, as_real(dtype)),
                       Array(Shape(), DType::Int64), Array(Shape{std::min(m, n)}, as_real(dtype))};
  return for_each_grid(a, outputs, [&](const Grid& x) {
    const Grids found = pinv_of(x, 0);
    const Grid sides = grid_at(b, 0), solution = found[0] * sides, reached = x * solution;
    const Grid residuals = grid_of(m > n ? 1 : 0, columns, [&](int64_t, int64_t j) {
      long double squares = 0;
      for (int64_t i = 0; i < m; ++i) squares += std::norm(sides(i, j) - reached(i, j));
      return Exact(squares);
    });
    return Grids{solution, residuals, found[1], found[2]};
  });
}

Array plain_matrix_norm(const Array& a, std::optional<double> ord, bool keepdim) {
  const Array out(keepdim ? Shape{1, 1} : Shape(), as_real(as_floating(a.dtype)));
  return for_each_grid(a, {out}, [&](Grid x) {
    if (ord && std::isinf(*ord)) x = adjoint_of(x);
    const long double frobenius = norm_of(x);
    if (!ord || std::abs(*ord) == 2) x = svd_of(x)[1];
    long double total = 0, least = HUGE_VALL, most = 0;
    for (int64_t j = 0; j < x.n; ++j) {
      long double column = 0;
      for (int64_t i = 0; i < x.m; ++i) column += std::abs(x(i, j));
      total += column, least = std::min(least, column), most = std::max(most, column);
    }
    Grid found(1, 1);
    found(0, 0) = !ord || std::isnan(total) ? total
                  : *ord == 0               ? frobenius
                  : *ord > 0                ? most
                                            : least;
    return Grids{found};
  })[0];
}

}  // namespace test
