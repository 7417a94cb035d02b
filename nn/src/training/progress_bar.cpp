#include <sys/ioctl.h>
#include <tapegrad/nn/progress_bar.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <iostream>

#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::nn {
namespace {

constexpr double kSecondsBetweenDraws = 0.1;
constexpr size_t kBarLength = 24;
constexpr size_t kDefaultColumns = 80;

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// -1 for a stream that is not a standard one.
int descriptor_of(const std::ostream* stream) {
  if (stream == &std::cout) return STDOUT_FILENO;
  return stream == &std::cerr || stream == &std::clog ? STDERR_FILENO : -1;
}

bool is_terminal(const std::ostream* stream) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor_of(stream)) == 1 &&
         (kind == nullptr || std::string_view(kind) != "dumb");
}

/// Cuts a line short of the terminal's width, between characters: one that wraps cannot be redrawn.
std::string fitted(std::string line, const std::ostream* stream) {
  winsize window{};
  const bool known = ioctl(descriptor_of(stream), TIOCGWINSZ, &window) == 0 && window.ws_col > 0;
  size_t length = (known ? window.ws_col : kDefaultColumns) - 1;
  if (length >= line.size()) return line;
  while (length > 0 && (static_cast<unsigned char>(line[length]) & 0xC0) == 0x80) --length;
  line.resize(length);
  return line;
}

/// Users' text must not move the cursor or start a line of its own.
std::string without_controls(std::string text) {
  for (char& c : text) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') c = ' ';
  }
  return text;
}

std::string minutes_and_seconds(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(std::round(seconds), 1e15));
  return join(whole / 60, whole % 60 < 10 ? ":0" : ":", whole % 60);
}

/// `done * parts / total`, rounded down.
int64_t share_of(int64_t done, int64_t total, int64_t parts) {
  if (done == total) return parts;
  return static_cast<int64_t>(static_cast<double>(done) * static_cast<double>(parts) /
                              static_cast<double>(total));
}

}  // namespace

ProgressBar::ProgressBar(int64_t total, ProgressBarOptions options)
    : total_(total),
      options_(std::move(options)),
      done_(options_.initial),
      started_at_(seconds_now()),
      drawn_count_(done_) {
  const OpScope scope("ProgressBar");
  if (done_ < 0 || done_ > total || options_.log_lines < 1) {
    fail<ValueError>("total is ", total, ", initial ", done_, " and log_lines ", options_.log_lines,
                     "; it needs 0 <= initial <= total and at least one line");
  }
  options_.log_lines = std::min({options_.log_lines, total, int64_t{INT32_MAX}});
  if (options_.stream == nullptr) options_.stream = &std::cerr;
  if (!options_.interactive) options_.interactive = is_terminal(options_.stream);
}

ProgressBar::~ProgressBar() {
  try {
    finish();
  } catch (const std::exception&) {
    // A stream that has failed must not end the program from here.
    return;
  }
}

void ProgressBar::advance(std::string_view note) {
  if (options_.quiet || done_ == total_) return;
  ++done_;
  note_ = note;
  if (done_ == total_) return finish();
  if (*options_.interactive) {
    const double now = seconds_now();
    if (drawn_count_ == options_.initial || now - drawn_at_ >= kSecondsBetweenDraws) draw(now);
  } else if (share_of(done_, total_, options_.log_lines) >
             share_of(done_ - 1, total_, options_.log_lines)) {
    draw(seconds_now());
  }
}

void ProgressBar::finish() {
  if (options_.quiet) return;
  options_.quiet = true;
  if (drawn_count_ != done_) draw(seconds_now());
  if (*options_.interactive && done_ != options_.initial) *options_.stream << std::endl;
}

void ProgressBar::draw(double now) {
  drawn_at_ = now;
  drawn_count_ = done_;
  std::string line = options_.label.empty() ? "" : options_.label + " ";
  if (*options_.interactive) {
    const auto filled = static_cast<size_t>(share_of(done_, total_, kBarLength));
    line += join("[", std::string(filled, '#'), std::string(kBarLength - filled, '-'), "] ");
  }
  const double elapsed = now - started_at_;
  line += join(done_, "/", total_, "  ", minutes_and_seconds(elapsed));
  if (done_ < total_) {
    const double each = elapsed / static_cast<double>(done_ - options_.initial);
    line += join(", ", minutes_and_seconds(each * static_cast<double>(total_ - done_)), " left");
  }
  if (!note_.empty()) line += "  " + note_;
  line = without_controls(std::move(line));
  *options_.stream << (*options_.interactive ? join("\r", fitted(line, options_.stream), "\x1b[K")
                                             : line + "\n")
                   << std::flush;
}

}  // namespace tapegrad::nn
