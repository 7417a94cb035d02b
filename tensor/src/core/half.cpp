#include <tapegrad/dtype.h>

#include <Eigen/Core>

namespace tapegrad {

using Eigen::numext::bit_cast;

Float16::Float16(float value) noexcept : bits(bit_cast<uint16_t>(Eigen::half(value))) {}

Float16::operator float() const noexcept { return bit_cast<Eigen::half>(bits); }

BFloat16::BFloat16(float value) noexcept : bits(bit_cast<uint16_t>(Eigen::bfloat16(value))) {}

BFloat16::operator float() const noexcept { return bit_cast<Eigen::bfloat16>(bits); }

}  // namespace tapegrad
