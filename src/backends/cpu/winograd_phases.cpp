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

int phase_padding(op::Slide slide) { return slide.stride == 1 ? slide.padding : 1; }

std::vector<Phase> phases_of(const Convolution& conv) {
  const op::Slide slide = conv.slide;
  const auto size = static_cast<int>(conv.w.shape[1]);
  const auto tap_at = [&](int place, int first_pixel) {
    return slide.stride * (place - phase_padding(slide)) + first_pixel + slide.padding;
  };
  const bool fits = slide.stride <= 2 && slide.padding <= 2 && tap_at(2, slide.stride - 1) >= size - 1;
  if (!fits || conv.w.shape[2] != size) return {};

  std::vector<Phase> phases;
  for (int index = 0; index < slide.stride * slide.stride; ++index) {
    Phase phase{.pixels = {slide.stride, index / slide.stride, index % slide.stride}};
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
