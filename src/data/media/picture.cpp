#include "data/media/picture.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <memory>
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
    case FileKind::tiff: return decode_tiff(job);
    default: break;
  }
  if (start.empty()) fail(Failure::input, "'{}' is empty. {}", job.file.name(), get_it_again);
  if (const auto kind = unreadable_kind(start)) fail(Failure::input, "'{}' is {}", job.file.name(), *kind);
  fail(Failure::input, "'{}' is not a JPEG, PNG, BMP, TIFF or WebP image. Convert it to one of those.",
       job.file.name());
}

Decoded decode_file(Input& file, int least_side) {
  if (file.size() > largest_file) {
    fail(Failure::input, "'{}' is larger than {}, the limit for an image. Shrink it first.", file.name(),
         format_bytes(largest_file));
  }
  return decode({file, file.head(file.size()), /*header_only=*/false, least_side});
}

// Whether the file ends as its format should. One that was cut short does not.
bool ends_well(Input& file, Bytes start) {
  switch (kind_of(start)) {
    case FileKind::jpeg: return as_text(file.tail(2)) == "\xff\xd9";
    case FileKind::png: return as_text(file.tail(8)).starts_with("IEND");
    case FileKind::webp: return int64_t{little_endian(start, 4, 4)} + 8 == file.size();
    case FileKind::tiff: return true;  // its decoder has looked for the end of each strip
    default: return little_endian(start, 2, 4) == file.size();
  }
}

// Nothing if there is any doubt about the file.
std::optional<Decoded> glance_at(Input& file) {
  for (const int64_t bytes : {4 * KiB, 256 * KiB}) {  // a camera puts a thumbnail before the size
    try {
      const std::vector<uint8_t> start = file.head(bytes);
      Decoded header = decode({file, start, /*header_only=*/true});
      if (!ends_well(file, start)) break;
      return header;
    } catch (const Error&) {
      continue;  // if the fault is real, decoding the whole file will name it
    }
  }
  return std::nullopt;
}

// Calls `visit` with the index of each value, and whether it is a colour and not alpha.
template <class Visit>
void for_each_deep_value(const Decoded& decoded, Visit visit) {
  const size_t channels = decoded.picture.shape.channels;
  const size_t colours = channels >= 3 ? 3 : 1;
  for (size_t pixel = 0; pixel < decoded.deep.size(); pixel += channels) {
    for (size_t c = 0; c < channels; ++c) visit(pixel + c, c < colours);
  }
}

Levels range_of(const Decoded& decoded) {
  Levels range{.black = UINT16_MAX, .white = 0};
  for_each_deep_value(decoded, [&](size_t at, bool colour) {
    if (!colour) return;
    range.black = std::min<int>(range.black, decoded.deep[at]);
    range.white = std::max<int>(range.white, decoded.deep[at]);
  });
  return range;
}

// Judged by an even sample of the first channel.
Levels bulk_of(const Decoded& decoded) {
  constexpr size_t most_sampled = 1000;
  const size_t channels = decoded.picture.shape.channels;
  const size_t pixels = decoded.deep.size() / channels;
  std::vector<uint16_t> values(std::min(pixels, most_sampled));
  for (size_t i = 0; i < values.size(); ++i) values[i] = decoded.deep[i * pixels / values.size() * channels];
  std::ranges::sort(values);
  const size_t few = values.size() / 50;
  return {.black = values[few], .white = values[values.size() - 1 - few]};
}

void reduce_to_bytes(Decoded& decoded, Levels levels) {
  decoded.picture.pixels.resize(decoded.deep.size());
  for_each_deep_value(decoded, [&](size_t at, bool colour) {
    const auto [black, white] = colour ? levels : Levels{};
    const int value = std::clamp<int>(decoded.deep[at], black, white) - black;
    decoded.picture.pixels[at] = (value * 255 + (white - black) / 2) / (white - black);
  });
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

void DecodeJob::fail_truncated() const {
  fail(Failure::input, "'{}' is truncated. {}", file.name(), get_it_again);
}

void DecodeJob::fail_damaged(std::string_view how) const {
  fail(Failure::input, "'{}' is damaged: {}. {}", file.name(), how, get_it_again);
}

void DecodeJob::fail_unsupported(std::string_view format, std::string_view why) const {
  fail(Failure::input, "'{}' is a kind of {} that dpdemo does not read: {}. Convert it to a grey or RGB PNG.",
       file.name(), format, why);
}

PictureInfo DecodeJob::sized(int64_t height, int64_t width, bool colour) const {
  if (height < 1 || width < 1) fail_damaged("it has no pixels");
  if (height > most_picture_pixels / width) {
    fail(Failure::input,
         "'{}' is {} pixels wide and {} high, past the limit of {} megapixels. Shrink it first.", file.name(),
         width, height, most_picture_pixels / 1'000'000);
  }
  return {static_cast<int>(height), static_cast<int>(width), colour};
}

uint8_t* Decoded::make_room() {
  picture.pixels.resize(info.deep ? 0 : picture.shape.bytes());
  deep.resize(info.deep ? picture.shape.bytes() : 0);
  return info.deep ? reinterpret_cast<uint8_t*>(deep.data()) : picture.pixels.data();
}

int exif_orientation(Bytes exif) {
  // libexif wants the mark that a JPEG puts before the block, and that PNG and WebP leave out.
  std::string block(as_text(exif));
  if (!block.starts_with("Exif")) block.insert(0, "Exif\0\0", 6);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(), exif_data_unref);
  expect(data != nullptr, "libexif starts");
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);  // which would make up tags
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(block.data()), block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

Raster read_picture(Input& file, int least_side, Levels levels) {
  Decoded decoded = decode_file(file, least_side);
  if (decoded.info.deep) reduce_to_bytes(decoded, levels);
  if (decoded.picture.shape.channels % 2 == 0) lay_on_white(decoded.picture);
  if (decoded.orientation != 1) return upright(decoded.picture, decoded.orientation);
  return std::move(decoded.picture);
}

PictureInfo check_picture(Input& file, bool thorough) {
  std::optional<Decoded> decoded = thorough ? std::nullopt : glance_at(file);
  if (!decoded) decoded = decode_file(file, 1);
  if (!decoded->deep.empty()) {
    decoded->info.range = range_of(*decoded);
    decoded->info.bulk = bulk_of(*decoded);
  }
  if (swaps_sides(decoded->orientation)) std::swap(decoded->info.height, decoded->info.width);
  return decoded->info;
}

}  // namespace dpdemo
