#pragma once

#include <tapegrad/nn/checkpoint.h>

#include <cstdint>
#include <fstream>
#include <string>

namespace example {

/// Writes `step,loss` rows to a CSV file, or nothing if the path is empty.
class LossCurve {
 public:
  /// A run that resumes at `first_step` keeps the file's rows before that.
  explicit LossCurve(std::string path, int64_t first_step = 0);

  /// Throws if the loss is not finite, since training cannot recover from that.
  void add(int64_t step, double loss);

 private:
  void check_written();

  std::string path_;
  std::ofstream file_;
};

/// Saves and resumes a run, or does nothing if the path is empty. `settings` are the numbers that
/// shape the run: resuming with others is an error.
class Checkpointer {
 public:
  Checkpointer(std::string path, tapegrad::nn::Module& model, tapegrad::optim::Optimizer& optimizer,
               tapegrad::nn::Counters settings);

  /// Loads the checkpoint if there is one. Returns the number of steps already taken.
  int64_t resume();

  void save(int64_t steps_taken) const;

 private:
  std::string path_;
  tapegrad::nn::Module& model_;
  tapegrad::optim::Optimizer& optimizer_;
  tapegrad::nn::Counters settings_;
};

}  // namespace example
