// What the host program may do around the library: end, change its arithmetic, use Highway.

#include <hwy/targets.h>
#include <pthread.h>
#include <tapegrad/tapegrad.h>

#include <atomic>
#include <cfenv>
#include <cmath>
#include <cstdlib>
#include <thread>

#include "tests/support/expect.h"
#include "tests/support/sanitizers.h"
#include "tests/threads/child_process.h"

#if HWY_ARCH_X86
#include <pmmintrin.h>
#endif

namespace test {
namespace {

bool trains_under_a_profiler() {
  const tg::ProfilerGuard profiler;
  const tg::Tensor w = tg::ones({200'000}).requires_grad_();
  tg::sum(w * w + tg::rand({1})).backward();
  return w.grad()[7].item<int>() == 2 && !profiler.ops().empty() &&
         throws<tg::OutOfMemoryError>([] { tg::empty({int64_t{1} << 56}); });
}

TEST(Host, MayCallFromAStaticDestructor) {
  in_new_process([] {
    static const struct Last {
      ~Last() {
        if (!trains_under_a_profiler()) std::_Exit(1);
      }
    } last;
    tg::set_num_threads(2);
    EXPECT_TRUE(trains_under_a_profiler());
  });
}

TEST(Host, MayCallWhileAThreadEnds) {
  in_new_process([] {
    static std::atomic<int> passed = 0;
    tg::set_num_threads(2);
    EXPECT_TRUE(trains_under_a_profiler());
    const int64_t live_bytes = tg::memory_stats().live_bytes;
    pthread_key_t key{};
    ASSERT_EQ(pthread_key_create(&key, [](void*) { passed += trains_under_a_profiler(); }), 0);
    for (const bool is_first_call : {true, true, false, false}) {
      std::thread([&] {
        pthread_setspecific(key, &key);
        if (!is_first_call) trains_under_a_profiler();
      }).join();
    }
    EXPECT_EQ(passed, 4);
    EXPECT_EQ(tg::memory_stats().live_bytes, live_bytes);
  });
}

/// A second thread must compute `factor * b` as this one does, which is not as `usual`.
void expect_workers_to_follow(float factor, float b, float usual) {
  // Keeps the compiler from doing the arithmetic.
  const volatile float a = factor;
  const float own = a * b;
  EXPECT_NE(own, usual);
  std::atomic<int> arrived = 0;
  tg::parallel_for(2, 1, [&](int64_t, int64_t) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
    EXPECT_EQ(a * b, own);
  });
}

TEST(Host, FloatingPointModesReachTheWorkers) {
  in_new_process([] {
    tg::set_num_threads(2);
    constexpr float kOdd = 1 + 0x1p-23F;
    const tg::Tensor odd = tg::full({1 << 20}, kOdd);
    const tg::Tensor usual = odd * odd;
    std::thread([&] {
      std::fesetround(FE_UPWARD);
      expect_workers_to_follow(kOdd, kOdd, 1 + 0x1p-22F);
      EXPECT_TRUE(is_identical(odd * odd, tg::full({1 << 20}, 1 + 0x3p-23F)));
      EXPECT_EQ(std::fegetround(), FE_UPWARD);
    }).join();
    EXPECT_TRUE(is_identical(odd * odd, usual));
#if HWY_ARCH_X86
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
    expect_workers_to_follow(0x1p-140F, 0x1p100F, 0x1p-40F);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_OFF);
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    expect_workers_to_follow(0x1p-100F, 0x1p-40F, 0x1p-140F);
    EXPECT_TRUE(is_identical(tg::full({1 << 20}, 1e-30) * 1e-10, tg::zeros({1 << 20})));
#endif
  });
}

#if HWY_ARCH_X86
TEST(Host, FloatingPointModesLeaveNoTraceInLaterResults) {
  in_new_process([] {
    const tg::Tensor x = tg::full({1 << 16}, 0x1p-130, tg::DType::BFloat16);
    const auto first_result = [&] { return tg::log2(x)[0].item<double>(); };
    for (int round = 0; round < 2; ++round) {
      _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
      EXPECT_TRUE(std::isinf(first_result()));
      _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_OFF);
      EXPECT_EQ(first_result(), -130);
    }
  });
}

class HostHighway : public testing::Test {
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "sanitizer builds have no SSE4 kernels";
    if ((HWY_STATIC_TARGET <= HWY_SSE4) || !__builtin_cpu_supports("avx2")) {
      GTEST_SKIP() << "needs a portable build on a CPU with AVX2";
    }
  }
};

/// AVX2 fuses the second product with the sum, and SSE4 rounds it first.
bool products_are_fused() {
  constexpr float kOdd = 1 + 0x1p-23F;
  const tg::Tensor a = tg::broadcast_to(tg::tensor({-kOdd, kOdd}), {64, 2}).clone();
  return tg::matmul(a, tg::full({2, 64}, kOdd))[{0, 0}].item<float>() != 0;
}

TEST_F(HostHighway, IsNotCappedAndLiftsNoCap) {
  in_new_process([] {
    setenv("TAPEGRAD_ISA", "sse4", 1);
    const int64_t targets = hwy::SupportedTargets();
    const size_t choice = hwy::GetChosenTarget().GetIndex();
    EXPECT_FALSE(products_are_fused());
    EXPECT_EQ(hwy::GetChosenTarget().GetIndex(), choice);
    EXPECT_EQ(hwy::SupportedTargets(), targets);
    EXPECT_FALSE(products_are_fused());
  });
}

TEST_F(HostHighway, KeepsItsCapToItself) {
  in_new_process([] {
    setenv("TAPEGRAD_ISA", "avx2", 1);
    hwy::DisableTargets(HWY_SSE4 - 1);
    hwy::GetChosenTarget().Update(hwy::SupportedTargets());
    const size_t choice = hwy::GetChosenTarget().GetIndex();
    EXPECT_TRUE(products_are_fused());
    EXPECT_EQ(hwy::GetChosenTarget().GetIndex(), choice);
    EXPECT_EQ(hwy::SupportedTargets() & HWY_AVX2, 0);
  });
}
#endif

}  // namespace
}  // namespace test
