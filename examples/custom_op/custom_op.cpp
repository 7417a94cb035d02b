// Adds an op to tapegrad from outside: RMS normalisation of each row, with its own parallel kernels
// for forward and backward. Checks it against finite differences and against built-in ops.

#include <tapegrad/tapegrad.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <vector>

namespace tg = tapegrad;

namespace {

using Tensors = std::vector<tg::Tensor>;

constexpr double kEps = 1e-6;

/// Calls `body(offset, width)` for each row of a contiguous matrix, on tapegrad's threads.
template <class Body>
void for_each_row(const tg::Tensor& matrix, const Body& body) {
  const int64_t width = matrix.size(1);
  const int64_t rows_a_run = 1 + 16384 / std::max<int64_t>(width, 1);
  tg::parallel_for(matrix.size(0), rows_a_run, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row * width, width);
  });
}

template <class T>
double mean_product(const T* a, const T* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum / static_cast<double>(count);
}

template <class T>
tg::Tensor forward_kernel(const tg::Tensor& input) {
  tg::Tensor output = tg::empty_like(input);
  const T* x = input.data<const T>();
  T* y = output.data<T>();
  for_each_row(input, [=](int64_t first, int64_t width) {
    const double scale = 1 / std::sqrt(mean_product(x + first, x + first, width) + kEps);
    for (int64_t i = first; i < first + width; ++i) y[i] = static_cast<T>(x[i] * scale);
  });
  return output;
}

template <class T>
tg::Tensor backward_kernel(const tg::Tensor& input, const tg::Tensor& out_grad) {
  tg::Tensor in_grad = tg::empty_like(input);
  const T* x = input.data<const T>();
  const T* dy = out_grad.data<const T>();
  T* dx = in_grad.data<T>();
  for_each_row(input, [=](int64_t first, int64_t width) {
    const double mean_square = mean_product(x + first, x + first, width) + kEps;
    const double along_x = mean_product(dy + first, x + first, width) / mean_square;
    const double scale = 1 / std::sqrt(mean_square);
    for (int64_t i = first; i < first + width; ++i) {
      dx[i] = static_cast<T>((dy[i] - x[i] * along_x) * scale);
    }
  });
  return in_grad;
}

bool is_double(const tg::Tensor& x) { return x.dtype() == tg::DType::Float64; }

/// Divides each row of a Float32 or Float64 matrix by its root mean square. gradcheck works on
/// Float64 copies, so an op needs that kernel to be checked.
tg::Tensor rms_norm(const tg::Tensor& matrix) {
  static const tg::CustomOp op(
      "rms_norm",
      [](tg::CustomContext& context, const Tensors& inputs) -> Tensors {
        const tg::Tensor& x = inputs[0];
        context.save_for_backward({x});
        return {is_double(x) ? forward_kernel<double>(x) : forward_kernel<float>(x)};
      },
      [](tg::CustomContext& context, const Tensors& out_grads) -> Tensors {
        const tg::Tensor& x = context.saved_tensors()[0];
        return {is_double(x) ? backward_kernel<double>(x, out_grads[0])
                             : backward_kernel<float>(x, out_grads[0])};
      });
  if (matrix.ndim() != 2) throw tg::ShapeError("rms_norm: it needs a matrix");
  return op({matrix.contiguous()})[0];
}

}  // namespace

int main() {
  const auto report =
      tg::gradcheck([](const Tensors& in) { return rms_norm(in[0]); }, {tg::randn({4, 5})});
  std::cout << report << '\n';

  // Large enough for several threads, and strided.
  const tg::Tensor x = tg::transpose(tg::randn({256, 512})).requires_grad_();
  const tg::Tensor out_grad = tg::randn(x.shape());
  const tg::Tensor ours = rms_norm(x);
  const tg::Tensor composed = x * tg::rsqrt(tg::mean(x * x, 1, true) + kEps);
  const bool agrees =
      tg::allclose(ours, composed, {.atol = 1e-5}) &&
      tg::allclose(tg::grad(ours, x, {.grad_outputs = {out_grad}})[0],
                   tg::grad(composed, x, {.grad_outputs = {out_grad}})[0], {.atol = 1e-5});
  std::cout << "values and gradients " << (agrees ? "match" : "differ from")
            << " those of the built-in ops\n";
  return report && agrees ? 0 : 1;
}
