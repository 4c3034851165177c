#pragma once

#include <array>
#include <bit>
#include <cstdint>

#ifdef __AVX2__
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

// Vectors of eight lanes, and the few steps on them that C++ operators cannot express well. Everything else
// uses the compiler's vector extensions, which become one AVX2 instruction or two NEON ones.
namespace dpdemo::cpu {

inline constexpr int lanes = 8;

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));  // a comparison gives -1 in the lanes where it holds
using Words = uint32_t __attribute__((vector_size(32)));
using Shorts = uint16_t __attribute__((vector_size(16)));
using Bytes = uint8_t __attribute__((vector_size(8)));
using Rows = std::array<Floats, lanes>;  // a square matrix

#ifdef __AVX2__

inline Floats widen_f16(Shorts bits) { return _mm256_cvtph_ps(std::bit_cast<__m128i>(bits)); }
inline Shorts narrow_f16(Floats x) {
  return std::bit_cast<Shorts>(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

inline Words widen(Shorts x) {
  return std::bit_cast<Words>(_mm256_cvtepu16_epi32(std::bit_cast<__m128i>(x)));
}
inline Ints widen(Bytes x) {
  return std::bit_cast<Ints>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(std::bit_cast<int64_t>(x))));
}

// The values must fit the narrower type.
inline Shorts narrow_to_shorts(Words x) {
  const auto all = std::bit_cast<__m256i>(x);
  return std::bit_cast<Shorts>(
      _mm_packus_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1)));
}
inline Bytes narrow_to_bytes(Ints x) {
  const auto shorts = std::bit_cast<__m128i>(narrow_to_shorts(std::bit_cast<Words>(x)));
  return std::bit_cast<Bytes>(_mm_cvtsi128_si64(_mm_packus_epi16(shorts, shorts)));
}

// Bit i is set where lane i of a comparison holds.
inline uint8_t to_bits(Ints holds) { return _mm256_movemask_ps(std::bit_cast<__m256>(holds)); }

// Interleaves single numbers, then pairs, then halves.
inline Rows transposed(const Rows& x) {
  Rows a;
  Rows b;
#pragma GCC unroll 4
  for (int i = 0; i < lanes; i += 2) {
    a[i] = _mm256_unpacklo_ps(x[i], x[i + 1]);
    a[i + 1] = _mm256_unpackhi_ps(x[i], x[i + 1]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < lanes; i += 2) {
    const int from = i - i % 4 / 2;
    b[i] = _mm256_shuffle_ps(a[from], a[from + 2], 0x44);
    b[i + 1] = _mm256_shuffle_ps(a[from], a[from + 2], 0xee);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    a[i] = _mm256_permute2f128_ps(b[i], b[i + 4], 0x20);
    a[i + 4] = _mm256_permute2f128_ps(b[i], b[i + 4], 0x31);
  }
  return a;
}

#else

inline Floats widen_f16(Shorts bits) {
  const auto halves = std::bit_cast<float16x8_t>(bits);
  return std::bit_cast<Floats>(float32x4x2_t{vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)});
}
inline Shorts narrow_f16(Floats x) {
  const auto pair = std::bit_cast<float32x4x2_t>(x);
  return std::bit_cast<Shorts>(vcvt_high_f16_f32(vcvt_f16_f32(pair.val[0]), pair.val[1]));
}

inline Words widen(Shorts x) { return __builtin_convertvector(x, Words); }
inline Ints widen(Bytes x) { return __builtin_convertvector(x, Ints); }
inline Shorts narrow_to_shorts(Words x) { return __builtin_convertvector(x, Shorts); }
inline Bytes narrow_to_bytes(Ints x) { return __builtin_convertvector(x, Bytes); }

inline uint8_t to_bits(Ints holds) {
  uint8_t bits = 0;
  for (int lane = 0; lane < lanes; ++lane) bits |= holds[lane] & (1 << lane);
  return bits;
}

inline Rows transposed(const Rows& x) {
  Rows result;
  for (int i = 0; i < lanes; ++i) {
    for (int j = 0; j < lanes; ++j) result[i][j] = x[j][i];
  }
  return result;
}

#endif

}  // namespace dpdemo::cpu
