#include "data/dataset.h"

#include <filesystem>

#include "core/error.h"
#include "data/generated.h"
#include "data/idx.h"
#include "data/resize.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

constexpr const char* fashion_mnist_folder = "/usr/share/datasets/fashion-mnist";

bool fashion_mnist_installed() { return holds_idx_files(fashion_mnist_folder); }

Dataset open_fashion_mnist() {
  if (!fashion_mnist_installed()) {
    fail(Failure::input,
         "Fashion-MNIST is not in {}. Install it with `sudo apt-get install dataset-fashion-mnist`, give "
         "--data a folder that holds its IDX files, or use --data shapes.",
         fashion_mnist_folder);
  }
  Dataset data = open_idx_folder(fashion_mnist_folder);
  data.name = "fashion-mnist";
  data.classes = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                  "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  return data;
}

// The place where a path's format is worked out.
Dataset open_path(const std::string& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) {
    fail(Failure::input,
         "cannot open the data '{}': {}. --data takes a folder, fashion-mnist, shapes or synthetic.", path,
         error.message());
  }
  if (!fs::is_directory(status)) {
    fail(Failure::input, "'{}' is not a folder. Give --data the folder that holds the IDX files.", path);
  }
  return open_idx_folder(path);
}

Dataset open_source(const DataRequest& request) {
  if (request.source == "fashion-mnist") return open_fashion_mnist();
  if (request.source == "shapes") return shapes_dataset();
  if (request.source != "synthetic") return open_path(request.source);
  // Noise is made at the size wanted: resizing it would add time to a measurement of speed.
  ImageShape shape = request.synthetic_shape;
  if (request.resolution != 0) shape.height = shape.width = request.resolution;
  return synthetic_dataset(shape, request.synthetic_classes);
}

}  // namespace

std::vector<std::string> numbered_classes(int count) {
  std::vector<std::string> classes(count);
  for (int label = 0; label < count; ++label) classes[label] = std::to_string(label);
  return classes;
}

std::string default_data_source() { return fashion_mnist_installed() ? "fashion-mnist" : "shapes"; }

Dataset open_dataset(const DataRequest& request) {
  int side = request.resolution;
  if (side < 0 || side > largest_image_side) {
    fail(Failure::input, "--resolution {} is out of range. Give a number from 1 to {}.", side,
         largest_image_side);
  }
  Dataset data = open_source(request);
  for (size_t i = 0; i < request.sides.size() && request.resolution == 0; ++i) {
    if (side < std::max(data.shape.height, data.shape.width)) side = request.sides[i];
  }
  const ImageShape wanted{side, side, data.shape.channels};
  if (side != 0 && data.shape != wanted) {
    data.train = resized(std::move(data.train), data.shape, side, side);
    if (data.test) data.test = resized(std::move(data.test), data.shape, side, side);
    data.shape = wanted;
  }
  data.preprocessing.shape = data.shape;
  return data;
}

}  // namespace dpdemo
