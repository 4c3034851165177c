#pragma once

#include "core/host_device.h"

// Which inputs Resample's filter covers, for both back ends. Rows and columns go alike.
namespace dpdemo::kernels {

inline constexpr int filter_size = 4;

struct Resampling {
  int up;
  int down;
  int padding;
  float gain;

  // The zeros that upsampling puts between the pixels are never made: the taps that would meet them are
  // left out.
  DPDEMO_HOST_DEVICE int taps() const { return up == 2 ? filter_size / 2 : filter_size; }

  // Tap k of an output reads input first_input(output) + k, which counts as 0 outside the image.
  DPDEMO_HOST_DEVICE int first_input(int output) const {
    const int start = output * down - padding;
    return up == 2 ? (start + 1) >> 1 : start;
  }

  DPDEMO_HOST_DEVICE float weight(int output, int k) const {
    const int r = (first_input(output) + k) * up - (output * down - padding);
    return r == 0 || r == filter_size - 1 ? 0.125F : 0.375F;
  }
};

}  // namespace dpdemo::kernels
