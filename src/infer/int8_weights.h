#pragma once

#include <span>
#include <vector>

#include "graph/ops/int8.h"

// Rounds a layer's weights to bytes, in the layout and within the limits of op::QuantizedConv.
namespace dpdemo {

struct Int8Weights {
  std::vector<float> packed;  // whole numbers
  std::vector<float> scales;  // [taps, outputs]
  // [outputs, channels]: what each output now gains when a channel rises by 1 in all pixels.
  std::vector<float> gains;
};

// `weights` are [outputs, pixels of the window, channels].
Int8Weights round_weights(std::span<const float> weights, int64_t outputs, int64_t channels, bool winograd);

}  // namespace dpdemo
