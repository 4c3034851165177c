#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <mutex>

#include "core/error.h"
#include "core/tensor_type.h"
#include "data/media/decoders.h"

// The first page of a TIFF. Grey and RGB are read as they are stored, which keeps 16-bit values and alpha.
// libtiff turns all other kinds, such as palettes, CMYK and YCbCr, into 8-bit RGB.
namespace dpdemo {
namespace {

// libtiff has one error handler for the whole process.
thread_local std::array<char, 256> tiff_error;

void keep_tiff_error(const char* /*module*/, const char* format, va_list values) {
  if (std::vsnprintf(tiff_error.data(), tiff_error.size(), format, values) < 0) tiff_error = {};
}

// Value `index` of a row whose values have that many bits. Odd sizes are packed from the highest bit down.
uint16_t tiff_value(const uint8_t* row, int64_t index, int bits) {
  if (bits == 8) return row[index];
  uint16_t value = 0;
  if (bits == 16) {
    std::memcpy(&value, row + 2 * index, 2);
    return value;
  }
  for (int64_t bit = index * bits; bit < (index + 1) * bits; ++bit)
    value = value << 1 | (row[bit / 8] >> (7 - bit % 8) & 1);
  return value;
}

class TiffDecoder {
 public:
  explicit TiffDecoder(const DecodeJob& job) : job_(job), file_(job.file) {
    static std::once_flag quietened;
    std::call_once(quietened, [] {
      TIFFSetErrorHandler(keep_tiff_error);
      TIFFSetWarningHandler(nullptr);  // they are about tags that it does not know
    });
    tiff_error = {};
    tiff_.reset(
        TIFFClientOpen("TIFF", "rm", this, on_read, on_write, on_seek, on_close, on_size, nullptr, nullptr));
    // libtiff goes on without the tags that it could not read.
    if (!tiff_ || past_end_) refuse();
  }

  Decoded decode() {
    read_header();
    if (!job_.header_only) {
      if (plain_) {
        read_blocks();
      } else {
        read_as_rgb();
      }
    }
    return std::move(result_);
  }

 private:
  template <class Number>
  Number tag(uint32_t name, Number otherwise = 0) const {
    Number value = 0;
    return TIFFGetFieldDefaulted(tiff_.get(), name, &value) == 1 ? value : otherwise;
  }

  void read_header() {
    bits_ = tag<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    samples_ = tag<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    photometric_ =
        tag<uint16_t>(TIFFTAG_PHOTOMETRIC, samples_ < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB);
    const bool grey = photometric_ == PHOTOMETRIC_MINISBLACK || photometric_ == PHOTOMETRIC_MINISWHITE;
    plain_ = (grey || photometric_ == PHOTOMETRIC_RGB) && bits_ >= 8;
    colours_ = grey ? 1 : 3;
    check_coding();

    result_.info = job_.sized(tag<uint32_t>(TIFFTAG_IMAGELENGTH), tag<uint32_t>(TIFFTAG_IMAGEWIDTH),
                              !grey && !has_grey_palette());
    result_.info.deep = plain_ && bits_ > 8;
    result_.orientation = std::clamp<int>(tag<uint16_t>(TIFFTAG_ORIENTATION), 1, 8);
    const uint32_t blocks = tiled() ? TIFFNumberOfTiles(tiff_.get()) : TIFFNumberOfStrips(tiff_.get());
    const uint64_t size = on_size(this);
    for (uint32_t block = 0; block < blocks; ++block) {
      const uint64_t start = TIFFGetStrileOffset(tiff_.get(), block);
      if (start > size || TIFFGetStrileByteCount(tiff_.get(), block) > size - start) job_.fail_truncated();
    }
  }

  void check_coding() const {
    const auto format = tag<uint16_t>(TIFFTAG_SAMPLEFORMAT);
    if (format == SAMPLEFORMAT_IEEEFP) job_.fail_unsupported("TIFF", "its values are floating-point numbers");
    if (bits_ > 16) job_.fail_unsupported("TIFF", fmt::format("its values have {} bits", bits_));
    if (plain_ && (samples_ < colours_ || samples_ > colours_ + 1))
      job_.fail_unsupported("TIFF", fmt::format("it has {} bands", samples_));
    if (std::array<char, 1024> why{};
        (!plain_ || TIFFIsCODECConfigured(tag<uint16_t>(TIFFTAG_COMPRESSION)) == 0) &&
        TIFFRGBAImageOK(tiff_.get(), why.data()) == 0) {
      job_.fail_unsupported("TIFF", why.data());
    }
  }

  bool tiled() const { return TIFFIsTiled(tiff_.get()) != 0; }

  bool has_grey_palette() const {
    const uint16_t* red = nullptr;
    const uint16_t* green = nullptr;
    const uint16_t* blue = nullptr;
    if (photometric_ != PHOTOMETRIC_PALETTE ||
        TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, &red, &green, &blue) != 1)
      return false;
    return std::equal(red, red + (1 << bits_), green) && std::equal(red, red + (1 << bits_), blue);
  }

  int extra_sample() const {
    uint16_t count = 0;
    const uint16_t* kinds = nullptr;
    const bool given = TIFFGetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds) == 1 && count > 0;
    return given && samples_ > colours_ ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }

