#include "backends/cpu/loops/int8.h"
#include "backends/cpu/loops/int8_lanes.h"
#include "backends/cpu/process.h"

// AVX2 multiplies 32 bytes by 32 bytes in one instruction, into 16 sums of 16 bits. Widening those takes the
// multiplier a second time, which would halve the speed. So eight products are first added up in 16 bits,
// which the limits on the weights make safe (graph/ops/int8.h). AVX-512 does the same with 64 bytes, and
// with VNNI one instruction multiplies, widens and adds. All three give the same sums.
namespace dpdemo::cpu {
namespace {

namespace block = op::int8_block;

using Lanes = Shorts16;  // unsigned, so that sums may wrap around

#ifdef __AVX2__

// In each lane, two unsigned bytes of x times two signed ones of w, added.
Lanes multiply_pairs(Lanes x, Lanes w) {
  return std::bit_cast<Lanes>(_mm256_maddubs_epi16(std::bit_cast<__m256i>(x), std::bit_cast<__m256i>(w)));
}

// The sums of neighbouring lanes, taken as signed.
Ints add_pairs(Lanes x) {
  return std::bit_cast<Ints>(_mm256_madd_epi16(std::bit_cast<__m256i>(x), _mm256_set1_epi16(1)));
}

#else

Lanes multiply_pairs(Lanes x, Lanes w) {
  using Signed = int16_t __attribute__((vector_size(32)));
  const auto high_byte = [](Lanes v) { return std::bit_cast<Lanes>(std::bit_cast<Signed>(v) >> 8); };
  return (x & 0xff) * high_byte(w << 8) + (x >> 8) * high_byte(w);
}

Ints add_pairs(Lanes x) {
  const auto both = std::bit_cast<Words>(x);
  return (std::bit_cast<Ints>(both << 16) >> 16) + (std::bit_cast<Ints>(both) >> 16);
}

#endif

// The sums of a block's 16 outputs, for one row of x.
struct Row {
  // Adds four inputs times their 64 weights.
  void add(uint32_t four_inputs, const int8_t* weights) {
    const auto x = std::bit_cast<Lanes>(Words{} + four_inputs);
    left += multiply_pairs(x, load_raw<Lanes>(weights, 32));
    right += multiply_pairs(x, load_raw<Lanes>(weights + 32, 32));
  }
  void negate() { *this = {-left, -right}; }
  void write(int32_t* sums, bool add_to_sums) const {
    store_raw(sums, add_pairs(left) + (add_to_sums ? load_raw<Ints>(sums, lanes) : Ints{}), lanes);
    sums += lanes;
    store_raw(sums, add_pairs(right) + (add_to_sums ? load_raw<Ints>(sums, lanes) : Ints{}), lanes);
  }

  Lanes left, right;
};

// Six rows keep twelve of AVX2's sixteen registers busy with sums.
template <class Sums>
void multiply_block(ByteRows x, const int8_t* weights, int64_t rows, int32_t* sums, bool add_to_sums) {
  // Starting from -128 times the weights centres x, which halves the range of a lane's sum.
  Sums centre{};
  for (int64_t i = 0; i < block::inputs; i += 4) centre.add(0x80808080, weights + i * block::outputs);
  centre.negate();

  for (int64_t first = 0; first < rows;
       first += int8_rows_at_once, x.data += int8_rows_at_once * x.row_stride) {
    Sums partial[int8_rows_at_once] = {centre, centre, centre, centre, centre, centre};
#pragma GCC unroll 1
    for (int64_t i = 0; i < block::inputs; i += 4) {
#pragma GCC unroll 6
      for (int row = 0; row < int8_rows_at_once; ++row)
        partial[row].add(load_raw<uint32_t>(x.data + row * x.row_stride + i, 4),
                         weights + i * block::outputs);
    }
#pragma GCC unroll 6
    for (int row = 0; row < int8_rows_at_once; ++row, sums += block::outputs)
      partial[row].write(sums, add_to_sums);
  }
}

template <class Sums>
void multiply(ByteRows x, const int8_t* weights, int64_t rows, int64_t pieces, int32_t* sums) {
  multiply_block<Sums>(x, weights, rows, sums, false);
  for (int64_t piece = 1; piece < pieces; ++piece) {
    x.data += x.piece_stride;
    multiply_block<Sums>(x, weights + piece * block::bytes, rows, sums, true);
  }
}

#ifdef __AVX2__

using Shorts32 = uint16_t __attribute__((vector_size(64)));
using Ints16 = int32_t __attribute__((vector_size(64)));

struct VnniRow {
  [[gnu::target("avx512vnni")]] void add(uint32_t four_inputs, const int8_t* weights) {
    const __m512i x = _mm512_set1_epi32(static_cast<int>(four_inputs));
    ints = reinterpret_cast<Ints16>(
        _mm512_dpbusd_epi32(reinterpret_cast<__m512i>(ints), x, _mm512_loadu_si512(weights)));
  }
  void negate() { ints = -ints; }
  void write(int32_t* sums, bool add_to_sums) const {
    Ints16 total{};
    if (add_to_sums) std::memcpy(&total, sums, sizeof(total));
    total += ints;
    std::memcpy(sums, &total, sizeof(total));
  }

  Ints16 ints;
};

struct WideRow {
  [[gnu::target("avx512bw")]] void add(uint32_t four_inputs, const int8_t* weights) {
    const __m512i x = _mm512_set1_epi32(static_cast<int>(four_inputs));
    shorts += reinterpret_cast<Shorts32>(_mm512_maddubs_epi16(x, _mm512_loadu_si512(weights)));
  }
  void negate() { shorts = -shorts; }
  [[gnu::target("avx512bw")]] void write(int32_t* sums, bool add_to_sums) const {
    const __m512i ints = _mm512_madd_epi16(reinterpret_cast<__m512i>(shorts), _mm512_set1_epi16(1));
    VnniRow{reinterpret_cast<Ints16>(ints)}.write(sums, add_to_sums);
  }

  Shorts32 shorts;
};

// `flatten` inlines everything that a function calls, which compiles it all for that function's target.
[[gnu::flatten, gnu::target("avx512bw")]] void multiply_wide(ByteRows x, const int8_t* weights, int64_t rows,
                                                             int64_t pieces, int32_t* sums) {
  multiply<WideRow>(x, weights, rows, pieces, sums);
}

[[gnu::flatten, gnu::target("avx512bw,avx512vnni")]] void multiply_vnni(ByteRows x, const int8_t* weights,
                                                                        int64_t rows, int64_t pieces,
                                                                        int32_t* sums) {
  multiply<VnniRow>(x, weights, rows, pieces, sums);
}

#endif

}  // namespace

[[gnu::flatten]] void multiply_bytes(ByteRows x, const int8_t* weights, int64_t rows, int64_t pieces,
                                     int32_t* sums) {
#ifdef __AVX2__
  if (has_avx512_vnni()) return multiply_vnni(x, weights, rows, pieces, sums);
  if (has_avx512()) return multiply_wide(x, weights, rows, pieces, sums);
#endif
  multiply<Row>(x, weights, rows, pieces, sums);
}

}  // namespace dpdemo::cpu
