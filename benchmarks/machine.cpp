// The limits of this machine, as a worker: how fast it copies memory, and how fast it multiplies
// and adds.

#include <hwy/aligned_allocator.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "benchmarks/worker/numbers.h"
#include "benchmarks/worker/serve.h"

namespace bench {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Step = std::function<std::vector<float>()>;

/// Runs `share(thread)` on each thread. A step is long enough to hide the cost of starting them.
Step on_threads(int64_t threads, const std::function<float(int64_t)>& share) {
  return [=] {
    std::vector<float> results(threads);
    std::vector<std::thread> others;
    for (int64_t i = 1; i < threads; ++i) others.emplace_back([&, i] { results[i] = share(i); });
    results[0] = share(0);
    for (std::thread& other : others) other.join();
    return results;
  };
}

Step copy(int64_t threads, int64_t bytes) {
  const int64_t each = bytes / threads / 4096 * 1024;
  const std::shared_ptr<float[]> memory = hwy::AllocateAligned<float>(2 * threads * each);
  std::fill_n(memory.get(), 2 * threads * each, 1.0F);
  return on_threads(threads, [=](int64_t thread) {
    const hn::ScalableTag<float> tag;
    const float* from = memory.get() + 2 * thread * each;
    float* to = memory.get() + (2 * thread + 1) * each;
    for (size_t i = 0; i < static_cast<size_t>(each); i += hn::Lanes(tag)) {
      hn::Stream(hn::Load(tag, from + i), tag, to + i);
    }
    hwy::FlushStream();
    return to[0];
  });
}

/// One independent chain for each argument: enough of them hide the latency of a multiply-add.
template <class... Vectors>
float run_chains(int64_t flops, Vectors... chains) {
  const hn::ScalableTag<float> tag;
  const auto factor = hn::Set(tag, 0.999F);
  const auto each_turn = static_cast<int64_t>(2 * hn::Lanes(tag) * sizeof...(chains));
  for (int64_t done = 0; done < flops; done += each_turn) {
    ((chains = hn::MulAdd(chains, factor, factor)), ...);
  }
  return (hn::GetLane(hn::SumOfLanes(tag, chains)) + ...);
}

Step multiply_add(int64_t threads, int64_t flops) {
  return on_threads(threads, [=](int64_t thread) {
    const auto from = [&](int i) {
      return hn::Iota(hn::ScalableTag<float>(), static_cast<float>(thread + i));
    };
    return run_chains(flops / threads, from(0), from(1), from(2), from(3), from(4), from(5),
                      from(6), from(7), from(8), from(9), from(10), from(11));
  });
}

Step prepare(const Arguments& arguments) {
  const auto kind = arguments.is("kind", "copy") ? copy : multiply_add;
  return kind(arguments["threads"], arguments["amount"]);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::serve(argc, argv, bench::prepare,
                      [](float result) { return bench::checksum_of(&result, 1); });
}
