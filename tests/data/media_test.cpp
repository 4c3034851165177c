#include <FLAC/stream_encoder.h>
#include <sndfile.h>

#include <cmath>
#include <numbers>

#include "data/media/picture.h"
#include "data/media/recording.h"
#include "data/sample_file.h"
#include "data/writers.h"
#include "tests/data/data_files.h"

// Single image and audio files. fixtures/make.py says how the references were made.
namespace dpdemo {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

Raster picture_at(const fs::path& path) { return read_picture(*open_input(path), largest_image_side); }

// The middle of each quarter.
Pixels quarters(const Raster& picture) {
  const auto [height, width, channels] = picture.shape;
  Pixels values;
  for (const int y : {height / 4, 3 * height / 4}) {
    for (const int x : {width / 4, 3 * width / 4}) {
      for (int c = 0; c < 3; ++c) values.push_back(picture.pixels[(y * width + x) * channels + c % channels]);
    }
  }
  return values;
}

std::vector<fs::path> picture_fixtures() {
  std::vector<fs::path> paths;
  for (const char* folder : {"colour", "grey"})
    paths.insert(paths.end(), fs::directory_iterator(fixture_path(folder)), {});
  EXPECT_EQ(paths.size(), 37U);
  return paths;
}

using Pictures = FileTest;

TEST_F(Pictures, EveryFormGivesTheSameUprightImage) {
  const Pixels colours{255, 0, 0, 0, 255, 0, 0, 0, 255, 102, 102, 102};
  const Pixels greys{76, 76, 76, 150, 150, 150, 29, 29, 29, 102, 102, 102};
  for (const fs::path& path : picture_fixtures()) {
    SCOPED_TRACE(path);
    const bool colour = path.parent_path().filename() == "colour";
    const bool lossy = path.extension() == ".jpg" || path.stem() == "lossy";
    const Raster picture = picture_at(path);
    ASSERT_EQ(std::pair(picture.shape.height, picture.shape.width), std::pair(16, 30));
    EXPECT_LE(largest_difference(quarters(picture), colour ? colours : greys), lossy ? 4 : 0);
    EXPECT_EQ(check_picture(*open_input(path), /*thorough=*/true).width, 30);
    EXPECT_EQ(check_picture(*open_input(path), /*thorough=*/false).colour, colour);
  }
}

TEST_F(Pictures, AFileCutShortIsFoundEvenByTheQuickCheck) {
  for (const fs::path& path : picture_fixtures()) {
    SCOPED_TRACE(path);
    if (path.stem() == "pages") continue;  // only its first is read
    const std::string whole = content_of(path);
    for (const size_t size : {size_t{20}, whole.size() / 2, whole.size() - 5}) {
      const fs::path cut = write("cut", whole.substr(0, size));
      expect_refused([&] { check_picture(*open_input(cut), /*thorough=*/false); }, cut, "truncated");
    }
  }
}

TEST_F(Pictures, BytesAfterTheEndAreHarmless) {
  for (const char* name : {"colour/rgb.jpg", "colour/rgb.png", "colour/rgb.webp", "colour/rgb.bmp"}) {
    EXPECT_EQ(
        check_picture(*open_input(write("a", fixture(name) + "a phone's video")), /*thorough=*/false).width,
        30);
  }
}

TEST_F(Pictures, WhatIsTransparentBecomesWhite) {
  for (const char* name : {"see-through.png", "see-through.webp"}) {
    EXPECT_THAT(read_sample_file(fixture_path(name), {.shape = {1, 3, 1}}), ElementsAre(0, 127, 255));
  }
}

TEST_F(Pictures, ResizingAndCroppingMatchTorchvision) {
  const Preprocessing eight{.shape = {8, 8, 3}};
  EXPECT_EQ(read_sample_file(fixture_path("noise.png"), eight),
            picture_at(fixture_path("noise-cropped.png")).pixels);
  // This one is shrunk by eight while it is decoded.
  EXPECT_EQ(read_picture(*open_input(fixture_path("large.jpg")), 16).shape, (ImageShape{16, 24, 3}));
  EXPECT_LE(largest_difference(read_sample_file(fixture_path("large.jpg"), eight),
                               picture_at(fixture_path("large-cropped.png")).pixels),
            6);
}

TEST_F(Pictures, ChannelsFollowThePreprocessing) {
  const Pixels grey = picture_at(fixture_path("grey/grey.png")).pixels;
  EXPECT_EQ(read_sample_file(fixture_path("colour/rgb.png"), {.shape = {16, 30, 1}}), grey);
  EXPECT_EQ(read_sample_file(fixture_path("grey/grey.png"), {.shape = {16, 30, 3}}),
            picture_at(fixture_path("grey/palette.png")).pixels);
}

// `table` is a palette or masks.
std::string bmp(int width, int height, int bits, int compression, const std::string& table,
                const std::string& rows) {
  const auto number = little_endian_bytes;
  return "BM" + number(0, 8) + number(54 + table.size(), 4) + number(40, 4) + number(width, 4) +
         number(height, 4) + number(1, 2) + number(bits, 2) + number(compression, 24) + table + rows;
}

TEST_F(Pictures, BmpsWithRunsMasksAndFewBits) {
  using namespace std::string_literals;
  const auto grey = [&](const std::string& bytes) {
    return read_sample_file(write("a.bmp", bytes), {.shape = {2, 4, 1}});
  };
  const std::string palette = "aaa-bbb-ccc-";
  EXPECT_EQ(grey(bmp(4, -2, 1, 0, "aaa-bbb-", "\x90---\x30---")), bytes_of("baabaabb"));
  EXPECT_EQ(grey(bmp(4, 2, 4, 0, palette, "\x01\x20--\x22\x11--")), bytes_of("ccbbabca"));
  EXPECT_EQ(grey(bmp(4, 2, 8, 1, palette, "\4\1\0\0\0\3\2\0\1-\1\2\0\1"s)), bytes_of("cabcbbbb"));
  EXPECT_EQ(grey(bmp(4, 2, 4, 2, palette, "\3\x12\0\2\0\1\1\x20\0\1"s)), bytes_of("\0\0\0cbcb\0"s));
  const std::string masks = little_endian_bytes(0x07e0'0000'f800, 8) + little_endian_bytes(0x1f, 4);
  EXPECT_THAT(picture_at(write("a.bmp", bmp(2, 1, 16, 3, masks, "\0\xf8\x10\x04"s))).pixels,
              ElementsAre(255, 0, 0, 0, 130, 132));
}

TEST_F(Pictures, OtherFilesAreNamedForWhatTheyAre) {
  std::string damaged = fixture("noise.png");
  damaged[damaged.size() / 2] ^= 1;
  const Files causes{{"empty", ""},        {"web page", "<!DOCTYPE html>"},
                     {"a GIF", "GIF89a"},  {"not a JPEG", "BMW"},
                     {"damaged", damaged}, {"128 megapixels", bmp(20'000, 20'000, 24, 0, "", "")}};
  for (const auto& cause : causes) {
    const fs::path path = write("a.jpg", cause.second);
    expect_refused([&] { picture_at(path); }, path, cause.first);
  }
}

TEST_F(Pictures, ASoundFileOfARareKindIsNotCalledDamaged) {
  const std::string jpeg = fixture("grey/grey.jpg");
  const size_t frame = jpeg.find("\xff\xc0");
  std::string twelve_bits = jpeg;
  twelve_bits[frame + 4] = 12;
  std::string hierarchical = jpeg;
  hierarchical[frame + 1] = '\xc5';
  for (const std::string& bytes : {twelve_bits, hierarchical, bmp(2, 2, 24, /*PNG inside*/ 5, "", "")})
    expect_refused([&] { picture_at(write("a", bytes)); }, "does not read", "Convert it");
}

TEST_F(Pictures, WhatIsWrittenReadsBack) {
  for (const ImageShape shape : {ImageShape{3, 5, 1}, ImageShape{5, 2, 3}}) {
    const Pixels pixels = bytes_of(pattern(static_cast<int>(shape.bytes())));
    write_png(folder_ / "a.png", shape, pixels);
    EXPECT_EQ(picture_at(folder_ / "a.png").shape, shape);
    EXPECT_EQ(picture_at(folder_ / "a.png").pixels, pixels);
  }
}

class Recordings : public FileTest {
 protected:
  // A tone in the last channel, which swells and fades.
  fs::path record(const std::string& name, int format, int rate, double seconds = 0.3, double hertz = 1010,
                  int channels = 1) {
    fs::path path = write(name, "");
    SF_INFO info{.samplerate = rate, .channels = channels, .format = format};
    const int frames = static_cast<int>(seconds * rate);
    std::vector<double> samples(frames * channels);
    for (int i = 0; i < frames; ++i) {
      samples[(i + 1) * channels - 1] =
          0.9 * std::sin(2 * std::numbers::pi * hertz * i / rate) * std::sin(std::numbers::pi * i / frames);
    }
    SNDFILE* file = sf_open(path.c_str(), SFM_WRITE, &info);
    EXPECT_EQ(sf_writef_double(file, samples.data(), frames), frames);
    EXPECT_EQ(sf_close(file), 0);
    return path;
  }

