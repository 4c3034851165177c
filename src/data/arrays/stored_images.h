#pragma once

#include <filesystem>

#include "data/dataset.h"
#include "data/file.h"

// What the formats that hold many images in one file have in common.
namespace dpdemo {

// Images of one shape as plain bytes. The first `memory_bytes` are kept in memory. The rest go to a temporary
// file, because text and compressed files cannot be read in a shuffled order.
class StoredImages final : public Images {
 public:
  StoredImages(ImageShape shape, int64_t memory_bytes);
  // For images that already lie end to end in a file, from `offset` on.
  StoredImages(ImageShape shape, const std::filesystem::path& path, int64_t offset);

  // In H, W, C order.
  void add(std::span<const uint8_t> pixels);
  // In C, H, W order.
  void add_planes(std::span<const uint8_t> planes);
  // A grey square, column by column.
  void add_transposed(std::span<const uint8_t> columns);
  std::vector<int32_t>& labels() { return labels_; }

  int64_t size() const override { return std::ssize(labels_); }
  int32_t label(int64_t index) const override { return labels_[index]; }
  void read(int64_t index, std::span<uint8_t> pixels) const override;
  bool reads_quickly() const override { return file_ == nullptr; }

 private:
  ImageShape shape_;
  int64_t added_ = 0;
  int64_t most_in_memory_ = 0;
  int64_t per_block_ = 1;
  std::vector<std::vector<uint8_t>> blocks_;  // one growing vector would hold everything twice when it moved
  std::unique_ptr<File> file_;
  int64_t offset_ = 0;
  std::vector<int32_t> labels_;
};

// Refuses sides and channels that a network cannot take.
ImageShape checked_shape(const std::string& file, int64_t height, int64_t width, int64_t channels);
// The shape of a flat row of pixels, if they make a grey square.
std::optional<ImageShape> square_shape(int64_t pixels);
void expect_same_shape(const std::string& test_file, ImageShape test, const std::string& train_file,
                       ImageShape train);

}  // namespace dpdemo