  // The image is cut into strips or tiles, each with all channels or with one.
  void read_blocks() {
    const int64_t height = result_.info.height;
    const int64_t width = result_.info.width;
    const int channels = colours_ + (extra_sample() == EXTRASAMPLE_UNSPECIFIED ? 0 : 1);
    const bool planar = tag<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const int64_t block_width = tiled() ? tag<uint32_t>(TIFFTAG_TILEWIDTH) : width;
    const int64_t block_height = tiled() ? tag<uint32_t>(TIFFTAG_TILELENGTH)
                                         : std::min<int64_t>(tag<uint32_t>(TIFFTAG_ROWSPERSTRIP), height);
    job_.sized(block_height, block_width, /*colour=*/false);
    const int in_block = planar ? 1 : samples_;
    const int64_t row_bytes = divide_up(block_width * in_block * bits_, 8);
    std::vector<uint8_t> block(block_height * row_bytes);
    std::vector<uint16_t> values(height * width * channels);

    uint32_t number = 0;
    for (int plane = 0; plane < (planar ? channels : 1); ++plane) {
      for (int64_t top = 0; top < height; top += block_height) {
        for (int64_t left = 0; left < width; left += block_width) {
          const int64_t rows = std::min(block_height, height - top);
          const auto read = tiled() ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
          if (read(tiff_.get(), number++, block.data(), std::ssize(block)) < rows * row_bytes) refuse();
          for (int64_t y = 0; y < rows; ++y) {
            for (int64_t x = 0; x < std::min(block_width, width - left); ++x) {
              uint16_t* pixel = &values[((top + y) * width + left + x) * channels + plane];
              for (int c = 0; c < std::min(in_block, channels); ++c)
                pixel[c] = tiff_value(&block[y * row_bytes], x * in_block + c, bits_);
            }
          }
        }
      }
    }
    make_plain(values, channels);
    result_.picture.shape = {result_.info.height, result_.info.width, channels};
    if (result_.info.deep) {
      result_.deep = std::move(values);
    } else {
      result_.picture.pixels.assign(values.begin(), values.end());
    }
  }

  // Makes the values what a PNG's are: unsigned, with 0 for black, and not multiplied by alpha.
  void make_plain(std::vector<uint16_t>& values, int channels) const {
    const uint32_t most = (1U << bits_) - 1;
    uint32_t flip = photometric_ == PHOTOMETRIC_MINISWHITE ? most : 0;
    if (tag<uint16_t>(TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_INT) flip ^= 1U << (bits_ - 1);
    const bool multiplied = extra_sample() == EXTRASAMPLE_ASSOCALPHA;
    for (size_t at = 0; at < values.size(); at += channels) {
      const uint32_t alpha = channels > colours_ ? values[at + colours_] : most;
      for (int c = 0; c < colours_; ++c) {
        const uint32_t value = values[at + c] ^ flip;
        values[at + c] = multiplied && alpha > 0 ? std::min((value * most + alpha / 2) / alpha, most) : value;
      }
      if (channels > colours_ && result_.info.deep) values[at + colours_] = alpha * UINT16_MAX / most;
    }
  }

  void read_as_rgb() {
    const int height = result_.info.height;
    const int width = result_.info.width;
    std::vector<uint32_t> packed(int64_t{height} * width);
    // Asking for the file's own orientation leaves the rows as they are: libtiff can flip, but not turn.
    if (TIFFReadRGBAImageOriented(tiff_.get(), width, height, packed.data(), result_.orientation,
                                  /*stop on an error*/ 1) == 0) {
      refuse();
    }
    result_.picture.shape = {height, width, 3};
    uint8_t* to = result_.make_room();
    for (const uint32_t pixel : packed) {
      for (const uint32_t value : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}) *to++ = value;
    }
  }

  [[noreturn]] void refuse() const {
    file_.rethrow();
    if (past_end_) job_.fail_truncated();
    fail(Failure::input,
         "'{}' does not decode as a TIFF ({}). If another program opens it, save it as PNG. "
         "Otherwise download or copy it again.",
         job_.file.name(), tiff_error.data());
  }

  static TiffDecoder& of(thandle_t self) { return *static_cast<TiffDecoder*>(self); }
  static toff_t on_size(thandle_t self) { return of(self).file_.size(); }
  static tmsize_t on_write(thandle_t /*self*/, void* /*from*/, tmsize_t /*count*/) { return -1; }
  static int on_close(thandle_t /*self*/) { return 0; }

  static toff_t on_seek(thandle_t self, toff_t offset, int whence) {
    const toff_t reached = of(self).file_.seek(static_cast<int64_t>(offset), whence);
    of(self).past_end_ |= whence == SEEK_SET && reached != offset;
    return reached;
  }

  static tmsize_t on_read(thandle_t self, void* to, tmsize_t wanted) {
    const int64_t count = of(self).file_.read(to, wanted, of(self).job_.bytes);
    of(self).past_end_ |= count < wanted;
    return count;
  }

  const DecodeJob& job_;
  InputCursor file_;
  bool past_end_ = false;
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
  int bits_ = 0;     // of each value
  int samples_ = 0;  // for each pixel
  int colours_ = 0;
  int photometric_ = 0;
  bool plain_ = false;  // grey or RGB, with 8 to 16 bits
  Decoded result_;
};

}  // namespace

Decoded decode_tiff(const DecodeJob& job) { return TiffDecoder(job).decode(); }

}  // namespace dpdemo
