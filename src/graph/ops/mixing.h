#pragma once

#include "core/host_device.h"

namespace dpdemo::op {

// How op::Blend makes `outputs` pixels from `inputs` along one axis. Each output is a weighted sum of a few
// neighbouring inputs. The rules are PyTorch's, and both back ends run this very code.
struct Mixing {
  enum class Kind {
    window,         // the mean of a pooling window's pixels
    padded_window,  // the same, but the padding counts as zeros
    nearest,
    linear,
  };

  // From `first` up to but not including `end`.
  struct Range {
    int first;
    int end;
  };

  Kind kind = Kind::window;
  int inputs = 1;
  int outputs = 1;
  int size = 1;  // of a window
  int stride = 1;
  int padding = 0;
  float step = 1;    // of resizing: how many inputs lie between two outputs
  float centre = 0;  // 0.5 if the pixels' centres line up, and 0 if the first pixels do

  // The inputs that an output reads.
  DPDEMO_HOST_DEVICE Range sources(int output) const {
    if (kind == Kind::window || kind == Kind::padded_window) {
      const int start = output * stride - padding;
      return {start > 0 ? start : 0, least(start + size, inputs)};
    }
    const int first = least(static_cast<int>(place(output)), inputs - 1);
    return {first, least(first + (kind == Kind::linear ? 2 : 1), inputs)};
  }

  // For an input among the output's sources.
  DPDEMO_HOST_DEVICE float weight(int output, int input) const {
    if (kind == Kind::padded_window)
      return 1 / static_cast<float>(least(size, inputs + 2 * padding - output * stride));
    const Range from = sources(output);
    if (kind != Kind::linear || from.end - from.first == 1)
      return 1 / static_cast<float>(from.end - from.first);
    const float beyond = place(output) - static_cast<float>(from.first);
    return input == from.first ? 1 - beyond : beyond;
  }

  // The outputs that read an input. Sources only ever move forwards, so bisection finds them.
  DPDEMO_HOST_DEVICE Range readers(int input) const {
    return {first_output_past(input, &Range::end), first_output_past(input, &Range::first)};
  }

  DPDEMO_HOST_DEVICE int first_output_past(int input, int Range::*edge) const {
    int low = 0;
    for (int high = outputs; low < high;) {
      const int middle = (low + high) / 2;
      if (sources(middle).*edge > input) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  // Where a resized pixel lies among the inputs.
  DPDEMO_HOST_DEVICE float place(int output) const {
    const float scaled = (static_cast<float>(output) + centre) * step;
    if (kind == Kind::nearest) return scaled;
    return scaled > centre ? scaled - centre : 0;
  }

  DPDEMO_HOST_DEVICE static int least(int a, int b) { return a < b ? a : b; }
};

}  // namespace dpdemo::op
