#include "io/src/safetensors/safetensors_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "io/src/files/text.h"

namespace tapegrad {
namespace {

using Json = nlohmann::json;

// NumPy's most axes. A tensor with more than we can hold need not spoil the others.
constexpr size_t kLongestList = 64;

constexpr StoredType kSafetensorsTypes[] = {
    {"BOOL", DType::Bool},       {"U8", DType::UInt8},        {"I8", DType::Int8},
    {"I16", DType::Int16},       {"I32", DType::Int32},       {"I64", DType::Int64},
    {"F16", DType::Float16},     {"BF16", DType::BFloat16},   {"F32", DType::Float32},
    {"F64", DType::Float64},     {"C64", DType::Complex64},   {"U16", DType::Int16, true},
    {"U32", DType::Int32, true}, {"U64", DType::Int64, true},
};

/// Takes the JSON as a stream of events, so that nesting, a repeated key or an endless list is
/// refused where it starts, before a document is built from it.
class HeaderReader final : public nlohmann::json_sax<Json> {
 public:
  HeaderReader(const Source& source, SafetensorsHeader& header)
      : source_(source), header_(header) {}

  bool start_object(size_t /*count*/) override {
    if (place_ == Place::Outside) return enter(Place::Names);
    if (place_ != Place::Names) fail("objects nested too deeply");
    entry_ = {name_, {}};
    fields_.clear();
    offsets_.clear();
    return enter(Place::Fields);
  }

  bool end_object() override {
    if (place_ == Place::Names) return enter(Place::Outside);
    if (!in_metadata()) finish_entry();
    return enter(Place::Names);
  }

  bool key(std::string& key) override {
    const bool is_name = place_ == Place::Names;
    if (!(is_name ? names_ : fields_).insert(key).second) fail(in_quotes(key), " twice");
    (is_name ? name_ : field_) = key;
    return true;
  }

  bool start_array(size_t /*count*/) override {
    if (place_ == Place::List) fail("lists nested too deeply");
    if (place_ != Place::Fields || list() == nullptr) ignore("a list");
    return enter(Place::List);
  }

  bool end_array() override { return enter(Place::Fields); }

  bool number_unsigned(uint64_t number) override {
    if (place_ != Place::List || list() == nullptr) return ignore("a number");
    if (list()->size() == kLongestList) fail("more than ", kLongestList, " numbers in ", where());
    list()->push_back(number);
    return true;
  }

  bool string(std::string& text) override {
    if (place_ == Place::Fields && in_metadata()) {
      header_.metadata[field_] = text;
    } else if (place_ == Place::Fields && field_ == "dtype") {
      const auto* type = std::ranges::find(kSafetensorsTypes, text, &StoredType::name);
      if (type == std::end(kSafetensorsTypes)) {
        entry_.array.refusal = join("no dtype matches the type ", in_quotes(text), " of ",
                                    in_quotes(name_), "; convert it before saving");
      } else {
        entry_.array.type = *type;
      }
    } else {
      ignore("a string");
    }
    return true;
  }

  bool null() override { return (place_ == Place::Names && in_metadata()) || ignore("null"); }
  bool boolean(bool /*value*/) override { return ignore("a Boolean"); }
  bool number_integer(int64_t /*number*/) override { return ignore("a negative number"); }
  bool number_float(double /*number*/, const std::string& text) override {
    return ignore("the number " + in_quotes(text));
  }
  bool binary(Json::binary_t& /*bytes*/) override { return ignore("binary data"); }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    fail("malformed JSON at byte ", position);
  }

 private:
  enum class Place { Outside, Names, Fields, List };

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    source_.fail("damaged: the header has ", parts...);
  }

  bool enter(Place place) {
    place_ = place;
    return true;
  }

  bool in_metadata() const { return name_ == kMetadataKey; }

  /// Where the numbers of the current field go, if it is a known list.
  std::vector<uint64_t>* list() {
    if (in_metadata()) return nullptr;
    if (field_ == "shape") return &entry_.array.sizes;
    return field_ == "data_offsets" ? &offsets_ : nullptr;
  }

  std::string where() const {
    if (place_ == Place::Outside) return "place of an object";
    if (place_ == Place::Names) return join("place of the object for ", in_quotes(name_));
    return join(in_quotes(field_), " of ", in_quotes(name_));
  }

  /// Passes over a value in a tensor's field that this reader does not know, and refuses others.
  bool ignore(std::string_view value) {
    const bool in_entry = place_ >= Place::Fields && !in_metadata();
    if (!in_entry || field_ == "dtype" || list() != nullptr) fail(value, " in ", where());
    return true;
  }

  void finish_entry() {
    for (const char* field : {"dtype", "shape", "data_offsets"}) {
      if (!fields_.contains(field)) fail("no '", field, "' for ", in_quotes(name_));
    }
    if (offsets_.size() != 2 || offsets_[0] > offsets_[1]) {
      fail("'data_offsets' for ", in_quotes(name_), " that are not a start and an end");
    }
    if (entry_.array.sizes.size() > kMaxRank) {
      entry_.array.refusal =
          join(in_quotes(name_), " has more than ", kMaxRank, " axes, the limit");
    }
    entry_.begin = offsets_[0];
    entry_.end = offsets_[1];
    header_.entries.push_back(std::move(entry_));
  }

  const Source& source_;
  SafetensorsHeader& header_;
  Place place_ = Place::Outside;
  std::set<std::string> names_;
  std::set<std::string> fields_;
  std::string name_;
  std::string field_;
  SafetensorsEntry entry_;
  std::vector<uint64_t> offsets_;
};

}  // namespace

SafetensorsHeader parse_safetensors_header(const Source& source, std::string_view json) {
  SafetensorsHeader header;
  HeaderReader reader(source, header);
  Json::sax_parse(json, &reader);
  return header;
}

std::string to_json(const SafetensorsHeader& header) {
  Json json = Json::object();
  if (!header.metadata.empty()) json[std::string(kMetadataKey)] = header.metadata;
  for (const SafetensorsEntry& entry : header.entries) {
    Json& fields = json[entry.name];
    fields["dtype"] = entry.array.type.name;
    fields["shape"] = entry.array.sizes;
    fields["data_offsets"] = std::vector{entry.begin, entry.end};
  }
  return json.dump();
}

const StoredType* safetensors_type(DType dtype) {
  const auto* type = std::ranges::find(kSafetensorsTypes, dtype, &StoredType::dtype);
  return type == std::end(kSafetensorsTypes) ? nullptr : type;
}

}  // namespace tapegrad
