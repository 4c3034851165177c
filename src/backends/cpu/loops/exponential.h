#pragma once

#include <array>

#include "backends/cpu/loops/lanes.h"

// Functions of eight numbers at once. The C library takes one at a time, which is several times slower.
namespace dpdemo::cpu {

// A NaN stays one.
inline Floats clamped(Floats x, float low, float high) {
  x = x < low ? Floats{} + low : x;
  return x > high ? Floats{} + high : x;
}

// The highest power's coefficient comes first.
template <size_t N>
Floats polynomial(Floats x, const std::array<float, N>& coefficients) {
  Floats sum = Floats{} + coefficients[0];
#pragma GCC unroll 8
  for (size_t i = 1; i < N; ++i) sum = sum * x + coefficients[i];
  return sum;
}

// exp(x) = 2^n exp(r), for the whole number n that leaves r nearest to 0, where Taylor's series is short.
// It gives 0 below 1e-38, and infinity above 2e38.
inline Floats exponential(Floats x) {
  constexpr float rounder = 0x1.8p23F;  // a sum with this has no fraction, and n in its lowest bits
  x = clamped(x, -88, 89);
  const Floats rounded = x * 1.44269504F + rounder;
  const Floats n = rounded - rounder;
  const Floats r = x - n * 0.693359375F + n * 2.12194440e-4F;  // ln 2 in two parts, the first product exact
  constexpr std::array series{1 / 5040.0F, 1 / 720.0F, 1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1.0F, 1.0F};
  return polynomial(r, series) * std::bit_cast<Floats>((std::bit_cast<Words>(rounded) + 127) << 23);
}

}  // namespace dpdemo::cpu
