#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// These need FILE and size_t from the headers above, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "data/media/decoders.h"

namespace dpdemo {
namespace {

constexpr int exif_marker = JPEG_APP0 + 1;

// Adobe's programs, which write nearly all CMYK files, store 255 for no ink.
void cmyk_to_rgb(Raster& picture, bool adobe) {
  const auto light = [&](uint8_t value) { return adobe ? value : 255 - value; };
  picture.shape.channels = 3;
  const uint8_t* from = picture.pixels.data();
  for (int64_t at = 0; at < picture.shape.bytes(); from += 4) {
    const int left_by_black = light(from[3]);
    for (int c = 0; c < 3; ++c) picture.pixels[at++] = (light(from[c]) * left_by_black + 127) / 255;
  }
  picture.pixels.resize(picture.shape.bytes());
}

// libjpeg reports an error by a longjmp, which runs no destructors. So all that needs one is a member.
class JpegDecoder {
 public:
  explicit JpegDecoder(const DecodeJob& job) : job_(job) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_warning;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Decoded decode() {
    if (setjmp(escape_) != 0) refuse();
    read_header();
    if (!job_.header_only) read_pixels();
    return std::move(result_);
  }

 private:
  void read_header() {
    jpeg_create_decompress(&jpeg_);
    jpeg_mem_src(&jpeg_, job_.bytes.data(), job_.bytes.size());
    jpeg_save_markers(&jpeg_, exif_marker, 0xffff);
    jpeg_read_header(&jpeg_, TRUE);
    result_.info = job_.sized(jpeg_.image_height, jpeg_.image_width, jpeg_.num_components > 1);
    if (jpeg_.out_color_space == JCS_UNKNOWN) job_.fail_unsupported("JPEG", "it is not grey, RGB or CMYK");
    if (jpeg_.data_precision != 8) job_.fail_unsupported("JPEG", "its values do not have 8 bits");
    for (auto* marker = jpeg_.marker_list; marker && result_.orientation == 1; marker = marker->next) {
      result_.orientation = exif_orientation({marker->data, marker->data_length});
    }
  }

  void read_pixels() {
    // Shrinking in the frequency domain leaves out most of the inverse transform.
    const int side = std::min(result_.info.height, result_.info.width);
    int shrink = 8;
    while (shrink > 1 && side / shrink < job_.least_side) shrink /= 2;
    jpeg_.scale_num = 1;
    jpeg_.scale_denom = shrink;
    jpeg_start_decompress(&jpeg_);

    Raster& picture = result_.picture;
    picture.shape = {static_cast<int>(jpeg_.output_height), static_cast<int>(jpeg_.output_width),
                     jpeg_.output_components};
    picture.pixels.resize(picture.shape.bytes());
    while (jpeg_.output_scanline < jpeg_.output_height) {
      uint8_t* row =
          &picture.pixels[size_t{jpeg_.output_scanline} * jpeg_.output_width * picture.shape.channels];
      if (jpeg_read_scanlines(&jpeg_, &row, 1) != 1) job_.fail_truncated();
    }
    if (jpeg_.out_color_space == JCS_CMYK) cmyk_to_rgb(picture, jpeg_.saw_Adobe_marker != 0);
  }

  [[noreturn]] void refuse() {
    if (errors_.msg_code == JWRN_JPEG_EOF) job_.fail_truncated();
    std::array<char, JMSG_LENGTH_MAX> message{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), message.data());
    for (const int sound : {JERR_BAD_PRECISION, JERR_SOF_UNSUPPORTED, JERR_NOT_COMPILED, JERR_IMAGE_TOO_BIG,
                            JERR_EMPTY_IMAGE, JERR_FRACT_SAMPLE_NOTIMPL, JERR_CONVERSION_NOTIMPL}) {
      if (errors_.msg_code == sound) job_.fail_unsupported("JPEG", message.data());
    }
    job_.fail_damaged(message.data());
  }

  static void on_error(j_common_ptr jpeg) {
    std::longjmp(static_cast<JpegDecoder*>(jpeg->client_data)->escape_, 1);
  }

  // After these, libjpeg would go on with made-up pixels. Its other warnings are harmless, and common.
  static void on_warning(j_common_ptr jpeg, int /*level*/) {
    for (const int loss : {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC}) {
      if (jpeg->err->msg_code == loss) on_error(jpeg);
    }
  }

  const DecodeJob& job_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_{};
  Decoded result_;
};

}  // namespace

Decoded decode_jpeg(const DecodeJob& job) { return JpegDecoder(job).decode(); }

}  // namespace dpdemo
