#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/functions.h"

// The random transforms of adaptive discriminator augmentation, for both back ends. They follow appendix B of
// "Training Generative Adversarial Networks with Limited Data" (Karras et al., 2020).
namespace dpdemo::kernels {

// One sample's random numbers, in turn.
class Dice {
 public:
  DPDEMO_HOST_DEVICE explicit Dice(uint64_t key) : key_(key) {}

  DPDEMO_HOST_DEVICE float uniform() { return random_uniform(key_, next_++); }
  DPDEMO_HOST_DEVICE bool chance(float probability) { return uniform() < probability; }
  DPDEMO_HOST_DEVICE Point direction() { return on_unit_circle(uniform()); }

  // Cut off at 4 deviations. An image is then stretched or shrunk at most 3.04 times, which bounds the loops
  // of Warp's gradient.
  DPDEMO_HOST_DEVICE float normal(float deviation) {
    return deviation * fminf(fmaxf(random_normal_pair(key_, next_++).x, -4), 4);
  }
  DPDEMO_HOST_DEVICE float factor(float deviation_in_octaves) { return exp2f(normal(deviation_in_octaves)); }

 private:
  uint64_t key_;
  uint64_t next_ = 0;
};

// The map from (u, v) to (xu u + xv v + x0, yu u + yv v + y0): one row of the `geometry` operand. Each method
// adds a step that the point takes first.
struct Affine {
  float xu = 1, xv = 0, x0 = 0;
  float yu = 0, yv = 1, y0 = 0;

  DPDEMO_HOST_DEVICE void scale(float u, float v) { *this = {xu * u, xv * v, x0, yu * u, yv * v, y0}; }
  DPDEMO_HOST_DEVICE void rotate(Point to) {
    *this = {xu * to.x + xv * to.y, xv * to.x - xu * to.y, x0,
             yu * to.x + yv * to.y, yv * to.x - yu * to.y, y0};
  }
  DPDEMO_HOST_DEVICE void translate(Point by) {
    x0 += xu * by.x + xv * by.y;
    y0 += yu * by.x + yv * by.y;
  }
};

// The paper moves the input's pixels, and Warp needs the inverse: where an output pixel comes from. Every
// transform is as likely as its own inverse, so the inverses are drawn directly.
DPDEMO_HOST_DEVICE inline Affine draw_geometry(Dice& dice, float p, float side) {
  Affine map;
  // Pixel blitting. All its numbers are whole, so no pixel is blurred.
  if (dice.chance(p) && dice.chance(0.5F)) map.scale(-1, 1);
  if (dice.chance(p)) {
    for (auto quarters = static_cast<int>(4 * dice.uniform()); quarters > 0; --quarters) map.rotate({0, 1});
  }
  if (dice.chance(p)) {
    map.translate({rintf((dice.uniform() - 0.5F) * side / 4), rintf((dice.uniform() - 0.5F) * side / 4)});
  }

  const float p_rotate = 1 - sqrtf(1 - p);  // so that at least one of the two rotations has the chance p
  if (dice.chance(p)) {
    const float zoom = dice.factor(0.2F);
    map.scale(zoom, zoom);
  }
  if (dice.chance(p_rotate)) map.rotate(dice.direction());
  if (dice.chance(p)) {
    const float stretch = dice.factor(0.2F);
    map.scale(stretch, 1 / stretch);
  }
  if (dice.chance(p_rotate)) map.rotate(dice.direction());
  if (dice.chance(p)) map.translate({dice.normal(0.125F) * side, dice.normal(0.125F) * side});
  return map;
}

// A colour is a grey, along (1, 1, 1), plus a part at right angles to it. The luma flip negates the first,
// and hue and saturation turn and stretch the second, so their product can be written down directly.
// matrix: [channels, channels]; offsets: [channels]
DPDEMO_HOST_DEVICE inline void draw_colors(Dice& dice, float p, int channels, float* matrix, float* offsets) {
  const float brightness = dice.chance(p) ? dice.normal(0.2F) : 0;
  const float contrast = dice.chance(p) ? dice.factor(0.5F) : 1;
  const float luma = dice.chance(p) && dice.chance(0.5F) ? -1 : 1;
  for (int c = 0; c < channels; ++c) offsets[c] = contrast * luma * brightness;
  if (channels == 1) {
    matrix[0] = contrast * luma;
    return;
  }
  const Point hue = dice.chance(p) ? dice.direction() : Point{1, 0};
  const float saturation = dice.chance(p) ? dice.factor(1) : 1;
  const float kept = saturation * hue.x;
  const float turned = saturation * hue.y / sqrtf(3);
  const float grey = (luma - kept) / 3;
  for (int c = 0; c < 3; ++c) {
    matrix[3 * c + c] = contrast * (grey + kept);
    matrix[3 * c + (c + 1) % 3] = contrast * (grey - turned);
    matrix[3 * c + (c + 2) % 3] = contrast * (grey + turned);
  }
}

// DrawAugmentation's operands.
struct Augmentations {
  const uint64_t* keys;      // [samples]
  const float* probability;  // [1]
  Affine* geometry;          // [samples]
  float* colors;             // [samples, channels, channels]
  float* offsets;            // [samples, channels]
  int channels;
  int side;
  uint64_t salt;

  DPDEMO_HOST_DEVICE void draw(int64_t sample) const {
    Dice dice(random_bits(keys[sample], salt));
    geometry[sample] = draw_geometry(dice, *probability, static_cast<float>(side));
    draw_colors(dice, *probability, channels, colors + sample * channels * channels,
                offsets + sample * channels);
  }
};

DPDEMO_HOST_DEVICE inline float adapted_probability(float probability, float measured, float target,
                                                    float step) {
  if (measured > target) probability += step;
  if (measured < target) probability -= step;
  return fminf(fmaxf(probability, 0), 1);
}

}  // namespace dpdemo::kernels
