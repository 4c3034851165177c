#include <png.h>
#include <tiffio.h>

#include <numeric>

#include "data/media/picture.h"
#include "data/sample_file.h"
#include "tests/data/layouts.h"

// The ways in which a TIFF is laid out, and images of more than 8 bits.
namespace dpdemo {
namespace {

struct TiffForm {
  int bits = 16;
  int samples = 1;
  int photometric = PHOTOMETRIC_MINISBLACK;
  bool tiled = false;
  bool planar = false;
  int format = SAMPLEFORMAT_UINT;
  uint16_t extra = EXTRASAMPLE_UNASSALPHA;
  const char* mode = "w";
};

class DeepPictures : public Layout {
 protected:
  // The pixels are laid in rows of `width`, and cut into tiles of 16x16 or strips of three rows.
  std::filesystem::path tiff(const std::vector<int>& values, int width, const TiffForm& form) {
    std::filesystem::path path = write("a.tif", "");
    const int height = static_cast<int>(values.size()) / form.samples / width;
    const std::unique_ptr<TIFF, decltype(&TIFFClose)> file(TIFFOpen(path.c_str(), form.mode), TIFFClose);
    const int across = form.tiled ? 16 : width;
    const int down = form.tiled ? 16 : 3;
    std::map<uint32_t, int> tags{
        {TIFFTAG_IMAGEWIDTH, width},
        {TIFFTAG_IMAGELENGTH, height},
        {TIFFTAG_BITSPERSAMPLE, form.bits},
        {TIFFTAG_SAMPLESPERPIXEL, form.samples},
        {TIFFTAG_PHOTOMETRIC, form.photometric},
        {TIFFTAG_SAMPLEFORMAT, form.format},
        {TIFFTAG_PLANARCONFIG, form.planar ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG},
        {form.tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, down}};
    if (form.tiled) tags[TIFFTAG_TILEWIDTH] = across;
    for (const auto& [tag, value] : tags) EXPECT_EQ(TIFFSetField(file.get(), tag, value), 1);
    if (form.samples % 2 == 0) {
      EXPECT_EQ(TIFFSetField(file.get(), TIFFTAG_EXTRASAMPLES, 1, &form.extra), 1);
    }

    const int together = form.planar ? 1 : form.samples;
    const int row_bytes = (across * together * form.bits + 7) / 8;
    uint32_t number = 0;
    for (int plane = 0; plane < form.samples; plane += together) {
      for (int top = 0; top < height; top += down) {
        for (int left = 0; left < width; left += across) {
          Pixels block(row_bytes * (form.tiled ? down : std::min(down, height - top)));
          for (int y = 0; y < std::min(down, height - top); ++y) {
            for (int i = 0; i < std::min(across, width - left) * together; ++i) {
              const int pixel = (top + y) * width + left + i / together;
              put_value(&block[y * row_bytes], i, form.bits,
                        values[pixel * form.samples + plane + i % together]);
            }
          }
          const auto store = form.tiled ? TIFFWriteEncodedTile : TIFFWriteEncodedStrip;
          EXPECT_GT(store(file.get(), number++, block.data(), std::ssize(block)), 0);
        }
      }
    }
    return path;
  }

  static void put_value(uint8_t* row, int index, int bits, int value) {
    for (int bit = 0; bit < std::min(bits, 16); ++bit) {
      const int at = index * bits + bits - 1 - bit;
      row[bits == 16 ? 2 * index + bit / 8 : at / 8] |= (value >> bit & 1) << (7 - at % 8);
    }
  }

  static std::string deep_png(const std::vector<uint16_t>& row) {
    png_image header{.version = PNG_IMAGE_VERSION,
                     .width = static_cast<uint32_t>(row.size()),
                     .height = 1,
                     .format = PNG_FORMAT_LINEAR_Y};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
    std::string bytes(size, '\0');
    EXPECT_EQ(png_image_write_to_memory(&header, bytes.data(), &size, 0, row.data(), 0, nullptr), 1);
    return bytes.substr(0, size);
  }

