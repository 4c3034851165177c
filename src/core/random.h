#pragma once

#include <cstdint>

#include "core/host_device.h"

// Counter-based randomness. A random number is a hash of where it is used, so it is the same on any
// device and in any order, and there is no generator state to save or to share between ranks.
namespace dpdemo {

// SplitMix64's output function (Steele, Lea and Flood, 2014).
DPDEMO_HOST_DEVICE constexpr uint64_t scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

// Number `counter` of the sequence named by `key`. The result can serve as a key in its turn.
DPDEMO_HOST_DEVICE constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  return scramble(scramble(key) ^ counter);
}

// Uniform in [0, 1).
DPDEMO_HOST_DEVICE constexpr float random_uniform(uint64_t key, uint64_t counter) {
  return static_cast<float>(random_bits(key, counter) >> 40) * 0x1p-24F;
}

// Keeps the sequences drawn from one seed apart.
enum class Draw : uint64_t { weights, shuffle, samples, generated_data, latents, split };

constexpr uint64_t random_key(uint64_t seed, Draw purpose) {
  return random_bits(seed, static_cast<uint64_t>(purpose));
}

}  // namespace dpdemo
