#include <tapegrad/arrays.h>
#include <tapegrad/creation.h>
#include <tapegrad/decompositions.h>
#include <tapegrad/reductions.h>

#include "ops/src/common/float_arrays.h"
#include "ops/src/common/operands.h"
#include "ops/src/decompositions/nodes.h"
#include "ops/src/linalg/nodes.h"
#include "tensor/src/loops/magnitudes.h"

namespace tapegrad {
namespace {

void check_matrices_are_finite(const Tensor& a) {
  if (!is_differentiable(a.dtype()) || kernels::all_finite(a)) return;
  const int64_t first = argmin(isfinite(a).to(DType::UInt8)).item<int64_t>();
  fail<ValueError>("a has an infinity or NaN at ", index_at(first, a.shape()),
                   "; it needs finite numbers");
}

/// The results that are wanted of a Float64 or Complex128 `a`, with their elements not yet set.
Factors allocate_factors(Decomposition decomposition, const Tensor& a, Vectors vectors) {
  using enum Decomposition;
  const Shape batch = batch_of(a);
  const int64_t m = a.size(-2), n = a.size(-1), k = std::min(m, n);
  const DType dtype = decomposition == Eig ? DType::Complex128 : a.dtype();
  const bool is_full = vectors == Vectors::Full;
  Factors out;
  if (decomposition != Qr) {
    out.values = allocate(batch + Shape{k}, decomposition == Eig ? dtype : DType::Float64);
  }
  if (vectors == Vectors::None) return out;
  out.left = allocate(batch + Shape{m, is_full ? m : k}, dtype);
  if (decomposition == Qr) out.right = allocate(batch + Shape{is_full ? m : k, n}, dtype);
  if (decomposition == Svd) out.right = allocate(batch + Shape{is_full ? n : k, n}, dtype);
  return out;
}

/// In the dtype of `a`, or its real or complex one.
Tensor rounded_like(const Tensor& a, const Tensor& factor) {
  return factor.to(of_same_kind(factor.dtype(), real_dtype(float_if_integral(a.dtype()))));
}

Factors decompose_hermitian(const Tensor& a, const EighOptions& options, Vectors vectors) {
  check_square(a);
  if (!options.upper) return decompose(Decomposition::Eigh, tril(a), vectors);
  const Tensor triangle = triu(a);
  // Before the transpose, so that an error names the right place.
  check_matrices_are_finite(triangle);
  return decompose(Decomposition::Eigh, adjoint(triangle), vectors);
}

}  // namespace

void check_has_matrices(const Tensor& a) {
  if (a.ndim() < 2) fail<ShapeError>("a has shape ", a.shape(), "; it needs matrices, [..., m, n]");
}

void record_factors(Decomposition decomposition, const Tensor& a, const Factors& factors,
                    bool refuses) {
  const auto record_one = [&](const Tensor& result, FactorPart part, Argument values) {
    if (!result.defined()) return;
    auto* node = record<FactorNode>(result, {a, values}, decomposition, part, refuses);
    if (node == nullptr) return;
    node->saved.a.save(a);
    node->saved.left.save(factors.left, nullptr);
    if (factors.values.defined()) node->saved.values.save(factors.values, nullptr);
    if (factors.right.defined()) node->saved.right.save(factors.right, nullptr);
  };
  record_one(factors.values, FactorPart::Values, {});
  record_one(factors.left, FactorPart::Left, if_defined(factors.values));
  record_one(factors.right, FactorPart::Right, if_defined(factors.values));
}

Factors decompose(Decomposition decomposition, const Tensor& a, Vectors vectors) {
  const DType dtype = compute_dtype(float_if_integral(a.dtype()));
  const Tensor wide = kernels::as_contiguous(a, kernels::double_precision(dtype)).detach();
  check_matrices_are_finite(wide);
  // The gradient of the values is made of the vectors.
  if (vectors == Vectors::None && is_recorded({a})) vectors = Vectors::Thin;
  Factors out = allocate_factors(decomposition, wide, vectors);
  if (a.numel() > 0) {
    switch (decomposition) {
      case Decomposition::Qr: kernels::householder_qr(wide, out); break;
      case Decomposition::Svd: kernels::singular_values(wide, out); break;
      case Decomposition::Eigh: kernels::hermitian_eigenvalues(wide, out); break;
      case Decomposition::Eig: kernels::general_eigenvalues(wide, out); break;
    }
  }
  for (Tensor* part : {&out.left, &out.values, &out.right}) {
    if (!part->defined()) continue;
    if (a.numel() == 0 && part->numel() > 0) kernels::copy(*part, eye(part->size(-1), dtype));
    *part = kernels::as_contiguous(*part, of_same_kind(part->dtype(), real_dtype(dtype)));
  }
  record_factors(decomposition, a, out);
  return out;
}

QrResult qr(const Tensor& a, const QrOptions& options) {
  const OpScope scope("qr", {a});
  check_has_matrices(a);
  if (options.mode != QrMode::Reduced && options.mode != QrMode::Complete) {
    fail<ValueError>("mode is ", static_cast<int>(options.mode), "; use one of QrMode's names");
  }
  const Factors found = decompose(Decomposition::Qr, a,
                                  options.mode == QrMode::Complete ? Vectors::Full : Vectors::Thin);
  return {rounded_like(a, found.left), rounded_like(a, found.right)};
}

SvdResult svd(const Tensor& a, const SvdOptions& options) {
  const OpScope scope("svd", {a});
  check_has_matrices(a);
  const auto [u, s, vh] =
      decompose(Decomposition::Svd, a, options.full_matrices ? Vectors::Full : Vectors::Thin);
  return {rounded_like(a, u), rounded_like(a, s), rounded_like(a, vh)};
}

Tensor svdvals(const Tensor& a) {
  const OpScope scope("svdvals", {a});
  check_has_matrices(a);
  return rounded_like(a, decompose(Decomposition::Svd, a, Vectors::None).values);
}

EigResult eigh(const Tensor& a, const EighOptions& options) {
  const OpScope scope("eigh", {a});
  const Factors found = decompose_hermitian(a, options, Vectors::Thin);
  return {rounded_like(a, found.values), rounded_like(a, found.left)};
}

Tensor eigvalsh(const Tensor& a, const EighOptions& options) {
  const OpScope scope("eigvalsh", {a});
  return rounded_like(a, decompose_hermitian(a, options, Vectors::None).values);
}

EigResult eig(const Tensor& a) {
  const OpScope scope("eig", {a});
  check_square(a);
  const Factors found = decompose(Decomposition::Eig, a, Vectors::Thin);
  return {found.values, found.left};
}

Tensor eigvals(const Tensor& a) {
  const OpScope scope("eigvals", {a});
  check_square(a);
  return decompose(Decomposition::Eig, a, Vectors::None).values;
}

}  // namespace tapegrad
