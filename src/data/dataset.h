#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace dpdemo {

// The most pixels that an image may have along one side, in a file or after resizing.
inline constexpr int largest_image_side = 4096;

struct ImageShape {
  int height = 0;
  int width = 0;
  int channels = 0;

  int64_t bytes() const { return int64_t{height} * width * channels; }
  bool operator==(const ImageShape&) const = default;
};

// Labelled images of one shape, in any order that the reader likes.
class Images {
 public:
  virtual ~Images() = default;

  virtual int64_t size() const = 0;
  virtual int32_t label(int64_t index) const = 0;
  // Writes the image as bytes in H, W, C order.
  virtual void read(int64_t index, std::span<uint8_t> pixels) const = 0;
};

struct Dataset {
  std::string name;
  ImageShape shape;
  std::vector<std::string> classes;
  std::unique_ptr<Images> train;
  std::unique_ptr<Images> test;  // null where there is no test set
};

struct DataRequest {
  std::string source;  // a path, "fashion-mnist", "shapes" or "synthetic"
  int resolution = 0;  // resize to this height and width; 0 keeps the size
  // For a network that takes only these sides, in rising order. With no resolution, the images are resized
  // to the first that is large enough, or else to the last.
  std::vector<int> sides;
  bool needs_labels = true;  // false for a GAN: a flat folder will do, and no image is held back for testing
  bool skip_bad = false;     // pass over empty and damaged files
  // What "synthetic" imitates: the model's own input.
  ImageShape synthetic_shape;
  int synthetic_classes = 0;
};

// "0", "1" and so on, for data whose classes have no names.
std::vector<std::string> numbered_classes(int count);

// "fashion-mnist" where it is installed, and "shapes" otherwise.
std::string default_data_source();

// Fails with Failure::input, naming the file. Starts no threads, so that ranks can be forked afterwards.
Dataset open_dataset(const DataRequest& request);

}  // namespace dpdemo
