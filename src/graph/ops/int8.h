#pragma once

#include "graph/ops/products.h"

// The operators of int8 inference. Only the CPU back end has them, and there MaxPool takes u8 too.
// Conversions to u8 round to the nearest, and saturate.
namespace dpdemo::op {

// x f32[...,C], factors f32[C] -> y u8 = x * factors + zero
struct Quantize {
  static constexpr std::string_view name = "quantize";
  static constexpr In x{0}, factors{1};
  static constexpr Out y{0};
  static constexpr Traits traits{no_flops, not_in_place, no_gradient, Rerun::with_segment};

  int zero = 0;
};

// x u8[N,H,W,C], w i8[taps,...], scales f32[taps,K], bias f32[K],
// residual? u8[N,P,Q,K], residual_scales? f32[K]
//   -> y [N,P,Q,K], u8 or f32 = relu(scales * (w convolved with x - 128) + bias + residual_scales * residual)
// The products are summed exactly, in integers. With y [N,K] it is a linear layer, which reads all of an
// image.
//
// There is one tap, a matrix with a row of size * size * C weights for each output. With `winograd`, the
// filter is 3x3 with stride 1, C is a multiple of 32, and there are 16 taps of C weights: G g G' of F(2x2,
// 3x3). Each 4x4 patch d of x - 128 then becomes B' d B / 4, rounded to fit a byte again, and the result is
// A' (scales * sums) A.
struct QuantizedConv {
  static constexpr std::string_view name = "quantized_conv";
  static constexpr In x{0}, w{1}, scales{2}, bias{3}, residual{4}, residual_scales{5};
  static constexpr Out y{0};
  static double flops(const Types& types) { return convolution_flops(types[w], types[y]); }
  static constexpr Traits traits{flops, not_in_place, no_gradient, Rerun::with_segment};

  int size = 1;
  int stride = 1;
  int padding = 0;
  int zero = 0;  // what x is padded with
  bool winograd = false;
  bool relu = false;
};

// A tap's weights lie in blocks of 16 outputs by 32 inputs, padded with zeros.
namespace int8_block {

inline constexpr int outputs = 16;
inline constexpr int inputs = 32;
inline constexpr int bytes = outputs * inputs;

// Within a block, an output has four weights side by side.
constexpr int64_t place(int64_t output, int64_t input, int64_t blocks_in_row) {
  return (output / outputs * blocks_in_row + input / inputs) * bytes + input % inputs / 4 * (4 * outputs) +
         output % outputs * 4 + input % 4;
}

// A block is summed in 16 bits, in two lanes for each output, which take pairs of inputs in turn. So that no
// x can overflow them, the magnitudes of a pair's weights and of a lane's may add up to at most these.
inline constexpr int pair_limit = 127;
inline constexpr int lane_limit = 255;

}  // namespace int8_block

}  // namespace dpdemo::op
