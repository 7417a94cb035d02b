#include "io/src/files/tensor_archive.h"

#include <tapegrad/runtime.h>

#include <vector>

#include "io/src/files/array_parts.h"
#include "io/src/files/text.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/diagnostics/op_scope.h"

namespace tapegrad::detail {
namespace {

size_t place_in(const TensorArchive& archive, const std::string& name) {
  const auto found = archive.places.find(name);
  if (found != archive.places.end()) return found->second;
  fail<ValueError>(archive.file.label, ": it has no ", in_quotes(name),
                   "; names() lists what it has");
}

}  // namespace

void TensorArchive::add(const std::string& name) {
  if (!is_utf8(name)) fail_file(file.label, "damaged: the name ", in_quotes(name), " is not UTF-8");
  if (!places.emplace(name, places.size()).second) {
    fail_file(file.label, "damaged: two members have the same name, ", in_quotes(name));
  }
}

TensorMap TensorArchive::read_all() const {
  TensorMap tensors;
  std::vector<Tensor*> in_order(places.size());
  for (const auto& [name, place] : places) in_order[place] = &tensors[name];
  try {
    for (size_t place = 0; place < in_order.size(); ++place) *in_order[place] = read(place);
  } catch (const FileError& error) {
    if (error.code() || places.size() == 1) throw;
    throw FileError(join(error.what(), ". Ask for the others with ", reader, "(path).read(name)"));
  }
  return tensors;
}

const TensorArchive& TensorReader::archive() const {
  if (!archive_) fail<ValueError>("the reader was moved from; use the one that it was moved to");
  return *archive_;
}

std::vector<std::string> TensorReader::names() const {
  std::vector<std::string> names;
  for (const auto& entry : archive().places) names.push_back(entry.first);
  return names;
}

bool TensorReader::can_read(const std::string& name) const {
  if (!archive().places.contains(name)) return false;
  try {
    shape(name);
    dtype(name);
    return true;
  } catch (const FileError& error) {
    if (error.code()) throw;
    return false;
  }
}

Shape TensorReader::shape(const std::string& name) const {
  const OpScope scope(archive().reader);
  return loaded_shape(join(archive_->file.label, ": ", in_quotes(name)),
                      archive_->describe(place_in(*archive_, name)));
}

DType TensorReader::dtype(const std::string& name) const {
  const OpScope scope(archive().reader);
  return loaded_dtype(join(archive_->file.label, ": ", in_quotes(name)),
                      archive_->describe(place_in(*archive_, name)));
}

Tensor TensorReader::read(const std::string& name) const {
  const OpScope scope(archive().reader);
  return archive_->read(place_in(*archive_, name));
}

ArrayParts::ArrayParts(const TensorReader& reader, const std::string& name)
    : archive_(reader.archive()), place_(place_in(archive_, name)) {}

Tensor ArrayParts::read(int64_t first, const Shape& shape) {
  if (!whole_.defined()) {
    Tensor part = archive_.read_part(place_, first, shape);
    if (part.defined()) return part;
    // The arrays read before this one are cached blocks by now, and would stay resident.
    empty_cache();
    whole_ = archive_.read(place_);
  }
  Layout part = contiguous_layout(shape);
  part.offset = layout_of(whole_).offset + first;
  return alias(whole_, part);
}

}  // namespace tapegrad::detail
