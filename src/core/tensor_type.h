#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace dpdemo {

enum class DType { f32, f16, bf16, u8, i32, u64, i8 };

int64_t size_of(DType type);
std::string_view name_of(DType type);

// Sizes, outermost first. Images are {N, H, W, C} and filters {K, R, S, C}, densely packed.
using Shape = std::vector<int64_t>;

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  int64_t elements() const;
  int64_t bytes() const { return elements() * size_of(dtype); }
  // Most operators see a tensor as a matrix with one column per channel.
  int64_t channels() const { return shape.back(); }
  int64_t rows() const { return elements() / channels(); }

  bool operator==(const TensorType&) const = default;
};

std::string to_string(const TensorType& type);  // "bf16[64,28,28,32]"

// tf32 stores fp32 and lets convolutions and matrix products round their inputs to 10 mantissa bits.
enum class Precision { fp32, tf32, fp16, bf16 };

std::string_view name_of(Precision precision);
DType activation_type(Precision precision);

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return divide_up(value, multiple) * multiple; }

}  // namespace dpdemo
