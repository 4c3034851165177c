#include "backends/cpu/loops/int8.h"
#include "backends/cpu/loops/int8_lanes.h"

// AVX2 multiplies 32 bytes by 32 bytes in one instruction, into 16 sums of 16 bits. Widening those takes the
// multiplier a second time, which would halve the speed. So eight products are first added up in 16 bits,
// which the limits on the weights make safe (graph/int8_ops.h).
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

// The lanes of a block's 16 outputs, for one row of x.
struct Row {
  Lanes left, right;

  static Row weights(const int8_t* from) {
    return {load_raw<Lanes>(from, 32), load_raw<Lanes>(from + 32, 32)};
  }

  // Adds four inputs times their weights.
  void add(uint32_t four_inputs, const Row& weights) {
    const auto x = std::bit_cast<Lanes>(Words{} + four_inputs);
    left += multiply_pairs(x, weights.left);
    right += multiply_pairs(x, weights.right);
  }
};

// Six rows keep twelve vectors of sums in registers.
template <bool First>
void multiply_block(ByteRows x, const int8_t* weights, int64_t rows, int32_t* sums) {
  // Starting from -128 times the weights centres x, which halves the range of a lane's sum.
  Row centre{};
  for (int64_t i = 0; i < block::inputs; i += 4)
    centre.add(0x80808080, Row::weights(weights + i * block::outputs));
  centre = {-centre.left, -centre.right};

  for (int64_t first = 0; first < rows;
       first += int8_rows_at_once, x.data += int8_rows_at_once * x.row_stride) {
    Row partial[int8_rows_at_once] = {centre, centre, centre, centre, centre, centre};
#pragma GCC unroll 1
    for (int64_t i = 0; i < block::inputs; i += 4) {
      const Row w = Row::weights(weights + i * block::outputs);
#pragma GCC unroll 6
      for (int row = 0; row < int8_rows_at_once; ++row)
        partial[row].add(load_raw<uint32_t>(x.data + row * x.row_stride + i, 4), w);
    }
#pragma GCC unroll 6
    for (int row = 0; row < int8_rows_at_once; ++row, sums += block::outputs) {
      store_raw(sums, add_pairs(partial[row].left) + (First ? Ints{} : load_raw<Ints>(sums, lanes)), lanes);
      store_raw(sums + lanes,
                add_pairs(partial[row].right) + (First ? Ints{} : load_raw<Ints>(sums + lanes, lanes)),
                lanes);
    }
  }
}

}  // namespace

[[gnu::flatten]] void multiply_bytes(ByteRows x, const int8_t* weights, int64_t rows, int64_t pieces,
                                     int32_t* sums) {
  multiply_block<true>(x, weights, rows, sums);
  for (int64_t piece = 1; piece < pieces; ++piece) {
    x.data += x.piece_stride;
    multiply_block<false>(x, weights + piece * block::bytes, rows, sums);
  }
}

}  // namespace dpdemo::cpu
