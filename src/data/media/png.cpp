#include <png.h>

#include <algorithm>
#include <bit>
#include <csetjmp>

#include "core/error.h"
#include "data/media/decoders.h"

namespace dpdemo {
namespace {

// libpng reports an error by a longjmp, which runs no destructors. So all that needs one is a member.
class PngDecoder {
 public:
  explicit PngDecoder(const DecodeJob& job)
      : job_(job),
        unread_(job.bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded decode() {
    expect(png_ != nullptr && info_ != nullptr, "libpng starts");
    if (setjmp(png_jmpbuf(png_)) != 0) {
      if (truncated_) job_.fail_truncated();
      if (message_.starts_with("CgBI")) job_.fail_unsupported("PNG", "Apple's tools have rewritten it");
      job_.fail_damaged(message_);
    }
    png_set_read_fn(png_, this, on_read);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // our own limit has the clearer message
    png_read_info(png_, info_);
    result_.info =
        job_.sized(png_get_image_height(png_, info_), png_get_image_width(png_, info_), has_colour());
    result_.info.deep = png_get_bit_depth(png_, info_) == 16;
    if (!job_.header_only) read_pixels();
    read_orientation();
    return std::move(result_);
  }

 private:
  bool has_colour() const {
    const int type = png_get_color_type(png_, info_);
    png_colorp palette = nullptr;
    int count = 0;
    if (type != PNG_COLOR_TYPE_PALETTE || png_get_PLTE(png_, info_, &palette, &count) == 0) {
      return (type & PNG_COLOR_MASK_COLOR) != 0;
    }
    return std::any_of(palette, palette + count,
                       [](png_color c) { return c.red != c.green || c.red != c.blue; });
  }

  void read_pixels() {
    png_set_expand(png_);  // a palette to RGB, fewer bits to 8, and a transparent colour to alpha
    if (std::endian::native == std::endian::little && result_.info.deep) png_set_swap(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);

    Raster& picture = result_.picture;
    picture.shape = {result_.info.height, result_.info.width, png_get_channels(png_, info_)};
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    uint8_t* rows = result_.make_room();
    for (int pass = 0; pass < passes; ++pass) {
      for (int row = 0; row < picture.shape.height; ++row)
        png_read_row(png_, rows + row * row_bytes, nullptr);
    }
    png_read_end(png_, info_);
  }

  void read_orientation() {
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) result_.orientation = exif_orientation({exif, size});
  }

  static void on_read(png_structp png, png_bytep to, size_t count) {
    auto& self = *static_cast<PngDecoder*>(png_get_io_ptr(png));
    self.truncated_ = count > self.unread_.size();
    if (self.truncated_) png_longjmp(png, 1);
    std::copy_n(self.unread_.begin(), count, to);
    self.unread_ = self.unread_.subspan(count);
  }

  static void on_error(png_structp png, const char* message) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  static void on_warning(png_structp /*png*/, const char* /*message*/) {}  // of colour profiles and the like

  const DecodeJob& job_;
  Bytes unread_;
  bool truncated_ = false;
  std::string message_;
  Decoded result_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Decoded decode_png(const DecodeJob& job) { return PngDecoder(job).decode(); }

}  // namespace dpdemo
