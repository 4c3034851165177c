#include "data/arrays/stored_images.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/units.h"

namespace dpdemo {
namespace {

// It has no name, so it goes when the last process closes it. /tmp is often in memory, and /var/tmp is not.
std::unique_ptr<File> temporary_file() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string folder = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  std::string path = folder + "/dpdemo-images-XXXXXX";
  const int descriptor = ::mkstemp(path.data());
  if (descriptor < 0 || ::close(descriptor) != 0) {
    const char* reason = std::strerror(errno);
    fail(Failure::input, "cannot unpack the data into '{}': {}. Set TMPDIR to a folder with room for it.",
         folder, reason);
  }
  auto file = std::make_unique<File>(path, File::Mode::update);
  expect(::unlink(path.c_str()) == 0, "a file that was just made can be removed");
  return file;
}

}  // namespace

StoredImages::StoredImages(ImageShape shape, int64_t memory_bytes)
    : shape_(shape),
      most_in_memory_(memory_bytes / shape.bytes()),
      per_block_(std::max<int64_t>(MiB / shape.bytes(), 1)) {}

StoredImages::StoredImages(ImageShape shape, const std::filesystem::path& path, int64_t offset)
    : shape_(shape), file_(std::make_unique<File>(path, File::Mode::read)), offset_(offset) {}

void StoredImages::add(std::span<const uint8_t> pixels) {
  expect(std::ssize(pixels) == shape_.bytes(), "an image fills its shape");
  if (added_ < most_in_memory_) {
    if (added_ % per_block_ == 0) blocks_.emplace_back().reserve(per_block_ * pixels.size());
    blocks_.back().insert(blocks_.back().end(), pixels.begin(), pixels.end());
  } else {
    if (!file_) file_ = temporary_file();
    file_->write((added_ - most_in_memory_) * shape_.bytes(), std::as_bytes(pixels));
  }
  ++added_;
}

void StoredImages::add_planes(std::span<const uint8_t> planes) {
  const size_t channels = shape_.channels;
  const size_t area = planes.size() / channels;
  std::vector<uint8_t> pixels(planes.size());
  for (size_t c = 0; c < channels; ++c) {
    for (size_t i = 0; i < area; ++i) pixels[i * channels + c] = planes[c * area + i];
  }
  add(pixels);
}

void StoredImages::read(int64_t index, std::span<uint8_t> pixels) const {
  if (index < most_in_memory_) {
    std::copy_n(&blocks_[index / per_block_][index % per_block_ * pixels.size()], pixels.size(),
                pixels.data());
  } else {
    file_->read(offset_ + (index - most_in_memory_) * shape_.bytes(), std::as_writable_bytes(pixels));
  }
}

void PixelScale::to_bytes(std::span<const float> values, std::span<uint8_t> bytes) {
  const double black = black_;
  const double gain = 255 / (white_ - black);
  float least = least_;
  float most = most_;
  for (size_t i = 0; i < values.size(); ++i) {
    least = std::min(least, values[i]);
    most = std::max(most, values[i]);
    bytes[i] = static_cast<uint8_t>(std::clamp((values[i] - black) * gain + 0.5, 0.0, 255.0));
  }
  least_ = least;
  most_ = most;
}

Dataset PixelScale::read_with_fitting_scale(const std::function<Dataset(PixelScale&)>& read) {
  PixelScale scale;
  Dataset data = read(scale);
  const auto within = [&](float black, float white) {
    const float rounding = (white - black) / 1000;
    return scale.least_ >= black - rounding && scale.most_ <= white + rounding;
  };
  if (scale.least_ >= scale.most_ || (within(0, 255) && !within(-1, 1))) return data;

  scale.black_ = within(0, 1) ? 0 : within(-1, 1) ? -1 : scale.least_;
  scale.white_ = within(-1, 1) ? 1 : scale.most_;
  data = {};  // frees the first attempt
  data = read(scale);
  data.notes.push_back(
      fmt::format("Pixel values are read with {:g} as black and {:g} as white.", scale.black_, scale.white_));
  return data;
}

ImageShape checked_shape(const std::string& file, int64_t height, int64_t width, int64_t channels) {
  if (std::min(height, width) < 1 || std::max(height, width) > largest_image_side) {
    fail(Failure::input,
         "'{}' says that its images are {}x{}, but a side must be 1 to {} pixels. Resize the images.", file,
         height, width, largest_image_side);
  }
  if (channels != 1 && channels != 3) {
    fail(Failure::input,
         "'{}' has {} channels, not 1 or 3. Store the images as count, height, width, channels.", file,
         channels);
  }
  return {static_cast<int>(height), static_cast<int>(width), static_cast<int>(channels)};
}

std::optional<ImageShape> square_shape(int64_t pixels) {
  const int64_t side = std::lround(std::sqrt(std::max<int64_t>(pixels, 1)));
  if (side > largest_image_side || side * side != pixels) return std::nullopt;
  return ImageShape{static_cast<int>(side), static_cast<int>(side), 1};
}

void expect_same_shape(const std::string& test_file, ImageShape test, const std::string& train_file,
                       ImageShape train) {
  if (test == train) return;
  fail(Failure::input, "'{}' has {} images, but '{}' has {} ones. Use files from the same data set.",
       test_file, to_string(test), train_file, to_string(train));
}

void expect_label_for_each(const std::string& images_file, int64_t images, const std::string& labels_file,
                           int64_t labels) {
  if (images == labels) return;
  fail(Failure::input, "'{}' has {} images, but '{}' has {} labels. Use two files from the same data set.",
       images_file, format_count(images), labels_file, format_count(labels));
}

std::vector<std::string> numbered_classes(const Dataset& data) {
  int32_t largest = 0;
  for (const Images* images : {data.train.get(), data.test.get()}) {
    for (int64_t i = 0; images != nullptr && i < images->size(); ++i)
      largest = std::max(largest, images->label(i));
  }
  return numbered_classes(largest + 1);
}

}  // namespace dpdemo
