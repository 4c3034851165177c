#pragma once

#include <cstdint>

#include "estimate/system.h"

namespace dpdemo {

// What `dpdemo bench` saw a device do, in one precision. Rates are per second.
struct MeasuredRates {
  double matrix_flops = 0;
  double memory_bytes = 0;
  double launch_seconds = 0;

  // One fixed layer: a 3x3 convolution, whose FLOPs are counted the direct way, and its batch norm.
  int64_t channels = 0;
  int64_t value_bytes = 0;
  double convolution_flops = 0;
  double batch_norm_bytes = 0;

  double filter_weights = unlimited;  // of a large filter on one pixel, where it has next to no arithmetic
};

// The roofline by which each of those would take the time that it took.
Roofline measured_roofline(const MeasuredRates& rates);

}  // namespace dpdemo
