#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace dpdemo {

// The most pixels that a network's input, or an image in an array, may have along one side.
inline constexpr int largest_image_side = 4096;
// The most of a recording that is heard.
inline constexpr int longest_clip_milliseconds = 10'240;

struct ImageShape {
  int height = 0;
  int width = 0;
  int channels = 0;

  int64_t bytes() const { return int64_t{height} * width * channels; }
  bool operator==(const ImageShape&) const = default;
};

std::string to_string(const ImageShape& shape);  // "28x28 grey"

// The values of a 16-bit image that become 0 and 255.
struct Levels {
  int black = 0;
  int white = 65'535;

  bool operator==(const Levels&) const = default;
};

// How a file becomes a network's input. A run's folder keeps it, so that new files are prepared as the
// training data was.
struct Preprocessing {
  enum class Kind { image, audio };

  Kind kind = Kind::image;
  ImageShape shape;
  bool crop = true;  // an image of other proportions is cropped to its centre, and not stretched
  // Of a recording: how much of it is heard, and where its highest mel band ends.
  int milliseconds = 0;
  int top_hertz = 0;
  Levels levels;
  // The run is from a release that took each numeric label for its class's number and each folder for a
  // class, and that neither read TIFF nor scaled 16-bit images. Its own data has to be read in that way.
  bool early_reading = false;

  bool operator==(const Preprocessing&) const = default;
};

// Files are grey or colour. Fails with Failure::input, naming `source`, for a network that takes neither.
void require_channels(const std::string& source, const Preprocessing& preprocessing);

// The stored form, which has a "format" number of its own.
std::map<std::string, std::string> to_strings(const Preprocessing& preprocessing);
// Passes over keys that it does not know. Fails with Failure::input, naming `file`.
Preprocessing preprocessing_from_strings(const std::map<std::string, std::string>& strings,
                                         const std::string& file);

}  // namespace dpdemo
