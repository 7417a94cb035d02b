#include <tapegrad/profiler.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "io/src/files/atomic_file.h"
#include "io/src/files/text.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"
#include "tensor/src/diagnostics/profile_recording.h"
#include "tensor/src/threads/thread_state.h"

namespace tapegrad {
namespace {

using Contents = detail::ProfileRecording::Contents;

/// The same in every locale.
std::string fixed(double value, int decimals) {
  char text[48];
  return {text, std::to_chars(text, std::end(text), value, std::chars_format::fixed, decimals).ptr};
}

std::string with_unit(int64_t bytes) {
  if (bytes < 1024) return join(bytes, " B");
  static constexpr std::array kUnits = {" KiB", " MiB", " GiB", " TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return fixed(amount, 1) + kUnits[unit];
}

std::string json_string(std::string_view name) {
  std::string text = "\"";
  for (const char c : is_utf8(name) ? std::string(name) : escaped(name)) {
    if (static_cast<unsigned char>(c) < 0x20) {
      text.append(c < 0x10 ? "\\u000" : "\\u001").push_back("0123456789abcdef"[c % 16]);
      continue;
    }
    if (c == '"' || c == '\\') text += '\\';
    text += c;
  }
  return text + '"';
}

const char* direction(bool backward) { return backward ? "backward" : "forward"; }

using TableRow = std::array<std::string, 7>;

/// The first two columns are text, and the rest numbers.
std::string aligned(const std::vector<TableRow>& rows) {
  const auto width_of = [](const std::string& cell) -> size_t {
    return std::count_if(cell.begin(), cell.end(), [](char c) { return (c & 0xC0) != 0x80; });
  };
  std::array<size_t, std::tuple_size_v<TableRow>> widths{};
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const TableRow& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      text += i < 2 ? row[i] + padding : padding + row[i];
      text += i + 1 < row.size() ? "  " : "\n";
    }
  }
  return text;
}

}  // namespace

ProfilerGuard::ProfilerGuard(const ProfilerOptions& options) {
  if (options.max_trace_events < 0) {
    throw ValueError(
        join("ProfilerGuard: max_trace_events is ", options.max_trace_events, "; use 0 or more"));
  }
  recording_ = detail::ProfileRecording::start(options.max_trace_events);
}

ProfilerGuard::~ProfilerGuard() { stop(); }

void ProfilerGuard::stop() noexcept { recording_->stop(); }

std::vector<OpProfile> ProfilerGuard::ops() const {
  std::map<std::pair<std::string_view, bool>, OpProfile> by_name;
  for (const auto& [key, totals] :
       recording_->read([](const Contents& all) { return all.totals; })) {
    OpProfile& op = by_name.try_emplace(key, OpProfile{key.first, key.second}).first->second;
    op.calls += totals.calls;
    op.seconds += static_cast<double>(totals.nanoseconds) * 1e-9;
    op.bytes += totals.bytes;
  }
  std::vector<OpProfile> ops;
  ops.reserve(by_name.size());
  for (auto& entry : by_name) ops.push_back(std::move(entry.second));
  std::sort(ops.begin(), ops.end(),
            [](const OpProfile& a, const OpProfile& b) { return a.seconds > b.seconds; });
  return ops;
}

std::string ProfilerGuard::table() const {
  const std::vector<OpProfile> profiles = ops();
  OpProfile total{"total"};
  for (const OpProfile& op : profiles) {
    total.calls += op.calls;
    total.seconds += op.seconds;
    total.bytes += op.bytes;
  }
  std::vector<TableRow> rows{
      {"op", "pass", "calls", "total ms", "share", "us a call", "allocated"}};
  const auto add_row = [&](const OpProfile& op, const char* pass) {
    rows.push_back(
        {escaped(op.name), pass, join(op.calls), fixed(op.seconds * 1e3, 3),
         fixed(total.seconds > 0 ? 100 * op.seconds / total.seconds : 0, 1) + "%",
         fixed(op.seconds * 1e6 / static_cast<double>(std::max<int64_t>(op.calls, 1)), 2),
         with_unit(op.bytes)});
  };
  for (const OpProfile& op : profiles) add_row(op, direction(op.backward));
  add_row(total, "");
  return aligned(rows);
}

std::string ProfilerGuard::chrome_trace() const {
  const auto microseconds = [](int64_t time) { return fixed(static_cast<double>(time) / 1e3, 3); };
  const Contents all = recording_->read([](const Contents& contents) { return contents; });
  std::string text = R"({"traceEvents":[)";
  for (const detail::ProfiledCall& call : all.calls) {
    text += join(&call == all.calls.data() ? "\n" : ",\n", R"({"name":)", json_string(call.name),
                 R"(,"cat":")", direction(call.backward), R"(","ph":"X","pid":1,"tid":1,"ts":)",
                 microseconds(call.start), R"(,"dur":)", microseconds(call.nanoseconds),
                 R"(,"args":{"bytes":)", call.bytes, "}}");
  }
  text += join("\n", R"(],"displayTimeUnit":"ns","droppedEvents":)", all.dropped, "}\n");
  return text;
}

void ProfilerGuard::save_chrome_trace(const Path& path) const {
  // Names errors without showing up in the profile, as an OpScope would.
  const ScopedValue name(thread_state.op, "save_chrome_trace");
  AtomicFile file(path);
  file.write(chrome_trace());
  file.commit();
}

}  // namespace tapegrad
