// Loops for an operand that is the same all along each row, which stays in a register. Repeating it
// in a buffer would double the stores. Include it after <hwy/foreach_target.h>.

#if defined(TAPEGRAD_CONSTANT_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TAPEGRAD_CONSTANT_ROWS_INL_H
#undef TAPEGRAD_CONSTANT_ROWS_INL_H
#else
#define TAPEGRAD_CONSTANT_ROWS_INL_H
#endif

#include "ops/src/maths/kernels/half_loop-inl.h"
#include "tensor/src/loops/strided_loop.h"

HWY_BEFORE_NAMESPACE();
namespace tapegrad::HWY_NAMESPACE {

/// The rows fill a vector. Input `kConstant` of the two is the constant one.
template <class Formula, int kConstant, class D>
HWY_INLINE void run_rows(D d, const Tile& tile) {
  using T = hn::TFromD<D>;
  constexpr auto kWidth = static_cast<int64_t>(hn::MaxLanes(D()));
  const int64_t last = tile.columns - kWidth;
  for (int64_t row = 0, rows = tile.rows; row < rows; ++row) {
    T* const out = tile.row<T>(0, row);
    const T* const x = tile.row<T>(2 - kConstant, row);
    const auto constant = hn::Set(d, *tile.row<T>(1 + kConstant, row));
    const auto at = [&](int64_t i) HWY_ATTR {
      const auto values = hn::LoadU(d, x + i);
      return kConstant == 0 ? Formula()(d, constant, values) : Formula()(d, values, constant);
    };
    // The ends overlap the aligned middle, which may overwrite their inputs.
    const auto head = at(0);
    const auto tail = at(last);
    const auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(out) / sizeof(T) % kWidth);
    for (int64_t i = kWidth - offset; i < last; i += kWidth) hn::StoreU(at(i), d, out + i);
    hn::StoreU(head, d, out);
    hn::StoreU(tail, d, out + last);
  }
}

template <class Formula, int kConstant, class T>
void run_constant_rows(const Tile& tile) {
  const hn::ScalableTag<T> d;
  if (tile.columns >= static_cast<int64_t>(hn::Lanes(d))) {
    run_rows<Formula, kConstant>(d, tile);
  } else {
    run_rows<Formula, kConstant>(hn::CappedTag<T, 1>(), tile);
  }
}

/// `define_with_halves` for one of the four operators, which often take a number or a column.
template <class... Signatures, class Formula>
void define_operator(kernels::ElementKernel& kernel, Formula formula, float cost = kStreaming) {
  static constexpr kernels::ConstantRowLoop kLoops[2][2] = {
      {run_constant_rows<Formula, 0, float>, run_constant_rows<Formula, 1, float>},
      {run_constant_rows<Formula, 0, double>, run_constant_rows<Formula, 1, double>}};
  define_with_halves<Signatures...>(kernel, formula, cost);
  kernel.add_constant_row_loops(DType::Float32, kLoops[0]);
  kernel.add_constant_row_loops(DType::Float64, kLoops[1]);
}

}  // namespace tapegrad::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
