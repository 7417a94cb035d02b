#include <tapegrad/arrays.h>
#include <tapegrad/maths.h>
#include <tapegrad/nn/checkpoint.h>
#include <tapegrad/random.h>

#include <algorithm>
#include <charconv>
#include <string_view>

#include "nn/src/modules/state_load.h"
#include "nn/src/optim/parameter_state.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/fail.h"
#include "tensor/src/diagnostics/op_scope.h"

// Note [Checkpoint format]
// Tensors are "model.NAME" and "optimizer.NAME". The metadata holds, as decimal text, the version,
// the generator's state and "counter.NAME". safetensors has no Complex128, so such a tensor is
// stored as Float64 pairs and marked by the metadata key "complex128.TENSOR". "optimizer.kind"
// names the optimizer; the first release neither wrote nor read it.
//
// Metadata that an older reader may ignore needs no new version. Any other change does, and every
// older version stays readable. A file gets the lowest version that describes it, so that older
// readers open what they can: 2 only with master copies, or the state of a custom optimizer.
namespace tapegrad::nn {
namespace {

constexpr int64_t kVersion = 2;
constexpr const char* kVersionKey = "tapegrad.checkpoint";
constexpr const char* kKindKey = "optimizer.kind";
constexpr const char* kSeedKey = "random.seed";
constexpr const char* kOffsetKey = "random.offset";
constexpr std::string_view kModel = "model.";
constexpr std::string_view kOptimizer = "optimizer.";
constexpr std::string_view kCounter = "counter.";
constexpr std::string_view kPairs = "complex128.";

void add_section(SafetensorsFile& file, std::string_view prefix, const TensorMap& state) {
  for (const auto& [name, x] : state) {
    const bool as_pairs = x.dtype() == DType::Complex128;
    if (as_pairs) file.metadata.emplace(join(kPairs, prefix, name), "pairs");
    file.tensors.emplace(join(prefix, name), as_pairs ? stack({real(x), imag(x)}, -1) : x);
  }
}

Tensor from_pairs(const std::string& name, const Tensor& pairs) {
  if (pairs.dtype() != DType::Float64 || pairs.ndim() == 0 || pairs.size(-1) != 2) {
    fail<ValueError>("'", name, "' is marked as complex, but is ", pairs.dtype(), " of shape ",
                     pairs.shape());
  }
  Tensor x = allocate(subshape(pairs.shape(), 0, pairs.ndim() - 1), DType::Complex128);
  std::copy_n(bytes_of(pairs), x.numel() * element_size(x.dtype()), bytes_of(x));
  return x;
}

TensorMap section(const SafetensorsFile& file, std::string_view prefix) {
  TensorMap state;
  for (const auto& [name, x] : file.tensors) {
    if (!name.starts_with(prefix)) continue;
    const bool as_pairs = file.metadata.contains(join(kPairs, name));
    state.emplace(name.substr(prefix.size()), as_pairs ? from_pairs(name, x) : x);
  }
  return state;
}

template <class Integer>
Integer number_at(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) fail<ValueError>("'", key, "' is missing from the metadata");
  const std::string& text = found->second;
  Integer number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size()) {
    fail<ValueError>("'", key, "' in the metadata is not a whole number in range");
  }
  return number;
}

void check_version(const Metadata& metadata) {
  if (!metadata.contains(kVersionKey)) {
    fail<ValueError>("it is not a checkpoint; for plain weights use load_safetensors");
  }
  const auto version = number_at<int64_t>(metadata, kVersionKey);
  if (version < 1 || version > kVersion) {
    fail<ValueError>("it has format version ", version, ", and this tapegrad reads up to ",
                     kVersion, version > kVersion ? "; use a newer tapegrad" : "");
  }
}

int64_t lowest_version(const std::string& kind, const TensorMap& optimizer_state) {
  const std::string master = join(".", detail::kMasterEntry);
  const bool has_masters =
      std::any_of(optimizer_state.begin(), optimizer_state.end(),
                  [&](const auto& entry) { return entry.first.ends_with(master); });
  return has_masters || kind.starts_with(detail::kCustomKindPrefix) ? 2 : 1;
}

void check_kind(const Metadata& metadata, const optim::Optimizer& optimizer) {
  const std::string& kind = detail::OptimizerAccess::kind(optimizer);
  const auto saved = metadata.find(kKindKey);
  if (saved == metadata.end() || saved->second == kind) return;
  fail<ValueError>("it holds the state of ", saved->second, ", but the optimizer is ", kind,
                   "; resume with ", saved->second,
                   ", or pass no optimizer to load the model alone");
}

Counters restore(const SafetensorsFile& file, Module& model, optim::Optimizer* optimizer,
                 CallSite site) {
  check_version(file.metadata);
  if (optimizer != nullptr) check_kind(file.metadata, *optimizer);
  const GeneratorState random_state = {number_at<uint64_t>(file.metadata, kSeedKey),
                                       number_at<uint64_t>(file.metadata, kOffsetKey)};
  Counters counters;
  for (const auto& entry : file.metadata) {
    if (!entry.first.starts_with(kCounter)) continue;
    counters[entry.first.substr(kCounter.size())] = number_at<int64_t>(file.metadata, entry.first);
  }
  WriteBatch load = prepare_load(model, section(file, kModel), site);
  if (optimizer != nullptr) {
    // The last thing that can fail, and it does so as a whole.
    optimizer->load_state_dict(section(file, kOptimizer));
    default_generator().set_state(random_state);
  }
  load.commit();
  return counters;
}

Counters load(const Path& path, Module& model, optim::Optimizer* optimizer, CallSite site) {
  const OpScope scope("load_checkpoint");
  const SafetensorsFile file = load_safetensors_with_metadata(path);
  try {
    return restore(file, model, optimizer, site);
  } catch (const TieError&) {
    throw;
  } catch (const ValueError& error) {
    // An error from a custom optimizer's code lacks this op's name.
    const std::string start = join(current_op(), ": ");
    std::string_view cause = error.what();
    if (cause.starts_with(start)) cause.remove_prefix(start.size());
    fail<FileError>("cannot use '", path.string(), "': ", cause);
  }
}

}  // namespace

void save_checkpoint(const Path& path, const Module& model, const optim::Optimizer& optimizer,
                     const Counters& counters) {
  const OpScope scope("save_checkpoint");
  const GeneratorState random_state = default_generator().state();
  const std::string& kind = detail::OptimizerAccess::kind(optimizer);
  const TensorMap optimizer_state = optimizer.state_dict();
  SafetensorsFile file;
  file.metadata = {{kVersionKey, std::to_string(lowest_version(kind, optimizer_state))},
                   {kKindKey, kind},
                   {kSeedKey, std::to_string(random_state.seed)},
                   {kOffsetKey, std::to_string(random_state.offset)}};
  for (const auto& [name, value] : counters) {
    file.metadata.emplace(join(kCounter, name), std::to_string(value));
  }
  add_section(file, kModel, model.state_dict());
  add_section(file, kOptimizer, optimizer_state);
  save_safetensors(path, file.tensors, {.metadata = file.metadata});
}

Counters load_checkpoint(const Path& path, Module& model, optim::Optimizer& optimizer,
                         CallSite site) {
  return load(path, model, &optimizer, site);
}

Counters load_checkpoint(const Path& path, Module& model, CallSite site) {
  return load(path, model, nullptr, site);
}

}  // namespace tapegrad::nn
