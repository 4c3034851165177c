#pragma once

#include <string>

#include "data/media/picture.h"

// One decoder for each format, for picture.cpp to choose from.
namespace dpdemo {

struct DecodeJob {
  const std::string& name;
  Bytes bytes;
  bool header_only = false;  // then `bytes` may be just the file's start
  int least_side = 0;

  [[noreturn]] void fail_truncated() const;
  [[noreturn]] void fail_damaged(std::string_view how) const;
  // Refuses a size that is empty or past the limit.
  PictureInfo sized(int64_t height, int64_t width, bool colour) const;
};

// An image as the file stores it.
struct Decoded {
  PictureInfo info;
  Raster picture;  // with alpha as a second or fourth channel, if it has any
  int orientation = 1;
};

Decoded decode_jpeg(const DecodeJob& job);
Decoded decode_png(const DecodeJob& job);
Decoded decode_webp(const DecodeJob& job);
Decoded decode_bmp(const DecodeJob& job);

// Which of EXIF's eight ways a camera was held. It is 1, upright, if the block does not say.
int exif_orientation(Bytes exif);

}  // namespace dpdemo
