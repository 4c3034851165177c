#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/random.h"
#include "data/dataset.h"

namespace dpdemo {

// The side of a picture in a sample grid, at most.
inline constexpr int largest_sample_side = 256;

// The key of the picture that has this seed.
constexpr uint64_t latent_key(uint64_t seed) { return random_bits(random_key(0, Draw::latents), seed); }

struct Picture {
  ImageShape shape;
  std::vector<uint8_t> pixels;

  explicit Picture(const ImageShape& of) : shape(of), pixels(of.bytes()) {}

  // Pastes a generator's image, with values from -1 to 1, as tile number `index` in reading order.
  void paste(int64_t index, int side, const float* image) {
    const int64_t columns = shape.width / side;
    const int64_t row_bytes = int64_t{side} * shape.channels;
    for (int64_t row = 0; row < side; ++row, image += row_bytes) {
      uint8_t* to = &pixels[((index / columns * side + row) * columns + index % columns) * row_bytes];
      std::transform(image, image + row_bytes, to, [](float value) {
        return static_cast<uint8_t>(std::fmin(std::fmax(value * 127.5F + 128, 0.0F), 255.0F));
      });
    }
  }
};

}  // namespace dpdemo
