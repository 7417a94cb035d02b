#include "support/training.h"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "support/text.h"

namespace example {

LossCurve::LossCurve(std::string path, int64_t first_step) : path_(std::move(path)) {
  if (path_.empty()) return;
  std::string kept;
  if (first_step > 0) {
    std::ifstream earlier(path_);
    for (std::string line; std::getline(earlier, line) && !earlier.eof();) {
      const std::optional<int64_t> step = parse_integer(line.substr(0, line.find(',')));
      if (step && *step < first_step) kept += line + "\n";
    }
  }
  file_.open(path_);
  file_ << "step,loss\n" << kept;
  check_written();
}

void LossCurve::add(int64_t step, double loss) {
  if (!path_.empty()) {
    file_ << step << ',' << loss << '\n';
    check_written();
  }
  if (!std::isfinite(loss)) {
    throw std::runtime_error("the loss is " + std::to_string(loss) + " at step " +
                             std::to_string(step) + "; try a lower --lr");
  }
}

void LossCurve::check_written() {
  if (!file_.flush()) {
    throw tapegrad::FileError("cannot write '" + path_ + "': " + std::strerror(errno));
  }
}

Checkpointer::Checkpointer(std::string path, tapegrad::nn::Module& model,
                           tapegrad::optim::Optimizer& optimizer, tapegrad::nn::Counters settings)
    : path_(std::move(path)),
      model_(model),
      optimizer_(optimizer),
      settings_(std::move(settings)) {}

int64_t Checkpointer::resume() {
  if (path_.empty() || !file_exists(path_)) return 0;
  const double asked_lr = optimizer_.lr();
  tapegrad::nn::Counters saved = tapegrad::nn::load_checkpoint(path_, model_, optimizer_);
  std::string changes;
  for (const auto& [name, value] : settings_) {
    if (saved[name] == value) continue;
    changes += name + " " + std::to_string(saved[name]) + ", not " + std::to_string(value) + "; ";
  }
  if (optimizer_.lr() != asked_lr) changes += "--lr " + std::to_string(optimizer_.lr()) + "; ";
  if (!changes.empty()) {
    throw tapegrad::FileError("'" + path_ + "' is from a run with " + changes +
                              "resume with the same, or name another checkpoint");
  }
  return saved["step"];
}

void Checkpointer::save(int64_t steps_taken) const {
  if (path_.empty()) return;
  tapegrad::nn::Counters counters = settings_;
  counters["step"] = steps_taken;
  tapegrad::nn::save_checkpoint(path_, model_, optimizer_, counters);
}

}  // namespace example
