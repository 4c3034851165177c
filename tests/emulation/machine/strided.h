#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tests/emulation/machine/memory.h"

namespace dpdemo::emulation {

enum class Number { f32, f16, bf16 };

using Four = std::array<int64_t, 4>;

// A tensor or matrix in device memory. The libraries' arithmetic works on dense fp32 copies of these.
struct Strided {
  void* data = nullptr;
  Number type = Number::f32;
  Four sizes = {1, 1, 1, 1};
  Four strides = {0, 0, 0, 0};  // in elements

  size_t element_bytes() const { return type == Number::f32 ? 4 : 2; }
  int64_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
  Range range() const;
  // The same elements, with axis order[i] as axis i.
  Strided permuted(const Four& order) const;

  // The dense side has the last axis innermost.
  std::vector<float> read() const;
  void write(const std::vector<float>& values) const;
};

// Rounds to the 10 bits of mantissa that tensor cores keep, unless NVIDIA_TF32_OVERRIDE is 0.
void round_to_tf32(std::vector<float>& values);

// to += factor * from
inline void add_scaled(float* to, float factor, const float* from, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

// to += a * b
inline void add_products(float* to, const float* a, const float* b, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] += a[i] * b[i];
}

inline float dot(const float* a, const float* b, int64_t count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

}  // namespace dpdemo::emulation
