// Compiled by check.cmake, and never run. A line that ends in "warning: TEXT" or "error: TEXT" must
// get that advice from the compiler, and no other line may get any.

#include <tapegrad/tapegrad.h>

#include <atomic>
#include <cstddef>

namespace tg = tapegrad;
namespace nn = tapegrad::nn;
using tg::Slice;
using tg::Tensor;

#ifdef WITH_MISTAKES
void wrong_arguments(Tensor x, tg::optim::SGD& sgd, bool flag, float share) {
  x = nn::dropout(x, true);                      // warning: dropout(x, 0.5, training)
  x = nn::dropout(x, flag, share);               // warning: dropout(x, 0.5, training)
  x = nn::Dropout(true)(x);                      // warning: Dropout(0.5)
  x = nn::LeakyReLU(true)(x);                    // warning: LeakyReLU()
  x = nn::ELU(true)(x);                          // warning: ELU()
  x = tg::sort(x, flag);                         // warning: sort(x, -1, {.descending = true})
  x = tg::argsort(x, true);                      // warning: argsort(x, -1, {.descending = true})
  x = tg::topk(x, 0.9).values;                   // warning: k is a count
  x = tg::topk(x, share, true, {false}).values;  // warning: k is a count
  x = tg::topk(x, 3, false).values;              // warning: topk(x, k, -1, {.largest = false})
  x = tg::cumprod(x, true);                      // warning: this is the axis
  x = tg::cumsum(x, true);                       // warning: this is the axis
  x = tg::multinomial(x, true);                  // warning: {.replacement = true}
  x = tg::conv2d(x, x, {}, {.padding = true});   // warning: number of pixels
  x = tg::max_pool2d(x, share);                  // warning: number of pixels
  sgd.set_lr(0, 0.05);                           // warning: set_lr(lr, group)
  x = x[{Slice(), {{0, 2}}}];                    // warning: tensor({a, b})
  x.at({{{0, x.size(0), 2}}, 1}) = 0;            // warning: tensor({a, b})
}

void dropped_results(const Tensor& x, const Tensor& index, const tg::optim::SGD& sgd) {
  x.to(tg::DType::Float64);  // warning: x = x.to(dtype)
  x.detach();                // warning: x = x.detach()
  x.contiguous();            // warning: x = x.contiguous()
  x.requires_grad();         // warning: x.requires_grad_()
  tg::scatter(x, index, x);  // warning: op_(x, ...)
  tg::clip(x, 0, 1);         // warning: op_(x, ...)
  tg::sort(x);               // warning: x = op(x, ...)
  tg::reshape(x, {-1});      // warning: x = op(x, ...)
  nn::dropout(x);            // warning: x = op(x, ...)
  sgd.lr(1);                 // warning: set_lr(lr)
  tg::ProfilerGuard();       // warning: name the guard
  tg::NoGradGuard();         // warning: nodiscard
}

void writes_to_temporaries(const Tensor& x) {
  x[0] = x[1];  // error: x.at(i) = v
  x[0] = 1;     // error: x.at(i) = v
  x[0] += 1;    // error: x.at(i) += v
}
#endif

void right_spellings(Tensor x, const Tensor& index, tg::optim::SGD& sgd, size_t n, int i) {
  enum Axis { kRows };
  const std::atomic<int> shared{1};
  for (const Tensor& y : {nn::dropout(x, 0),
                          nn::dropout(x, 0.5F, false),
                          nn::dropout(x, {}),
                          nn::Dropout(0)(x),
                          nn::LeakyReLU(1)(x),
                          nn::ELU(1.0F)(x),
                          tg::sort(x, n),
                          tg::sort(x, {}, {true}),
                          tg::argsort(x, kRows),
                          tg::argsort(x, shared),
                          tg::topk(x, n, i).values,
                          tg::cumsum(x, 0),
                          tg::multinomial(x, 2U),
                          tg::index_fill(x, index, 0, true),
                          tg::put_along_axis(x, index, 0.5, i),
                          tg::max_pool2d(x, 2),
                          tg::max_pool2d(x, {2, 3}),
                          x[{0, 2}],
                          x[{Slice(), {0}}],
                          x[{Slice(0, 2), true}],
                          x[{0, {{1, {}}}}],
                          x[{Slice(), tg::tensor({0, 2})}]}) {
    x = y;
  }
  sgd.set_lr(1);
  sgd.set_lr(0.05, n);
  tg::scatter_(x, index, x);
  x.requires_grad_();
  x.at(0) = x[1];
  Tensor (*const typed)(const Tensor&, double, bool) = nn::dropout;
  const auto by_name = tg::softmax;
  x = by_name(typed(x, 0, true), 0);
}
