#pragma once

#include "backends/cpu/loops/lanes.h"

namespace dpdemo::cpu {

using Bytes32 = uint8_t __attribute__((vector_size(32)));
using Shorts16 = uint16_t __attribute__((vector_size(32)));

inline Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

// Rounds to the nearest byte, and saturates.
inline void store_rounded(uint8_t* to, Floats x, int count) {
#ifdef __AVX2__
  const __m256i whole = _mm256_cvtps_epi32(_mm256_min_ps(x, _mm256_set1_ps(255)));
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
  store_raw(to, _mm_cvtsi128_si64(_mm_packus_epi16(shorts, shorts)), count);
#else
  store(to, __builtin_convertvector(where(x > 0, x < 255 ? x : Floats{} + 255) + 0.5F, Ints), count);
#endif
}

}  // namespace dpdemo::cpu