  static Pixels pixels_at(const std::filesystem::path& path, Levels levels = {}) {
    return read_picture(*open_input(path), 1, levels).pixels;
  }
};

TEST_F(DeepPictures, EveryLayoutOfATiffGivesTheSamePixels) {
  const Pixels expected = bytes_of(pattern(20 * 19 * 3));
  for (const int bits : {8, 10, 12, 16}) {
    const int white = (1 << bits) - 1;
    std::vector<int> values(expected.begin(), expected.end());
    for (int& value : values) value = (value * white + 127) / 255;
    for (const char* mode : {"wl", "wb", "w8"}) {
      for (const int layout : {0, 1, 2, 3}) {
        const TiffForm form{bits, 3,   PHOTOMETRIC_RGB, layout % 2 == 1, layout / 2 == 1, SAMPLEFORMAT_UINT,
                            0,    mode};
        EXPECT_EQ(pixels_at(tiff(values, 19, form), {0, white}), expected) << bits << mode << layout;
      }
    }
  }
}

TEST_F(DeepPictures, ATiffsValuesMayBeInvertedSignedOrSeeThrough) {
  EXPECT_EQ(pixels_at(tiff({0, 255}, 2, {8, 1, PHOTOMETRIC_MINISWHITE})), (Pixels{255, 0}));
  EXPECT_EQ(pixels_at(tiff({-32768, 0, 32767}, 3, {.format = SAMPLEFORMAT_INT})), (Pixels{0, 128, 255}));
  EXPECT_EQ(pixels_at(tiff({0, 1}, 2, {1})), (Pixels{0, 0, 0, 255, 255, 255}));
  EXPECT_EQ(pixels_at(tiff({1023, 65535, 0, 32896}, 2, {16, 2}), {0, 4092}), (Pixels{64, 127}));
  EXPECT_EQ(pixels_at(tiff({64, 128}, 1, {.bits = 8, .samples = 2, .extra = EXTRASAMPLE_ASSOCALPHA})),
            Pixels{191});
  EXPECT_EQ(pixels_at(tiff({64, 0}, 1, {.bits = 8, .samples = 2, .extra = EXTRASAMPLE_UNSPECIFIED})),
            Pixels{64});
}

TEST_F(DeepPictures, OtherTiffsAreNamedForWhatTheyAre) {
  expect_refused([&] { pixels_at(tiff({0}, 1, {.bits = 32, .format = SAMPLEFORMAT_IEEEFP})); },
                 "floating-point", "Convert");
  expect_refused([&] { pixels_at(tiff(std::vector(13, 0), 1, {.samples = 13})); }, "13 bands", "Convert");
  std::string broken = fixture("colour/rgba.tif");
  broken.replace(12, 8, 8, '\xff');
  expect_refused([&] { pixels_at(write("a.tif", broken)); }, "a.tif", "does not decode");
}

TEST_F(DeepPictures, OneScaleServesTheSetAndIsRepeated) {
  make({}, {{"a/1.png", deep_png({0, 4, 200})}, {"b/1.tif", content_of(tiff({8, 512, 1000}, 3, {}))}});
  const Dataset data = open();
  EXPECT_EQ(data.preprocessing.levels, (Levels{0, 1023}));
  EXPECT_EQ(image(data, *data.train, 0), (Pixels{0, 1, 50}));
  EXPECT_EQ(image(data, *data.train, 1), (Pixels{2, 128, 249}));
  EXPECT_THAT(data.notes, has_note("16-bit images have values from 0 to 1,000"));

  request_.preprocessing = preprocessing_from_strings(to_strings(data.preprocessing), "run");
  EXPECT_EQ(read_sample_file(write("set/b/1.png", deep_png({4, 200, 4000})), *request_.preprocessing),
            (Pixels{1, 50, 255}));
  EXPECT_EQ(open().preprocessing.levels, (Levels{0, 1023}));
  request_.preprocessing.reset();
  EXPECT_EQ(open().preprocessing.levels, (Levels{0, 4095}));
  request_.early_reading = true;
  EXPECT_EQ(open().preprocessing.levels, Levels{});
}

TEST_F(DeepPictures, ANarrowBandIsStretchedAndAnOutlierPointedOut) {
  make({}, {{"a/1.png", deep_png({30'000, 30'100})}, {"b/1.png", deep_png({30'200, 30'510})}});
  EXPECT_EQ(read(), "a:0 b:100");
  write("set/b/2.png", deep_png({0, 65'535}));
  EXPECT_THAT(open().notes, has_note("fewer than 16 grey levels"));
}

TEST_F(DeepPictures, TheWholeRangeIsRoundedToTheNearestByte) {
  std::vector<uint16_t> values(65'536);
  std::iota(values.begin(), values.end(), 0);
  Pixels expected(values.size());
  for (const uint16_t value : values) expected[value] = (value + 128) / 257;
  EXPECT_EQ(pixels_at(write("a.png", deep_png(values))), expected);
}

TEST_F(DeepPictures, AStuckPixelDoesNotHideThatLevelsAreLost) {
  std::vector<uint16_t> row(200);
  std::iota(row.begin(), row.end(), 0);
  make({}, {{"a/1.png", deep_png(row)}, {"b/1.png", deep_png(row)}});
  EXPECT_THAT(open().notes, testing::Not(has_note("fewer than 16 grey levels")));
  row[7] = 65'535;
  make({}, {{"a/1.png", deep_png(row)}, {"b/1.png", deep_png(row)}});
  EXPECT_THAT(open().notes, has_note("fewer than 16 grey levels"));
}

}  // namespace
}  // namespace dpdemo
