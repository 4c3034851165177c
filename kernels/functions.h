#pragma once

#include <cmath>
#include <cstdint>

#include "core/host_device.h"
#include "core/random.h"

// The draws of Random, for both back ends.
namespace dpdemo::kernels {

struct Point {
  float x;
  float y;
};

// The cosine and the sine of a fraction of a full turn.
DPDEMO_HOST_DEVICE inline Point on_unit_circle(float turns) {
#ifdef __CUDA_ARCH__
  // On a card, sinf keeps an array in memory for angles far larger than ours.
  return {cospif(2 * turns), sinpif(2 * turns)};
#else
  const float angle = 6.28318531F * turns;
  return {cosf(angle), sinf(angle)};
#endif
}

// Two independent standard normal numbers for one hash and one logarithm (Box and Muller, 1958). With 24 bits
// for the radius, none lies beyond 5.8.
DPDEMO_HOST_DEVICE inline Point random_normal_pair(uint64_t key, uint64_t counter) {
  const uint64_t bits = random_bits(key, counter);
  const float above_zero = static_cast<float>(static_cast<int32_t>(bits >> 40) + 1) * 0x1p-24F;
  const float radius = sqrtf(-2 * logf(above_zero));
  const Point direction =
      on_unit_circle(static_cast<float>(static_cast<int32_t>(bits & 0xffffff)) * 0x1p-24F);
  return {radius * direction.x, radius * direction.y};
}

// Elements `even` and `even + 1` of the sample that `key` was made for.
DPDEMO_HOST_DEVICE inline Point random_pair(uint64_t key, int64_t even, bool normal) {
  const auto index = static_cast<uint64_t>(even);
  if (normal) return random_normal_pair(key, index / 2);
  return {random_uniform(key, index), random_uniform(key, index + 1)};
}

}  // namespace dpdemo::kernels
