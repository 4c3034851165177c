#include "core/tensor_type.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace dpdemo {

int64_t size_of(DType type) {
  constexpr std::array sizes{4, 2, 2, 1, 4, 8, 1};
  return sizes.at(static_cast<size_t>(type));
}

std::string_view name_of(DType type) {
  constexpr std::array names{"f32", "f16", "bf16", "u8", "i32", "u64", "i8"};
  return names.at(static_cast<size_t>(type));
}

int64_t TensorType::elements() const {
  int64_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}[{}]", name_of(type.dtype), fmt::join(type.shape, ","));
}

std::string_view name_of(Precision precision) {
  constexpr std::array names{"fp32", "tf32", "fp16", "bf16"};
  return names.at(static_cast<size_t>(precision));
}

DType activation_type(Precision precision) {
  if (precision == Precision::fp16) return DType::f16;
  return precision == Precision::bf16 ? DType::bf16 : DType::f32;
}

}  // namespace dpdemo
