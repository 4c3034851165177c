#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/arithmetic.h"
#include "kernels/augmentation.h"

// One pixel of Warp and of its gradient, for both back ends. read(i) gives element i of the image as a float.
//
// Reflection tiles the plane with copies of the image, every other one mirrored. Positions in that plane are
// counted in pixels from the first pixel of the image itself.
namespace dpdemo::kernels {

// Loops over it have fixed bounds, which keeps it in registers.
struct Pixel {
  static constexpr int most_channels = 4;
  float values[most_channels] = {};
};

// Rounds down. The limits keep the conversion defined for any number, also a NaN.
DPDEMO_HOST_DEVICE inline int round_down(float x) {
  constexpr float limit = 0x1p24F;
  const float above = x > -limit ? x : -limit;
  return static_cast<int>(floorf(above < limit ? above : limit));
}

// The pixel that shows at a position of the plane.
DPDEMO_HOST_DEVICE inline int reflected(int position, int size) {
  if (position >= 0 && position < size) return position;
  const int folded = (position < 0 ? -1 - position : position) % (2 * size);
  return folded < size ? folded : 2 * size - 1 - folded;
}

// The position at which copy number `copy` shows a pixel.
DPDEMO_HOST_DEVICE inline int position_in_copy(int pixel, int copy, int size) {
  return copy * size + (copy % 2 == 0 ? pixel : size - 1 - pixel);
}

// The pixels of [0, size) within `radius` of `centre`. All of them if either is a NaN.
DPDEMO_HOST_DEVICE inline Interval pixels_near(float centre, float radius, int size) {
  return {centre - radius > 0 ? round_down(centre - radius) + 1 : 0,
          centre + radius < static_cast<float>(size - 1) ? round_down(centre + radius) + 1 : size};
}

class ImageWarp {
 public:
  // colors: [channels, channels]
  DPDEMO_HOST_DEVICE ImageWarp(int height, int width, int channels, const Affine& map, const float* colors)
      : height_(height),
        width_(width),
        channels_(channels),
        map_(map),
        colors_(colors),
        centre_{static_cast<float>(width - 1) / 2, static_cast<float>(height - 1) / 2} {}

  template <class Read>
  DPDEMO_HOST_DEVICE Pixel forward(int row, int column, const Read& read) const {
    const Point from = source(row, column);
    const int top = round_down(from.y);
    const int left = round_down(from.x);
    Pixel sum;
    for (int y = top; y <= top + 1; ++y) {
      for (int x = left; x <= left + 1; ++x) {
        add(sum, weight(from, y, x), reflected(y, height_), reflected(x, width_), read);
      }
    }
    return recolored(sum, channels_, 1);
  }

  // Scattering each output's gradient to its four inputs would need atomic additions, whose order varies. So
  // an input pixel gathers instead: from each of its copies in the part of the plane that the output covers.
  template <class Read>
  DPDEMO_HOST_DEVICE Pixel backward(int row, int column, const Read& read) const {
    const Point middle{map_.x0 + centre_.x, map_.y0 + centre_.y};
    const Point reach{fabsf(map_.xu) * centre_.x + fabsf(map_.xv) * centre_.y + 1,
                      fabsf(map_.yu) * centre_.x + fabsf(map_.yv) * centre_.y + 1};
    const Interval across = copies_near(middle.x, reach.x, width_);
    const Interval down = copies_near(middle.y, reach.y, height_);
    Pixel sum;
    for (int i = down.begin; i < down.end; ++i) {
      const int y = position_in_copy(row, i, height_);
      if (fabsf(static_cast<float>(y) - middle.y) > reach.y) continue;
      for (int j = across.begin; j < across.end; ++j) {
        const int x = position_in_copy(column, j, width_);
        if (fabsf(static_cast<float>(x) - middle.x) <= reach.x) gather(sum, y, x, middle, read);
      }
    }
    return recolored(sum, 1, channels_);
  }

 private:
  // Where in the plane an output pixel samples. fmaf pins the rounding, so both passes get the same weights.
  DPDEMO_HOST_DEVICE Point source(int row, int column) const {
    const float u = static_cast<float>(column) - centre_.x;
    const float v = static_cast<float>(row) - centre_.y;
    return {fmaf(map_.xu, u, fmaf(map_.xv, v, map_.x0 + centre_.x)),
            fmaf(map_.yu, u, fmaf(map_.yv, v, map_.y0 + centre_.y))};
  }

  // Bilinear sampling's weight for position (x, y).
  DPDEMO_HOST_DEVICE static float weight(Point from, int y, int x) {
    const float across = 1 - fabsf(from.x - static_cast<float>(x));
    const float down = 1 - fabsf(from.y - static_cast<float>(y));
    return across <= 0 || down <= 0 ? 0 : across * down;
  }

  DPDEMO_HOST_DEVICE static Interval copies_near(float centre, float radius, int size) {
    const auto length = static_cast<float>(size);
    return {round_down((centre - radius) / length), round_down((centre + radius) / length) + 1};
  }

  // The outputs that sample within a pixel of (x, y) lie in a box around its image under the inverse map.
  template <class Read>
  DPDEMO_HOST_DEVICE void gather(Pixel& sum, int y, int x, Point middle, const Read& read) const {
    const float inverse = 1 / (map_.xu * map_.yv - map_.xv * map_.yu);
    const float dx = static_cast<float>(x) - middle.x;
    const float dy = static_cast<float>(y) - middle.y;
    const Interval columns = pixels_near((map_.yv * dx - map_.xv * dy) * inverse + centre_.x,
                                         (fabsf(map_.yv) + fabsf(map_.xv)) * fabsf(inverse), width_);
    const Interval rows = pixels_near((map_.xu * dy - map_.yu * dx) * inverse + centre_.y,
                                      (fabsf(map_.xu) + fabsf(map_.yu)) * fabsf(inverse), height_);
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int column = columns.begin; column < columns.end; ++column) {
        add(sum, weight(source(row, column), y, x), row, column, read);
      }
    }
  }

  template <class Read>
  DPDEMO_HOST_DEVICE void add(Pixel& sum, float share, int row, int column, const Read& read) const {
    if (share == 0) return;
    const int64_t first = (int64_t{row} * width_ + column) * channels_;
    for (int c = 0; c < Pixel::most_channels; ++c) {
      if (c < channels_) sum.values[c] += share * read(first + c);
    }
  }

  // Multiplies by the colour matrix, or with the strides swapped by its transpose.
  DPDEMO_HOST_DEVICE Pixel recolored(const Pixel& pixel, int row_stride, int column_stride) const {
    Pixel result;
    for (int i = 0; i < Pixel::most_channels; ++i) {
      for (int j = 0; j < Pixel::most_channels; ++j) {
        if (i < channels_ && j < channels_) {
          result.values[i] += colors_[i * row_stride + j * column_stride] * pixel.values[j];
        }
      }
    }
    return result;
  }

  int height_;
  int width_;
  int channels_;
  Affine map_;
  const float* colors_;
  Point centre_;
};

}  // namespace dpdemo::kernels
