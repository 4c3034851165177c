#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/convolution.h"

// A convolution in which each channel has its own filter. There is little arithmetic for each byte, so these
// loops work on the images where they lie, in any type, with neighbouring channels in a vector's lanes.
namespace dpdemo::cpu {

// The least that it needs. With more room, more threads sum a weight gradient.
int64_t depthwise_workspace(const Convolution& conv);
void run_depthwise(const Convolution& conv, std::span<std::byte> workspace);

}  // namespace dpdemo::cpu
