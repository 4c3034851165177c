#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/convolution.h"

// Winograd's method wants a 3x3 filter and a stride of 1. A stride of 2 is brought to that form by splitting
// x into four phases: its even or odd rows, with its even or odd columns. Each phase meets only every other
// tap, and meets those with a stride of 1. For four taps and a padding of 1, along one axis:
//
//   y[p] = w0 odd[p - 1] + w1 even[p] + w2 odd[p] + w3 even[p + 1]
//
// So the even pixels have the filter (0, w1, w3), and the odd ones (w0, w2, 0). A zero at either end saves
// one of the six points. A tile then takes 4 x 5 x 5 multiplications, in place of 256.
namespace dpdemo::cpu::winograd {

// Every `stride`th pixel of an image, down and across from a first one.
struct Grid {
  int stride = 1;
  int row = 0;
  int column = 0;
};

inline constexpr int filter_taps = 9;
inline constexpr int no_tap = -1;

struct Phase {
  Grid pixels;  // of x
  // For each place of the 3x3 filter, a tap of w. They are turned by 180 degrees for the input gradient.
  std::array<int, filter_taps> taps{};

  // Whether the transformed filter can be other than 0 there.
  bool uses(int point) const;
};

// The padding of each phase of x.
int phase_padding(op::Slide slide);

// One phase for a stride of 1, and four for 2. There are none if the filter does not fit in them.
std::vector<Phase> phases_of(const Convolution& conv);

}  // namespace dpdemo::cpu::winograd
