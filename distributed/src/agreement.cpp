#include "distributed/src/agreement.h"

#include <algorithm>
#include <sstream>
#include <string_view>

namespace tapegrad::detail {
namespace {

/// Sent instead of a hash by a rank that is leaving. No hash is negative.
constexpr int64_t kLeaving = -1;

/// The first byte of a statement: which error to throw if ranks differ in it.
enum Topic : char { kValue = 'v', kShape = 's', kDType = 'd' };

/// Statements such as "has 'bias' of shape [3]", each after its topic and before a NUL.
std::string describe(const std::string& call, const nn::NamedTensors& tensors,
                     const std::string& settings) {
  std::ostringstream text;
  const auto state = [&](Topic topic, const auto&... parts) {
    ((text << static_cast<char>(topic)) << ... << parts) << '\0';
  };
  state(kValue, "calls ", call, settings.empty() ? "" : " with ", settings);
  state(kValue, "has ", tensors.size(), " tensors");
  for (const auto& [name, x] : tensors) {
    state(kValue, "has ", name.c_str(), x.defined() ? "" : " undefined");
    if (!x.defined()) continue;
    state(kShape, "has ", name.c_str(), " of shape ", x.shape());
    state(kDType, "has ", name.c_str(), " of dtype ", x.dtype());
  }
  return text.str();
}

/// FNV-1a, which unlike std::hash is the same with every standard library.
int64_t hash_of(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return static_cast<int64_t>(hash >> 1);
}

std::string text_of_rank(Channel& channel, std::string text, int64_t root) {
  auto length = static_cast<int64_t>(text.size());
  channel.broadcast(&length, sizeof length, root);
  text.resize(length);
  channel.broadcast(text.data(), length, root);
  return text;
}

[[noreturn]] void fail_difference(Channel& channel, const std::string& own, int64_t other_rank,
                                  const std::string& call) {
  const std::string first = text_of_rank(channel, own, 0);
  const std::string other = text_of_rank(channel, own, other_rank);
  const auto differs = std::mismatch(first.begin(), first.end(), other.begin(), other.end()).first;
  const size_t start = std::string_view(first.begin(), differs).rfind('\0') + 1;
  const std::string message = call + ": rank 0 " + &first[start + 1] + ", but rank " +
                              std::to_string(other_rank) + " " + &other[start + 1] +
                              "; all ranks must agree";
  if (first[start] == kShape) throw ShapeError(message);
  if (first[start] == kDType) throw DTypeError(message);
  throw ValueError(message);
}

}  // namespace

void agree(Channel& channel, const std::string& call, const nn::NamedTensors& tensors,
           const std::string& settings) {
  if (!channel.is_open()) {
    throw Error(call + ": a rank has left the World, or MPI has ended, or this is a forked child");
  }
  const std::string own = describe(call, tensors, settings);
  const std::vector<int64_t> hashes = channel.all_gather_numbers({hash_of(own)});
  if (const auto left = std::ranges::find(hashes, kLeaving); left != hashes.end()) {
    channel.close();
    throw Error(call + ": rank " + std::to_string(left - hashes.begin()) +
                " has left the World; it failed, or made fewer calls");
  }
  const auto other = std::ranges::find_if(hashes, [&](int64_t hash) { return hash != hashes[0]; });
  if (other != hashes.end()) fail_difference(channel, own, other - hashes.begin(), call);
  const auto undefined = std::ranges::find_if(tensors, [](auto& x) { return !x.second.defined(); });
  if (undefined != tensors.end()) {
    throw ValueError(call + ": " + undefined->first + " is undefined; assign it a value first");
  }
}

void leave(Channel& channel) {
  if (channel.is_open()) channel.all_gather_numbers({kLeaving});
  channel.close();
}

}  // namespace tapegrad::detail
