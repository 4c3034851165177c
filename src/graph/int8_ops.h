#pragma once

#include <string_view>

// The operators of int8 inference, in the notation of graph/ops.h. Only the CPU back end has them.
//
//   Q  u8 for values that cannot be negative, and i8 for others. Conversions round to nearest, and saturate.
namespace dpdemo::op {

// x f32 -> y Q = x / step, or x Q -> y f32 = x * step.
struct Quantize {
  static constexpr std::string_view name = "quantize";
  float step = 1;
};

// x Q[N,H,W,C], w i8[K,R,S,C], scales f32[K], bias f32[K], residual? Q -> y, Q or f32 [N,P,Q,K]
// y = relu(the convolution in 32-bit integers * scales + bias + residual_scale * residual)
struct QuantizedConv {
  static constexpr std::string_view name = "quantized_conv";
  int stride = 1;
  int padding = 0;
  bool relu = false;
  float residual_scale = 1;
};

}  // namespace dpdemo::op
