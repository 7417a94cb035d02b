#include "io/src/files/stored_array.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "tensor/src/core/dtypes.h"
#include "tensor/src/core/raw.h"
#include "tensor/src/loops/copy.h"

namespace tapegrad {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are saved as they lie");

uint64_t bytes_in(const Tensor& x) { return x.numel() * element_size(x.dtype()); }

/// If the source's size is not known, the buffer grows as bytes arrive, so a false header cannot
/// force a huge allocation.
Tensor read_raw(Source& source, const Shape& shape, DType dtype, std::string_view part) {
  constexpr uint64_t kFirstRoom = 1 << 20;
  constexpr uint64_t kGrowth = 4;
  const uint64_t total = shape.numel() * element_size(dtype);
  source.check_holds(total, part);
  Tensor so_far;
  uint64_t done = 0;
  for (uint64_t room = source.has_proven_size() ? total : kFirstRoom;; room *= kGrowth) {
    Tensor grown = room >= total ? allocate(shape, dtype) : allocate({room}, DType::UInt8);
    if (done > 0) std::memcpy(bytes_of(grown), bytes_of(so_far), done);
    so_far = std::move(grown);
    source.read(bytes_of(so_far) + done, bytes_in(so_far) - done, part);
    if (room >= total) return so_far;
    done = room;
  }
}

void swap_byte_order(const Tensor& x) {
  const int64_t width = element_size(real_dtype(x.dtype()));
  if (width == 1) return;
  std::byte* const end = bytes_of(x) + bytes_in(x);
  for (std::byte* at = bytes_of(x); at != end; at += width) std::reverse(at, at + width);
}

/// Any other byte is true too, but is no C++ bool.
void make_zero_or_one(const Tensor& x) {
  auto* const bytes = elements<uint8_t>(x);
  std::transform(bytes, bytes + x.numel(), bytes, [](uint8_t byte) { return byte != 0 ? 1 : 0; });
}

template <class Unsigned, class Signed>
Tensor widened(const Tensor& x) {
  Tensor wide = allocate(x.shape(), dtype_of<Signed>);
  std::copy_n(elements<Unsigned>(x), x.numel(), elements<Signed>(wide));
  return wide;
}

Tensor as_signed(const Source& source, const Tensor& x, std::string_view part) {
  if (x.dtype() == DType::Int16) return widened<uint16_t, int32_t>(x);
  if (x.dtype() == DType::Int32) return widened<uint32_t, int64_t>(x);
  const auto* const values = elements<uint64_t>(x);
  for (int64_t i = 0; i < x.numel(); ++i) {
    if (values[i] <= INT64_MAX) continue;
    source.fail(part, " holds the uint64 ", std::to_string(values[i]),
                ", which does not fit Int64");
  }
  return x;
}

}  // namespace

Shape loaded_shape(const std::string& label, const StoredArray& array) {
  if (array.sizes.size() > kMaxRank)
    fail_file(label, "a shape has more than ", kMaxRank, " axes, the limit");
  Shape shape;
  for (const uint64_t size : array.sizes) {
    if (size > INT64_MAX)
      fail_file(label, "damaged: a size of ", std::to_string(size), " is too large");
    shape.push_back(static_cast<int64_t>(size));
  }
  try {
    shape.numel();
  } catch (const ShapeError&) {
    fail_file(label, "damaged: the shape ", shape, " is too large");
  }
  return shape;
}

DType loaded_dtype(const std::string& label, const StoredArray& array) {
  if (!array.refusal.empty()) fail_file(label, array.refusal);
  if (!array.type.is_unsigned) return array.type.dtype;
  return array.type.dtype == DType::Int16 ? DType::Int32 : DType::Int64;
}

uint64_t stored_bytes(const Source& source, const StoredArray& array) {
  return loaded_shape(source.label(), array).numel() * element_size(array.type.dtype);
}

Tensor read_array(Source& source, const StoredArray& array, std::string_view part) {
  if (!array.refusal.empty()) source.fail(array.refusal);
  Tensor x = read_raw(source, loaded_shape(source.label(), array), array.type.dtype, part);
  if (array.big_endian) swap_byte_order(x);
  if (x.dtype() == DType::Bool) make_zero_or_one(x);
  return array.type.is_unsigned ? as_signed(source, x, part) : x;
}

ContiguousBytes::ContiguousBytes(const Tensor& x)
    : contiguous_(x.is_contiguous() && x.dtype() != DType::Bool ? x : kernels::copy_of(x)) {
  if (x.dtype() == DType::Bool) make_zero_or_one(contiguous_);
}

std::string_view ContiguousBytes::bytes() const {
  return {reinterpret_cast<const char*>(bytes_of(contiguous_)), bytes_in(contiguous_)};
}

}  // namespace tapegrad
