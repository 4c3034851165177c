#include "backends/cpu/winograd_phases.h"

#include <algorithm>

namespace dpdemo::cpu::winograd {

bool Phase::uses(int point) const {
  // A polynomial's value at 0 is its first coefficient, and at infinity its last. The others depend on all.
  const auto depends = [](int index, int place) {
    return index == 0 ? place == 0 : index != 5 || place == 2;
  };
  for (int place = 0; place < filter_taps; ++place) {
    if (taps[place] != no_tap && depends(point / 6, place / 3) && depends(point % 6, place % 3)) return true;
  }
  return false;
}

int phase_padding(op::Slide slide) { return slide.stride.h == 1 ? slide.padding.h : 1; }

std::vector<Phase> phases_of(const Convolution& conv) {
  const int stride = conv.slide.stride.h;
  const int padding = conv.slide.padding.h;
  const auto size = static_cast<int>(conv.w.shape[1]);
  const auto tap_at = [&](int place, int first_pixel) {
    return stride * (place - phase_padding(conv.slide)) + first_pixel + padding;
  };
  const bool fits = stride <= 2 && padding <= 2 && tap_at(2, stride - 1) >= size - 1;
  if (!fits || !conv.is_plain()) return {};

  std::vector<Phase> phases;
  for (int index = 0; index < stride * stride; ++index) {
    Phase phase{.pixels = {stride, index / stride, index % stride}};
    for (int place = 0; place < filter_taps; ++place) {
      const int r = tap_at(place / 3, phase.pixels.row);
      const int s = tap_at(place % 3, phase.pixels.column);
      phase.taps[place] = std::min(r, s) >= 0 && std::max(r, s) < size ? r * size + s : no_tap;
    }
    if (conv.pass == Pass::input_grad) std::ranges::reverse(phase.taps);
    phases.push_back(phase);
  }
  return phases;
}

}  // namespace dpdemo::cpu::winograd
