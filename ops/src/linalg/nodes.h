// Internal interface, open to grad_ops/.
#pragma once

#include <tapegrad/maths.h>
#include <tapegrad/views.h>

#include "autograd/src/tape/node.h"
#include "ops/src/common/node_bases.h"
#include "ops/src/linalg/kernels/factorization.h"

namespace tapegrad {

/// Each throws ShapeError: unless `a` has square matrices; unless b suits `a x = b`.
void check_square(const Tensor& a);
void check_sides(const Tensor& a, const Tensor& b);

struct SavedLu {
  /// The factors are enough for a gradient, but that gradient depends on `a`.
  SavedTensor a, triangles, pivots;
  /// Only if the rule needs it.
  SavedTensor result;
};

/// The base of a node whose rule solves with the matrices that its op factored.
template <size_t Inputs>
struct LuNode : NodeOf<Inputs, SavedLu> {
  void save_lu(const Tensor& a, const kernels::LuFactors& lu) {
    this->saved.a.save(a);
    if (!lu.triangles.defined()) return;
    this->saved.triangles.save(lu.triangles);
    this->saved.pivots.save(lu.pivots);
  }
  kernels::LuFactors unpack_lu() {
    return {this->unpack_if_saved(this->saved.triangles),
            this->unpack_if_saved(this->saved.pivots)};
  }
};

/// `solve` for a stack of matrices b. `lu` holds the factors of `a`, or is empty.
Tensor solve_matrices(const Tensor& a, kernels::LuFactors lu, const Tensor& b,
                      kernels::SolveForm form);

struct SolveNode final : LuNode<2> {
  explicit SolveNode(kernels::SolveForm solved) : form(solved) { form.scaled_identity = false; }
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;

  kernels::SolveForm form;
};

struct InverseNode final : NodeOf<1, SavedResult> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
};

struct CholeskyNode final : NodeOf<1, SavedResult> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
};

struct DetNode final : Reducing<LuNode<1>> {
  void backward(BackwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
};

struct LogAbsDetNode final : Reducing<LuNode<1>> {
  void backward(BackwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
};

/// The sign of a complex determinant.
struct DetSignNode final : Reducing<LuNode<1>> {
  void backward(BackwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
};

/// The conjugate transpose of each matrix.
inline Tensor adjoint(const Tensor& a) { return swapaxes(conj(a), -1, -2); }

struct MatmulNode final : BilinearNode<2> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  Tensor per_sample_grad(const SampleStep& step) override;
};

struct CrossNode final : BilinearNode<2> {
  explicit CrossNode(int64_t of_vectors) : axis(of_vectors) {}
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;

  /// Negative.
  int64_t axis;
};

/// The inputs are x, weight and bias.
struct LinearNode final : BilinearNode<3> {
  void backward(BackwardStep& step) override;
  void jvp(ForwardStep& step) override;
  Coupling coupling(int64_t input, const Shape& operand) const override;
  Tensor per_sample_grad(const SampleStep& step) override;
};

}  // namespace tapegrad
