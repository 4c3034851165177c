#include "data/media/picture.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/units.h"
#include "data/file_kind.h"
#include "data/media/decoders.h"

namespace dpdemo {
namespace {

constexpr int64_t largest_file = GiB;

Decoded decode(const DecodeJob& job) {
  const Bytes start = job.bytes.first(std::min<size_t>(job.bytes.size(), telling_bytes));
  switch (kind_of(start)) {
    case FileKind::jpeg: return decode_jpeg(job);
    case FileKind::png: return decode_png(job);
    case FileKind::webp: return decode_webp(job);
    case FileKind::bmp: return decode_bmp(job);
    default: break;
  }
  if (start.empty()) fail(Failure::input, "'{}' is empty. {}", job.name, get_it_again);
  if (const auto kind = unreadable_kind(start)) fail(Failure::input, "'{}' is {}", job.name, *kind);
  fail(Failure::input, "'{}' is not a JPEG, PNG, BMP or WebP image. Convert it to one of those.", job.name);
}

Decoded decode_file(Input& file, int least_side) {
  if (file.size() > largest_file) {
    fail(Failure::input, "'{}' is larger than {}, the limit for an image. Shrink it first.", file.name(),
         format_bytes(largest_file));
  }
  return decode({file.name(), file.head(file.size()), /*header_only=*/false, least_side});
}

// Whether the file ends as its format should. One that was cut short does not.
bool ends_well(Input& file, Bytes start) {
  switch (kind_of(start)) {
    case FileKind::jpeg: return as_text(file.tail(2)) == "\xff\xd9";
    case FileKind::png: return as_text(file.tail(8)).starts_with("IEND");
    case FileKind::webp: return int64_t{little_endian(start, 4, 4)} + 8 == file.size();
    default: return little_endian(start, 2, 4) == file.size();
  }
}

// Nothing if there is any doubt about the file.
std::optional<Decoded> glance_at(Input& file) {
  for (const int64_t bytes : {4 * KiB, 256 * KiB}) {  // a camera puts a thumbnail before the size
    try {
      const std::vector<uint8_t> start = file.head(bytes);
      Decoded header = decode({file.name(), start, /*header_only=*/true});
      if (!ends_well(file, start)) break;
      return header;
    } catch (const Error&) {
      continue;  // if the fault is real, decoding the whole file will name it
    }
  }
  return std::nullopt;
}

void lay_on_white(Raster& picture) {
  const int colours = --picture.shape.channels;
  const uint8_t* from = picture.pixels.data();
  for (int64_t at = 0; at < picture.shape.bytes(); from += colours + 1) {
    const int alpha = from[colours];
    for (int c = 0; c < colours; ++c)
      picture.pixels[at++] = (from[c] * alpha + 255 * (255 - alpha) + 127) / 255;
  }
  picture.pixels.resize(picture.shape.bytes());
}

bool swaps_sides(int orientation) { return orientation >= 5; }

Raster upright(const Raster& stored, int orientation) {
  const auto [height, width, channels] = stored.shape;
  const bool swapped = swaps_sides(orientation);
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;

  Raster turned{swapped ? ImageShape{width, height, channels} : stored.shape};
  turned.pixels.resize(stored.pixels.size());
  uint8_t* to = turned.pixels.data();
  for (int64_t y = 0; y < turned.shape.height; ++y) {
    for (int64_t x = 0; x < turned.shape.width; ++x) {
      int64_t row = swapped ? x : y;
      int64_t column = swapped ? y : x;
      if (from_bottom) row = height - 1 - row;
      if (from_right) column = width - 1 - column;
      to = std::copy_n(&stored.pixels[(row * width + column) * channels], channels, to);
    }
  }
  return turned;
}

}  // namespace

void DecodeJob::fail_truncated() const { fail(Failure::input, "'{}' is truncated. {}", name, get_it_again); }

void DecodeJob::fail_damaged(std::string_view how) const {
  fail(Failure::input, "'{}' is damaged: {}. {}", name, how, get_it_again);
}

PictureInfo DecodeJob::sized(int64_t height, int64_t width, bool colour) const {
  if (height < 1 || width < 1) fail_damaged("it has no pixels");
  if (height > most_picture_pixels / width) {
    fail(Failure::input,
         "'{}' is {} pixels wide and {} high, past the limit of {} megapixels. Shrink it first.", name, width,
         height, most_picture_pixels / 1'000'000);
  }
  return {static_cast<int>(height), static_cast<int>(width), colour};
}

// The block is laid out as a TIFF file: a byte order, and the offset of a count of 12-byte entries.
int exif_orientation(Bytes exif) {
  constexpr uint32_t orientation_tag = 0x0112;
  if (exif.size() >= 6 && as_text(exif).starts_with("Exif")) exif = exif.subspan(6);
  const bool little = as_text(exif).starts_with("II");
  if (exif.size() < 8 || !(little || as_text(exif).starts_with("MM"))) return 1;
  const auto number = little ? little_endian : big_endian;

  size_t at = number(exif, 4, 4);
  if (at + 2 > exif.size()) return 1;
  uint32_t entries = number(exif, at, 2);
  for (at += 2; entries > 0 && at + 12 <= exif.size(); --entries, at += 12) {
    const uint32_t value = number(exif, at + 8, 2);
    if (number(exif, at, 2) == orientation_tag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

Raster read_picture(Input& file, int least_side) {
  Decoded decoded = decode_file(file, least_side);
  if (decoded.picture.shape.channels % 2 == 0) lay_on_white(decoded.picture);
  if (decoded.orientation != 1) return upright(decoded.picture, decoded.orientation);
  return std::move(decoded.picture);
}

PictureInfo check_picture(Input& file, bool thorough) {
  std::optional<Decoded> decoded = thorough ? std::nullopt : glance_at(file);
  if (!decoded) decoded = decode_file(file, 1);
  if (swaps_sides(decoded->orientation)) std::swap(decoded->info.height, decoded->info.width);
  return decoded->info;
}

}  // namespace dpdemo