  static Pixels spectrogram(const fs::path& path, int top_hertz = 4000) {
    return read_sample_file(path, {Preprocessing::Kind::audio, {64, 32, 1}, false, 320, top_hertz});
  }

  static constexpr int wav = SF_FORMAT_WAV | SF_FORMAT_PCM_16;
  static constexpr int flac = SF_FORMAT_FLAC | SF_FORMAT_PCM_24;
};

TEST_F(Recordings, TheSpectrogramMatchesSciPy) {
  EXPECT_LE(largest_difference(spectrogram(fixture_path("chirp.wav"), 11025),
                               picture_at(fixture_path("chirp-log-mel.png")).pixels),
            1);
}

TEST_F(Recordings, FormatRateAndChannelsDoNotMatter) {
  const Pixels plain = spectrogram(record("a.wav", wav, 16000));
  EXPECT_LE(largest_difference(spectrogram(record("b.flac", flac, 16000, 0.3, 1010, 2)), plain), 1);
  EXPECT_LE(largest_difference(spectrogram(record("c.wav", SF_FORMAT_WAV | SF_FORMAT_FLOAT, 8000)), plain),
            4);
  EXPECT_LE(largest_difference(spectrogram(record("d.wav", wav, 44100)), plain), 25);
  EXPECT_GT(largest_difference(spectrogram(record("e.wav", wav, 16000, 0.3, 1100)), plain), 100);
  EXPECT_THAT(spectrogram(record("silence.wav", wav, 16000, 0.3, 0)), testing::Each(0));
}

TEST_F(Recordings, AFolderChoosesItsLengthAndTopFrequency) {
  for (int i = 0; i < 10; ++i) record("low/" + std::to_string(i) + ".WAV", wav, 8000, 0.6, 300);
  for (int i = 0; i < 10; ++i) record("high/" + std::to_string(i) + ".flac", flac, 16000, i == 0 ? 3 : 0.2);
  write("low/cover.jpg", fixture("colour/rgb.jpg"));
  const Dataset data = open_dataset({.source = folder_, .evaluate_only = true});
  EXPECT_EQ(data.preprocessing, (Preprocessing{Preprocessing::Kind::audio, {64, 64, 1}, false, 640, 4000}));
  EXPECT_EQ(data.test->size(), 20);
  EXPECT_EQ(image(data, *data.test, 0), read_sample_file(folder_ / "high/0.flac", data.preprocessing));
  expect_refused(
      [&] {
        open_dataset({.source = folder_, .preprocessing = Preprocessing{.shape = {8, 8, 1}}});
      },
      folder_, "trained on images");
}

TEST_F(Recordings, BadOnesAreListedFromAZipToo) {
  const std::string sound = content_of(record("a.wav", wav, 8000));
  const std::string long_flac = content_of(record("a.flac", flac, 4000, 30));
  std::string from_a_pipe = sound;
  from_a_pipe.replace(4, 4, little_endian_bytes(0x7fff'f024, 4));
  const fs::path zip = write("a.zip", zipped({{"a/good.flac", long_flac},
                                              {"b/piped.wav", from_a_pipe},
                                              {"a/cut.wav", sound.substr(0, 2000)},
                                              {"a/cut.flac", long_flac.substr(0, long_flac.size() * 3 / 4)},
                                              {"b/empty.wav", ""},
                                              {"b/song.wav", "ID3"}}));
  for (const char* fault :
       {"cut.wav' is truncated", "cut.flac' is truncated", "empty.wav' is empty", "song.wav' is an MP3"}) {
    expect_refused([&] { open_dataset({zip}); }, "4 files", fault);
  }
  EXPECT_THAT(labels_of(*open_dataset({.source = zip, .skip_bad = true}).train), ElementsAre(0, 1));
}

TEST_F(Recordings, AWavFromAPipeIsWholeWhateverLengthItGives) {
  const std::string sound = content_of(record("a.wav", wav, 8000));
  const Pixels expected = spectrogram(folder_ / "a.wav");
  for (const auto& [whole, samples] :
       std::vector<std::pair<uint64_t, uint64_t>>{{0, 0},
                                                  {36, 0},
                                                  {sound.size() - 8, 0},
                                                  {0x7fff'ffff, 0},
                                                  {0x4000'0023, 0x3fff'ffff},
                                                  {2'000'000'036, 2'000'000'000},
                                                  {0x8000'0024, 0x8000'0000},
                                                  {0xffff'ffff, 0xffff'ffff}}) {
    std::string piped = sound;
    piped.replace(4, 4, little_endian_bytes(whole, 4)).replace(40, 4, little_endian_bytes(samples, 4));
    EXPECT_EQ(spectrogram(write("b.wav", piped)), expected) << whole << ' ' << samples;
  }
  const std::string format = sound.substr(12, 24);
  const std::string padding = "JUNK" + little_endian_bytes(5000, 4) + std::string(5000, '\0');
  const std::string unknown = little_endian_bytes(0xffff'ffff, 4);
  const std::string no_lengths = "ds64" + little_endian_bytes(28, 4) + std::string(28, '\0');
  const std::vector<std::string> headers{
      "RIFF" + unknown + "WAVE" + format + padding + "data" + little_endian_bytes(0, 4),
      "RF64" + unknown + "WAVE" + no_lengths + format + "data" + unknown};
  for (const std::string& header : headers) {
    EXPECT_EQ(spectrogram(write("b.wav", header + sound.substr(44))), expected) << header.substr(0, 4);
  }
  expect_refused([&] { spectrogram(write("b.wav", sound.substr(0, sound.size() - 100))); }, "b.wav",
                 "truncated");
  std::string other_coding = sound;
  other_coding.replace(20, 2, little_endian_bytes(/*WMA*/ 0x161, 2));
  expect_refused([&] { spectrogram(write("b.wav", other_coding)); }, "b.wav", "save it as 16-bit PCM");
}

TEST_F(Recordings, AFlacMayHaveAnyDepthAndTags) {
  const auto encoded = [&](int bits, const std::vector<int32_t>& samples) {
    const std::unique_ptr<FLAC__StreamEncoder, decltype(&FLAC__stream_encoder_delete)> encoder(
        FLAC__stream_encoder_new(), FLAC__stream_encoder_delete);
    EXPECT_TRUE(
        FLAC__stream_encoder_set_channels(encoder.get(), 1) &&
        FLAC__stream_encoder_set_bits_per_sample(encoder.get(), bits) &&
        FLAC__stream_encoder_init_file(encoder.get(), (folder_ / "a.flac").c_str(), nullptr, nullptr) == 0 &&
        FLAC__stream_encoder_process_interleaved(encoder.get(), samples.data(), samples.size()) &&
        FLAC__stream_encoder_finish(encoder.get()));
    return content_of(folder_ / "a.flac");
  };
  const auto samples_of = [&](const std::string& bytes) {
    check_recording(*open_input(write("b.flac", bytes)), /*thorough=*/false);
    return read_recording(*open_input(folder_ / "b.flac"), 1000).samples;
  };
  const std::string first_tag = std::string("ID3\3\0\0\0\0\0\4", 10) + "abcd";
  for (const int bits : {8, 12, 16, 20, 24}) {
    const std::string bytes = encoded(bits, {0, 1 << (bits - 2), -(1 << (bits - 1))});
    EXPECT_THAT(samples_of(bytes), ElementsAre(0, 0.5, -1)) << bits;
    EXPECT_THAT(samples_of(std::string(first_tag).append(bytes).append("TAG").append(125, ' ')),
                ElementsAre(0, 0.5, -1));
  }

  const std::string noise = pattern(20'000);
  std::string bytes = encoded(12, {noise.begin(), noise.end()});
  std::string from_a_pipe = bytes;
  from_a_pipe.replace(22, 4, 4, '\0');
  EXPECT_EQ(samples_of(from_a_pipe), samples_of(bytes));
  bytes[bytes.size() / 2] ^= 1;
  expect_refused([&] { samples_of(bytes); }, "b.flac", "damaged");
}

TEST(StoredPreprocessing, KeepsTheScaleAndAnyChannels) {
  const Preprocessing deep{.shape = {2, 3, 4}, .levels = {0, 1023}};
  EXPECT_EQ(preprocessing_from_strings(to_strings(deep), "run"), deep);
  expect_refused([&] { read_sample_file(fixture_path("noise.png"), deep); }, "4 channels",
                 "--data synthetic");
  EXPECT_EQ(open_dataset({.source = "synthetic", .synthetic_classes = 2, .preprocessing = deep}).shape,
            deep.shape);
}

TEST(StoredPreprocessing, KeepsItsFirstFormat) {
  const Preprocessing audio{Preprocessing::Kind::audio, {64, 96, 3}, false, 960, 8000, {},
                            /*early_reading=*/true};
  std::map<std::string, std::string> stored{{"format", "1"},         {"kind", "audio"},    {"height", "64"},
                                            {"width", "96"},         {"channels", "3"},    {"fit", "stretch"},
                                            {"milliseconds", "960"}, {"top_hertz", "8000"}};
  EXPECT_EQ(to_strings(audio), stored);
  EXPECT_EQ(preprocessing_from_strings(stored, "run"), audio);
  const Preprocessing grey{.shape = {2, 3, 1}};
  EXPECT_EQ(preprocessing_from_strings(to_strings(grey), "run"), grey);
  stored["width"] = "0";
  expect_refused([&] { preprocessing_from_strings(stored, "run"); }, "run", "'width'");
  stored["format"] = "2";
  expect_refused([&] { preprocessing_from_strings(stored, "run"); }, "run", "newer dpdemo");
}

}  // namespace
}  // namespace dpdemo
