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

void StoredImages::add_transposed(std::span<const uint8_t> columns) {
  const size_t side = shape_.height;
  std::vector<uint8_t> pixels(columns.size());
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = columns[i % side * side + i / side];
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

ImageShape checked_shape(const std::string& file, int64_t height, int64_t width, int64_t channels) {
  if (std::min(height, width) < 1 || std::max(height, width) > largest_image_side) {
    fail(Failure::input,
         "'{}' says that its images are {}x{}, but a side must be 1 to {} pixels. Resize the images.", file,
         height, width, largest_image_side);
  }
  if (channels != 1 && channels != 3) {
    fail(Failure::input,
         "'{}' has {} channels, not 1 or 3. Store the images as (count, height, width, channels). Of RGBA "
         "keep x[..., :3], and of volumes one slice, such as x[..., 0].",
         file, channels);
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

}  // namespace dpdemo
