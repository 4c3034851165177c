#pragma once

#include <vector>

#include "data/input.h"
#include "data/preprocessing.h"

// Image files. Failures are of the kind Failure::input, and name the file.
namespace dpdemo {

// Decoding more would take over half a gigabyte for each thread.
inline constexpr int64_t most_picture_pixels = 128'000'000;

struct Raster {
  ImageShape shape;             // 1 or 3 channels
  std::vector<uint8_t> pixels;  // H, W, C
};

struct PictureInfo {
  int height = 0;  // upright
  int width = 0;
  bool colour = false;
  bool deep = false;  // it has more than 8 bits a value
  Levels range;       // its darkest and brightest values, if it is deep and was decoded
  Levels bulk;        // the same, without the darkest and the brightest fiftieth
};

// The image upright, with 8 bits a value, and white where it is transparent. A JPEG may come out at a half,
// a quarter or an eighth of its size, which is much quicker, if both sides stay at least `least_side`.
Raster read_picture(Input& file, int least_side, Levels levels = {});

// Decodes the whole file if `thorough`. Otherwise it does so only if the header or the end looks wrong.
PictureInfo check_picture(Input& file, bool thorough);

}  // namespace dpdemo
