#include "data/preprocessing.h"

#include <charconv>

#include "core/error.h"

namespace dpdemo {
namespace {

constexpr int format_number = 1;

struct Stored {
  const std::map<std::string, std::string>& strings;
  const std::string& file;

  [[noreturn]] void refuse(const std::string& key) const {
    fail(Failure::input, "'{}' is damaged: its preprocessing has no valid '{}'. Copy the run's folder again.",
         file, key);
  }

  const std::string& text(const std::string& key) const {
    const auto found = strings.find(key);
    if (found == strings.end()) refuse(key);
    return found->second;
  }

  int number(const std::string& key, int most, int least = 1) const {
    const std::string& digits = text(key);
    const char* end = digits.data() + digits.size();
    int value = -1;
    if (std::from_chars(digits.data(), end, value).ptr != end || value < least || value > most) refuse(key);
    return value;
  }

  bool is(const std::string& key, const char* yes, const char* no) const {
    if (text(key) != yes && text(key) != no) refuse(key);
    return text(key) == yes;
  }
};

}  // namespace

std::string to_string(const ImageShape& shape) {
  if (shape.channels != 1 && shape.channels != 3)
    return fmt::format("{}x{} with {} channels", shape.height, shape.width, shape.channels);
  return fmt::format("{}x{} {}", shape.height, shape.width, shape.channels == 1 ? "grey" : "colour");
}

void require_channels(const std::string& source, const Preprocessing& preprocessing) {
  const int channels = preprocessing.shape.channels;
  if (channels == 1 || channels == 3) return;
  fail(Failure::input,
       "the model takes {} channels, and '{}' can give only 1 or 3. Use --data synthetic, or "
       "train a model with that many on your own data.",
       channels, source);
}

std::map<std::string, std::string> to_strings(const Preprocessing& preprocessing) {
  const bool audio = preprocessing.kind == Preprocessing::Kind::audio;
  std::map<std::string, std::string> strings{{"format", std::to_string(format_number)},
                                             {"kind", audio ? "audio" : "image"},
                                             {"height", std::to_string(preprocessing.shape.height)},
                                             {"width", std::to_string(preprocessing.shape.width)},
                                             {"channels", std::to_string(preprocessing.shape.channels)},
                                             {"fit", preprocessing.crop ? "crop" : "stretch"}};
  if (audio) {
    strings["milliseconds"] = std::to_string(preprocessing.milliseconds);
    strings["top_hertz"] = std::to_string(preprocessing.top_hertz);
  }
  if (preprocessing.levels != Levels{}) {
    strings["black"] = std::to_string(preprocessing.levels.black);
    strings["white"] = std::to_string(preprocessing.levels.white);
  }
  if (!preprocessing.early_reading) strings["reading"] = "2";
  return strings;
}

Preprocessing preprocessing_from_strings(const std::map<std::string, std::string>& strings,
                                         const std::string& file) {
  const Stored stored{strings, file};
  if (const int format = stored.number("format", INT32_MAX); format != format_number) {
    fail(Failure::input, "'{}' has preprocessing of format {}, which needs a newer dpdemo.", file, format);
  }
  Preprocessing preprocessing{
      .shape = {stored.number("height", largest_image_side), stored.number("width", largest_image_side),
                stored.number("channels", INT32_MAX)},
      .crop = stored.is("fit", "crop", "stretch"),
      .early_reading = !strings.contains("reading")};
  if (strings.contains("white")) {
    preprocessing.levels.white = stored.number("white", UINT16_MAX);
    preprocessing.levels.black = stored.number("black", preprocessing.levels.white - 1, /*least=*/0);
  }
  if (stored.is("kind", "audio", "image")) {
    preprocessing.kind = Preprocessing::Kind::audio;
    preprocessing.milliseconds = stored.number("milliseconds", longest_clip_milliseconds);
    preprocessing.top_hertz = stored.number("top_hertz", 1'000'000);
  }
  return preprocessing;
}

}  // namespace dpdemo
