#include <tapegrad/decompositions.h>

#include "python/src/binding/binder.h"

namespace tapegrad::python {

template <>
inline constexpr const char* kTakes<QrMode> = "QrMode";
template <>
inline constexpr const char* kTakes<detail::Cutoff> = "TensorLike | None";
template <>
inline constexpr const char* kTakes<detail::MatrixOrder> = "MatrixNorm | float";

QrMode read(Argument argument, As<QrMode>) {
  return static_cast<QrMode>(read_choice(argument, {"reduced", "complete"}));
}

detail::Cutoff read(Argument argument, As<detail::Cutoff>) {
  if (argument.value.is_none()) return {};
  if (nb::isinstance<nb::float_>(argument.value)) return read(argument, As<double>());
  return read(argument, As<Tensor>());
}

detail::MatrixOrder read(Argument argument, As<detail::MatrixOrder>) {
  if (!nb::isinstance<nb::str>(argument.value)) return read(argument, As<double>());
  return static_cast<MatrixNorm>(read_choice(argument, {"fro", "nuc"}));
}

void bind_decompositions(const Binder& bind) {
  using detail::Cutoff;
  bind.op("qr(a, mode='reduced') -> QrResult", "Orthonormal columns Q, and the triangular R.",
          [](In a, QrMode mode) {
            const auto [q, r] = qr(a, {mode});
            return TensorTuple{"QrResult", {q, r}};
          });
  bind.op("svd(a, full_matrices=True) -> SvdResult", "U, S and Vh, with a = U diag(S) Vh.",
          [](In a, bool full_matrices) {
            const auto [u, s, vh] = svd(a, {full_matrices});
            return TensorTuple{"SvdResult", {u, s, vh}};
          });
  bind.op("svdvals(a)", "The singular values, in descending order.", svdvals);
  bind.op("eigh(a, upper=False) -> EigResult",
          "Eigenvalues and eigenvectors of the Hermitian matrix that has a's triangle.",
          [](In a, bool upper) {
            const auto [values, vectors] = eigh(a, {upper});
            return TensorTuple{"EigResult", {values, vectors}};
          });
  bind.op("eigvalsh(a, upper=False)", "The eigenvalues of eigh, in ascending order.",
          [](In a, bool upper) { return eigvalsh(a, {upper}); });
  bind.op("eig(a) -> EigResult", "Complex eigenvalues and eigenvectors of any square matrix.",
          [](In a) {
            const auto [values, vectors] = eig(a);
            return TensorTuple{"EigResult", {values, vectors}};
          });
  bind.op("eigvals(a)", "The eigenvalues of eig, in ascending order of their real parts.", eigvals);
  bind.op("pinv(a, rtol=None)", "The pseudo-inverse of each matrix.",
          [](In a, const Cutoff& rtol) { return pinv(a, {rtol}); });
  bind.op("matrix_rank(a, rtol=None)", "How many singular values exceed rtol times the largest.",
          [](In a, const Cutoff& rtol) { return matrix_rank(a, {rtol}); });
  bind.op("lstsq(a, b, rcond=None) -> LstsqResult",
          "The shortest x that brings a @ x nearest to b.", [](In a, In b, const Cutoff& rcond) {
            const auto [solution, residuals, rank, values] = lstsq(a, b, {rcond});
            return TensorTuple{"LstsqResult", {solution, residuals, rank, values}};
          });
  bind.op("matrix_norm(a, ord='fro', keepdim=False)",
          "The norm of each matrix: 'fro', 'nuc', or 1, 2, inf or their negatives.",
          [](In a, const detail::MatrixOrder& ord, bool keepdim) {
            return matrix_norm(a, {ord, keepdim});
          });
}

}  // namespace tapegrad::python
