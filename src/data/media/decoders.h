#pragma once

#include <algorithm>
#include <cstdio>
#include <exception>
#include <string>

#include "data/media/picture.h"

// One decoder for each format, for picture.cpp and recording.cpp to choose from.
namespace dpdemo {

// An Input as C libraries want one: with a position, and with no exception passing through them.
class InputCursor {
 public:
  explicit InputCursor(Input& file) : file_(file) {}

  int64_t size() const { return file_.size(); }
  int64_t position() const { return position_; }

  // Stops at the file's ends.
  int64_t seek(int64_t offset, int whence) {
    const int64_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? position_ : size();
    return position_ = from + std::clamp<int64_t>(offset, -from, size() - from);
  }

  // Returns the number of bytes, and 0 on a failure. `start` stands in for the file's first bytes.
  int64_t read(void* to, int64_t wanted, Bytes start = {}) {
    const std::span bytes(static_cast<uint8_t*>(to), std::clamp<int64_t>(wanted, 0, size() - position_));
    const int64_t known = std::clamp<int64_t>(std::ssize(start) - position_, 0, std::ssize(bytes));
    if (known > 0) std::ranges::copy(start.subspan(position_, known), bytes.begin());
    try {
      if (known < std::ssize(bytes)) file_.read(position_ + known, bytes.subspan(known));
    } catch (...) {
      failure_ = std::current_exception();
      return 0;
    }
    position_ += std::ssize(bytes);
    return std::ssize(bytes);
  }

  // Throws what a read has failed with, if one has.
  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  Input& file_;
  int64_t position_ = 0;
  std::exception_ptr failure_;
};

struct DecodeJob {
  Input& file;
  Bytes bytes;
  bool header_only = false;  // then `bytes` may be just the file's start
  int least_side = 0;

  [[noreturn]] void fail_truncated() const;
  [[noreturn]] void fail_damaged(std::string_view how) const;
  // For a file that may well be sound.
  [[noreturn]] void fail_unsupported(std::string_view format, std::string_view why) const;
  // Refuses a size that is empty or past the limit.
  PictureInfo sized(int64_t height, int64_t width, bool colour) const;
};

// An image as the file stores it.
struct Decoded {
  PictureInfo info;
  Raster picture;  // with alpha as a second or fourth channel, if it has any
  int orientation = 1;
  std::vector<uint16_t> deep;  // in place of the picture's pixels, if `info.deep`

  // Sizes `deep` or the picture's pixels for the picture's shape, and returns their first byte.
  uint8_t* make_room();
};

Decoded decode_jpeg(const DecodeJob& job);
Decoded decode_png(const DecodeJob& job);
Decoded decode_webp(const DecodeJob& job);
Decoded decode_bmp(const DecodeJob& job);
Decoded decode_tiff(const DecodeJob& job);

// Which of EXIF's eight ways a camera was held. It is 1, upright, if the block does not say.
int exif_orientation(Bytes exif);

struct SoundJob {
  Input& file;
  int milliseconds = 0;  // that are wanted, from the start
  bool needs_samples = true;
  bool checks_end = false;
};

struct DecodedSound {
  int rate = 0;
  int64_t frames = 0;          // in the time wanted
  std::vector<float> samples;  // the mean of the channels; may be empty where they are not needed
};

DecodedSound decode_wav(const SoundJob& job);
DecodedSound decode_flac(const SoundJob& job);

}  // namespace dpdemo
