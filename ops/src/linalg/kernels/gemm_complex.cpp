// Complex products on the real kernels. Read as real numbers, a row of a holds (x, y) pairs. If
// each element u + iv of b becomes the square [u v; -v u], their real product holds the pairs of
// the complex one, and no multiplication is wasted.
#include <algorithm>
#include <complex>

#include "ops/src/linalg/kernels/gemm_parts.h"
#include "tensor/src/memory/allocator.h"

namespace tapegrad::kernels {
namespace {

template <class T>
using ComplexProduct = Product<std::complex<T>>;

template <class T>
const T* parts_of(const AnyMatrix& m) {
  return reinterpret_cast<const T*>(m.data);
}

/// The factors of the imaginary parts, which conjugate an operand.
template <class T>
struct ImaginarySigns {
  explicit ImaginarySigns(const ComplexProduct<T>& p)
      : a(p.conjugate_a ? -1 : 1), b(p.conjugate_b ? -1 : 1) {}
  T a, b;
};

template <class T>
void multiply_complex_plainly(const ComplexProduct<T>& p) {
  const ImaginarySigns<T> sign(p);
  const auto a = p.a.template as<std::complex<T>>();
  const auto b = p.b.template as<std::complex<T>>();
  const auto to = destination_of(p, 0);
  for (int64_t row = 0; row < p.rows; ++row) {
    for (int64_t column = 0; column < p.columns; ++column) {
      T xu = 0, xv = 0, yu = 0, yv = 0;
      for (int64_t k = 0; k < p.depth; ++k) {
        const T* left = reinterpret_cast<const T*>(a.from(row, k).data);
        const T* right = reinterpret_cast<const T*>(b.from(k, column).data);
        xu += left[0] * right[0];
        xv += left[0] * right[1];
        yu += left[1] * right[0];
        yv += left[1] * right[1];
      }
      to.store(row, column, {xu - sign.a * sign.b * yv, sign.b * xv + sign.a * yu});
    }
  }
}

/// For a few rows, and a b that is contiguous one way or the other. Here a is expanded, so that b
/// is read where it lies. If the product is `flipped`, `to` takes its transpose.
template <class T>
void multiply_few_complex_rows(const ComplexProduct<T>& p, Destination<std::complex<T>> to,
                               bool flipped) {
  const ImaginarySigns<T> sign(p);
  const auto a = p.a.template as<std::complex<T>>();
  // Pairs along b's depth are summed by the real product, and pairs along its rows afterwards.
  const bool pairs_down = p.b.row_step == 1;
  const int64_t depth = pairs_down ? 2 * p.depth : p.depth;
  const int64_t columns = pairs_down ? p.columns : 2 * p.columns;
  const Scratch<T> left(2 * p.rows * depth);
  const Scratch<T> sums(2 * p.rows * columns);
  for (int64_t row = 0; row < p.rows; ++row) {
    T* upper = &left[2 * row * depth];
    T* lower = upper + depth;
    for (int64_t k = 0; k < p.depth; ++k) {
      const T x = a.from(row, k).data->real();
      const T y = sign.a * a.from(row, k).data->imag();
      const int64_t at = pairs_down ? 2 * k : k;
      upper[at] = x;
      lower[at] = y;
      if (!pairs_down) continue;
      upper[at + 1] = -sign.b * y;
      lower[at + 1] = sign.b * x;
    }
  }
  const AnyMatrix right = pairs_down ? AnyMatrix(parts_of<T>(p.b), 1, 2 * p.b.column_step)
                                     : AnyMatrix(parts_of<T>(p.b), 2 * p.b.row_step, 1);
  gemm<T>({2 * p.rows, columns, depth, {left.data(), depth, 1}, right, sums.data(), columns});
  for (int64_t row = 0; row < p.rows; ++row) {
    const T* upper = &sums[2 * row * columns];
    const T* lower = upper + columns;
    for (int64_t j = 0; j < p.columns; ++j) {
      to.store(flipped ? j : row, flipped ? row : j,
               pairs_down ? std::complex<T>(upper[j], lower[j])
                          : std::complex<T>(upper[2 * j] - sign.b * lower[2 * j + 1],
                                            lower[2 * j] + sign.b * upper[2 * j + 1]));
    }
  }
}

/// Writes the squares of b [depth, columns] as panels that are `width` real numbers wide.
template <class T>
void pack_squares(T* to, Matrix<std::complex<T>> b, int64_t depth, int64_t columns, int64_t width,
                  ImaginarySigns<T> sign) {
  const T both = -sign.a * sign.b;
  for (int64_t first = 0; first < columns; first += width / 2) {
    const int64_t count = std::min(width / 2, columns - first);
    if (2 * count < width) std::fill_n(to, 2 * depth * width, T{0});
    for (int64_t k = 0; k < depth; ++k, to += 2 * width) {
      const T* from = reinterpret_cast<const T*>(b.from(k, first).data);
      for (int64_t j = 0; j < count; ++j, from += 2 * b.column_step) {
        const T u = from[0], v = from[1];
        to[2 * j] = u;
        to[2 * j + 1] = sign.b * v;
        to[width + 2 * j] = both * v;
        to[width + 2 * j + 1] = sign.a * u;
      }
    }
  }
}

template <class T>
void multiply_complex_tile(const ComplexProduct<T>& p) {
  constexpr int64_t kCopiedRows = 4 * kStripRows;
  const GemmKernels<T> kernels = GemmKernels<T>::best();
  const int64_t width = kernels.panel_columns;
  const int64_t block_depth = std::min(p.depth, kDepthBlock / 2);
  const int64_t block_columns = even_part(p.columns, kernels.block_columns / 2, width / 2);
  const Scratch<T> panels(2 * block_depth * ceil_div(2 * block_columns, width) * width);
  // Unless a's pairs follow each other along the depth, a few rows at a time are made to.
  const bool copies_a = p.a.column_step != 1;
  const int64_t block_rows = copies_a ? std::min(p.rows, kCopiedRows) : p.rows;
  const Scratch<std::complex<T>> copied(copies_a ? block_rows * block_depth : 1);
  for (int64_t column = 0; column < p.columns; column += block_columns) {
    const int64_t columns = std::min(block_columns, p.columns - column);
    for (int64_t k = 0; k < p.depth; k += block_depth) {
      const int64_t depth = std::min(block_depth, p.depth - k);
      pack_squares(panels.data(), p.b.from(k, column).template as<std::complex<T>>(), depth,
                   columns, width, ImaginarySigns<T>(p));
      for (int64_t row = 0; row < p.rows; row += block_rows) {
        const int64_t rows = std::min(block_rows, p.rows - row);
        auto a = p.a.from(row, k).template as<std::complex<T>>();
        if (copies_a) {
          for (int64_t i = 0; i < depth; ++i) {
            for (int64_t r = 0; r < rows; ++r) copied[r * depth + i] = *a.from(r, i).data;
          }
          a = {copied.data(), depth, 1};
        }
        kernels.by_packed(
            {.rows = rows,
             .columns = 2 * columns,
             .depth = 2 * depth,
             .a = {parts_of<T>(a), 2 * a.row_step, 1},
             .b = {panels.data(), width, 1},
             .out = reinterpret_cast<T*>(p.out + row * p.out_row_step + column),
             .out_row_step = 2 * p.out_row_step,
             .bias = p.bias && k == 0 ? reinterpret_cast<const T*>(p.bias + column) : nullptr,
             .accumulate = p.accumulate || k > 0,
             .subtract = p.subtract});
      }
    }
  }
}

template <class T>
void multiply_complex(const ComplexProduct<T>& p) {
  constexpr int64_t kPlainTerms = 100;
  constexpr int64_t kFew = 8;
  if (p.rows * p.columns <= kPlainTerms && p.rows * p.columns * p.depth <= kPlainTerms) {
    return multiply_complex_plainly(p);
  }
  const auto to = destination_of(p, 0);
  const auto is_streamed = [&](const AnyMatrix& m, int64_t few, int64_t many) {
    return few <= kFew && few <= many && p.depth > 2 * few &&
           (m.row_step == 1 || m.column_step == 1);
  };
  if (is_streamed(p.b, p.rows, p.columns)) {
    multiply_few_complex_rows(p, to, false);
  } else if (is_streamed(p.a, 2 * p.columns, 2 * p.rows)) {
    ComplexProduct<T> flipped{p.columns,        p.rows,  p.depth, p.b.transposed(),
                              p.a.transposed(), nullptr, 0};
    flipped.conjugate_a = p.conjugate_b;
    flipped.conjugate_b = p.conjugate_a;
    multiply_few_complex_rows(flipped, to, true);
  } else {
    for_each_tile(p, [&](const ProductTile& tile) { multiply_complex_tile(part_of(p, tile)); });
  }
}

}  // namespace

template <>
void gemm(const ComplexProduct<float>& product) {
  multiply_complex(product);
}

template <>
void gemm(const ComplexProduct<double>& product) {
  multiply_complex(product);
}

}  // namespace tapegrad::kernels
