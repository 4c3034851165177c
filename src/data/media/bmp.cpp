#include <algorithm>
#include <array>
#include <bit>

#include "core/error.h"
#include "data/file_kind.h"
#include "data/media/decoders.h"

// A BMP file has 14 bytes of its own, a header that begins with its length, a palette or bit masks, and then
// rows of pixels, from the bottom up unless the height is negative.
//
// The small libraries for BMP refuse run-length coding or give other pixels, and those that read it all
// bring a window system or a dozen other codecs with them.
namespace dpdemo {
namespace {

enum Compression : uint32_t { plain = 0, runs_of_8 = 1, runs_of_4 = 2, masked = 3 };

class BmpDecoder {
 public:
  explicit BmpDecoder(const DecodeJob& job) : job_(job) {}

  Decoded decode() {
    const PictureInfo info = read_header();
    if (job_.header_only) return {info};
    if (compression_ == runs_of_8 || compression_ == runs_of_4) {
      read_runs();
    } else {
      read_rows();
    }
    return {info, std::move(picture_)};
  }

 private:
  using Colour = std::array<uint8_t, 3>;

  uint32_t number(size_t at, int count) const {
    if (at + count > job_.bytes.size()) job_.fail_truncated();
    return little_endian(job_.bytes, at, count);
  }

  PictureInfo read_header() {
    start_ = number(10, 4);
    const uint32_t length = number(14, 4);
    const bool old = length == 12;  // OS/2's header has shorter fields, and fewer
    if (!old && length < 40) job_.fail_unsupported("BMP", "it has a short header");
    const int64_t width = static_cast<int32_t>(number(18, old ? 2 : 4));
    const int64_t height = static_cast<int32_t>(old ? number(20, 2) : number(22, 4));
    top_down_ = height < 0;
    bits_ = static_cast<int>(number(old ? 24 : 28, 2));
    compression_ = old ? plain : number(30, 4);
    check_coding();

    const bool colour = bits_ > 8 || read_palette(14 + length, old ? 0 : number(46, 4), old ? 3 : 4);
    if (bits_ == 16) masks_ = {0x7c00, 0x03e0, 0x001f};
    if (compression_ == masked) masks_ = {number(54, 4), number(58, 4), number(62, 4)};
    if (std::ranges::count(masks_, 0U) > 0) job_.fail_damaged("a colour has no bits");

    const PictureInfo info = job_.sized(std::abs(height), width, colour);
    picture_.shape = {info.height, info.width, 3};
    return info;
  }

  void check_coding() const {
    const bool known =
        (compression_ == plain && (bits_ == 24 || (std::has_single_bit<unsigned>(bits_) && bits_ <= 32))) ||
        (compression_ == runs_of_8 && bits_ == 8) || (compression_ == runs_of_4 && bits_ == 4) ||
        (compression_ == masked && (bits_ == 16 || bits_ == 32));
    if (!known)
      job_.fail_unsupported("BMP", fmt::format("it has {} bits and compression {}", bits_, compression_));
  }

  // Returns whether any entry is not grey.
  bool read_palette(size_t at, uint32_t count, int entry_bytes) {
    if (count == 0 || count > 1U << bits_) count = 1U << bits_;
    for (uint32_t i = 0; i < count && at + entry_bytes <= start_; ++i, at += entry_bytes) {
      for (int c = 0; c < 3; ++c) palette_[i][c] = number(at + 2 - c, 1);
    }
    return std::ranges::any_of(palette_, [](Colour c) { return c[0] != c[1] || c[0] != c[2]; });
  }

  // Pixel `x` of a row of palette indexes, which are packed from the highest bit down.
  Colour indexed(size_t row_start, int64_t x) const {
    const uint32_t byte = number(row_start + x * bits_ / 8, 1);
    return palette_[byte >> (8 - bits_ - x * bits_ % 8) & ((1U << bits_) - 1)];
  }

  Colour direct(size_t row_start, int64_t x) const {
    const uint32_t value = number(row_start + x * bits_ / 8, bits_ / 8);
    Colour colour{};
    for (int c = 0; c < 3; ++c) {
      const int shift = std::countr_zero(masks_[c]);
      const uint64_t level = (value & masks_[c]) >> shift;
      const uint64_t most = masks_[c] >> shift;
      colour[c] = most == 255 ? level : (level * 255 + most / 2) / most;
    }
    return colour;
  }

  void put(int64_t y, int64_t x, Colour colour) {
    const ImageShape& shape = picture_.shape;
    if (x >= shape.width || y >= shape.height) return;  // some writers run on into a row's padding
    const int64_t row = top_down_ ? y : shape.height - 1 - y;
    std::ranges::copy(colour, &picture_.pixels[(row * shape.width + x) * 3]);
  }

  void read_rows() {
    const int64_t height = picture_.shape.height;
    const int64_t width = picture_.shape.width;
    const int64_t stride = (width * bits_ + 31) / 32 * 4;
    number(start_ + (height - 1) * stride, 1);  // so that a short file fails before it takes any memory
    picture_.pixels.resize(picture_.shape.bytes());
    for (int64_t y = 0; y < height; ++y) {
      const size_t row_start = start_ + y * stride;
      for (int64_t x = 0; x < width; ++x)
        put(y, x, bits_ <= 8 ? indexed(row_start, x) : direct(row_start, x));
    }
  }

  // Each pair of bytes is a count and a value to repeat, or a zero and a command.
  void read_runs() {
    enum Command : uint32_t { end_of_row, end_of_image, move };
    picture_.pixels.resize(picture_.shape.bytes());
    int64_t x = 0;
    int64_t y = 0;
    for (size_t at = start_; y < picture_.shape.height; at += 2) {
      const uint32_t count = number(at, 1);
      const uint32_t command = number(at + 1, 1);
      if (count > 0) {
        for (uint32_t i = 0; i < count; ++i) put(y, x++, indexed(at + 1, i % (8 / bits_)));
      } else if (command == end_of_image) {
        return;
      } else if (command == end_of_row) {
        x = 0;
        ++y;
      } else if (command == move) {
        at += 2;
        x += number(at, 1);
        y += number(at + 1, 1);
      } else {  // that many pixels follow as they are, padded to a pair
        for (uint32_t i = 0; i < command; ++i) put(y, x++, indexed(at + 2, i));
        at += (command * bits_ + 15) / 16 * 2;
      }
    }
  }

  const DecodeJob& job_;
  size_t start_ = 0;  // of the pixels
  int bits_ = 0;      // for each pixel
  uint32_t compression_ = plain;
  bool top_down_ = false;
  std::array<Colour, 256> palette_{};
  std::array<uint32_t, 3> masks_{0xff0000, 0x00ff00, 0x0000ff};  // red, green, blue
  Raster picture_;
};

}  // namespace

Decoded decode_bmp(const DecodeJob& job) { return BmpDecoder(job).decode(); }

}  // namespace dpdemo
