#pragma once

#include <algorithm>
#include <chrono>
#include <exception>
#include <iostream>
#include <vector>

#include "benchmarks/worker/arguments.h"

// A worker runs the one workload that its command line describes. It prints a line with the
// checksums of step number `checked_step`. After that, each number of seconds on its input asks for
// one round, and is answered with the median seconds of a step.
namespace bench {

template <class Step>
double median_seconds(const Step& step, double budget) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  double spent = 0;
  // Three steps make a median, unless they would overrun the round by far.
  while (times.empty() || spent < budget || (times.size() < 3 && spent < 3 * budget)) {
    const auto start = Clock::now();
    step();
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    spent += times.back();
  }
  std::sort(times.begin(), times.end());
  return (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2;
}

/// `prepare(arguments)` gives the step, which returns the results that `checksum` takes one by one.
template <class Prepare, class Sum>
int serve(int argc, char** argv, const Prepare& prepare, const Sum& checksum) {
  try {
    const Arguments arguments(argc, argv);
    std::cout.precision(17);
    const auto step = prepare(arguments);
    for (int64_t done = 1; done < arguments["checked_step"]; ++done) step();
    for (const auto& result : step()) {
      const auto [projection, norm] = checksum(result);
      std::cout << projection << ' ' << norm << ' ';
    }
    std::cout << std::endl;
    for (double budget = 0; std::cin >> budget;) {
      std::cout << median_seconds(step, budget) << std::endl;
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace bench
