#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

namespace tapegrad::nn {

struct ProgressBarOptions {
  std::string label = {};
  /// How much was done before, as in a resumed run.
  int64_t initial = 0;
  /// Where to write; standard error if null. It must outlive the bar.
  std::ostream* stream = nullptr;
  /// Redraws one line. By default, only if the stream is standard output or error on a terminal.
  std::optional<bool> interactive = std::nullopt;
  /// How many plain lines are written otherwise, at even intervals.
  int64_t log_lines = 10;
  /// Writes nothing, as suits all ranks but one.
  bool quiet = false;
};

/// Shows how far a loop has come: a bar on a terminal, and plain lines in a log.
class ProgressBar {
 public:
  explicit ProgressBar(int64_t total, ProgressBarOptions options = {});
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// Counts one more step as done. The note, such as the loss, is shown after the bar.
  void advance(std::string_view note = {});

  /// Ends the line, so that other output can follow. The last step and the destructor do this too.
  void finish();

 private:
  void draw(double now);

  int64_t total_;
  ProgressBarOptions options_;
  int64_t done_;
  std::string note_;
  double started_at_;
  double drawn_at_ = 0;
  int64_t drawn_count_;
};

}  // namespace tapegrad::nn
