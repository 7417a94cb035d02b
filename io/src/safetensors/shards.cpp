#include "io/src/safetensors/shards.h"

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "io/src/files/source.h"
#include "io/src/files/text.h"

namespace tapegrad {
namespace {

constexpr uint64_t kLargestIndex = 100'000'000;

nlohmann::json read_index(const InputFile& file) {
  const uint64_t size = file.size.value_or(0);
  if (size > kLargestIndex) fail_file(file.label, "not a sharded index: it is over 100 MB");
  nlohmann::json index;
  try {
    index = nlohmann::json::parse(FileSource(file).read(size, "the index"));
  } catch (const nlohmann::json::exception& error) {
    fail_file(file.label, "damaged: ", escaped(std::string_view(error.what()).substr(0, 200)));
  }
  if (!index.contains("weight_map") || !index["weight_map"].is_object()) {
    fail_file(file.label, "it is JSON, but not a sharded index: it has no object 'weight_map'");
  }
  return index;
}

/// A downloaded index must not reach the user's other files.
bool stays_in_folder(const std::string& name) {
  return !name.empty() && !name.starts_with('/') &&
         ("/" + name + "/").find("/../") == std::string::npos;
}

class ShardedArchive final : public detail::TensorArchive {
 public:
  ShardedArchive(const Path& path, OpenArchive open_shard)
      : TensorArchive(path, "SafetensorsReader") {
    const nlohmann::json index = read_index(file);
    const std::string folder = path.string().substr(0, path.string().rfind('/') + 1);
    for (const auto& [name, value] : index["weight_map"].items()) {
      const auto* shard_name = value.get_ptr<const std::string*>();
      if (shard_name == nullptr || !stays_in_folder(*shard_name)) {
        fail_file(file.label, "damaged: ", in_quotes(name), " needs the name of a file in or ",
                  "below the index's folder");
      }
      auto& shard = shards_[*shard_name];
      if (!shard) shard = open_listed(open_shard, folder + *shard_name);
      const auto found = shard->places.find(name);
      if (found == shard->places.end()) {
        fail_file(file.label, "it places ", in_quotes(name), " in ", shard->file.label,
                  ", which lacks it; the files must come from one save");
      }
      add(name);
      members_.emplace_back(shard.get(), found->second);
    }
    if (index.contains("metadata") && index["metadata"].is_object()) {
      for (const auto& [key, value] : index["metadata"].items()) {
        if (value.is_structured()) continue;
        metadata_[key] = value.is_string() ? value.get<std::string>() : value.dump();
      }
    }
    for (const auto& shard : shards_) metadata_.merge(shard.second->metadata());
  }

  StoredArray describe(size_t place) const override {
    return members_[place].first->describe(members_[place].second);
  }
  Tensor read(size_t place) const override {
    return members_[place].first->read(members_[place].second);
  }
  Tensor read_part(size_t place, int64_t first, const Shape& shape) const override {
    return members_[place].first->read_part(members_[place].second, first, shape);
  }
  Metadata metadata() const override { return metadata_; }

 private:
  std::shared_ptr<TensorArchive> open_listed(OpenArchive open_shard, const Path& path) const {
    try {
      return open_shard(path);
    } catch (const FileError& error) {
      throw FileError(join(error.what(), " (a shard of ", file.label, ")"), error.code());
    }
  }

  std::map<std::string, std::shared_ptr<TensorArchive>> shards_;
  /// For each place, its shard and its place there.
  std::vector<std::pair<const TensorArchive*, size_t>> members_;
  Metadata metadata_;
};

}  // namespace

std::shared_ptr<detail::TensorArchive> open_shards(const Path& index, OpenArchive open_shard) {
  return std::make_shared<ShardedArchive>(index, open_shard);
}

}  // namespace tapegrad
