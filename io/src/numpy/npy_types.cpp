#include "io/src/numpy/npy_types.h"

#include <algorithm>

#include "io/src/files/text.h"

namespace tapegrad {
namespace {

struct NpyType {
  StoredType type;
  /// Its other names, each between spaces. C's types have the sizes of 64-bit Linux.
  std::string_view aliases;
};

constexpr NpyType kNpyTypes[] = {
    {{"b1", DType::Bool}, " ? bool bool_ bool8 "},
    {{"u1", DType::UInt8}, " B ubyte uint8 "},
    {{"i1", DType::Int8}, " b byte int8 "},
    {{"i2", DType::Int16}, " h short int16 "},
    {{"i4", DType::Int32}, " i intc int32 "},
    {{"i8", DType::Int64}, " l q n p int int_ intp long longlong int64 "},
    {{"f2", DType::Float16}, " e half float16 "},
    {{"f4", DType::Float32}, " f single float32 "},
    {{"f8", DType::Float64}, " d double float float_ float64 "},
    {{"c8", DType::Complex64}, " F csingle complex64 "},
    {{"c16", DType::Complex128}, " D cdouble complex complex_ complex128 "},
    {{"u2", DType::Int16, true}, " H ushort uint16 "},
    {{"u4", DType::Int32, true}, " I uintc uint32 "},
    {{"u8", DType::Int64, true}, " L Q N P uint uintp ulong ulonglong uint64 "},
};

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

bool is_named(const NpyType& candidate, std::string_view name) {
  if (name.empty()) return false;
  // NumPy reads the size as `strtol` does.
  const std::string_view size = without_leading(without_leading(name.substr(1), " \t+"), "0");
  if (name[0] == candidate.type.name[0] && size == candidate.type.name.substr(1)) return true;
  return name.find(' ') == std::string_view::npos &&
         candidate.aliases.find(join(" ", name, " ")) != std::string_view::npos;
}

}  // namespace

void parse_descr(std::string_view descr, StoredArray& array) {
  std::string_view name = descr;
  const auto take_order = [&] {
    if (name.find_first_of("<>|=") != 0) return;
    array.big_endian = name[0] == '>';
    name.remove_prefix(1);
  };
  take_order();
  // A shape of one element may stand before the type.
  for (const std::string_view shape : {"()", "(1,)", "1"}) {
    if (!name.starts_with(shape)) continue;
    name = without_leading(name.substr(shape.size()), " ");
    take_order();
    break;
  }
  const auto* found =
      std::ranges::find_if(kNpyTypes, [&](const NpyType& one) { return is_named(one, name); });
  if (found != std::end(kNpyTypes)) {
    array.type = found->type;
  } else if (name.starts_with('O') || name.starts_with("object")) {
    array.refusal =
        "it holds Python objects as a pickle, which is never loaded because that could run code; "
        "save a numeric array";
  } else {
    array.refusal =
        join("no dtype matches the type ", in_quotes(descr), "; convert it before saving");
  }
}

const StoredType* npy_type(DType dtype) {
  const auto* found =
      std::ranges::find(kNpyTypes, dtype, [](const NpyType& one) { return one.type.dtype; });
  return found == std::end(kNpyTypes) ? nullptr : &found->type;
}

}  // namespace tapegrad
