#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/arrays/npy_file.h"
#include "data/arrays/readers.h"
#include "data/arrays/stored_images.h"

namespace dpdemo {
namespace {

// The arrays of one part. Keras names them x_train and y_train, and MedMNIST train_images and train_labels.
struct Part {
  const FileTree::Entry* images = nullptr;
  const FileTree::Entry* labels = nullptr;
};

Part find_part(const FileTree& tree, const std::string& name) {
  return {tree.find({"x_" + name + ".npy", name + "_x.npy", name + "_images.npy"}),
          tree.find({"y_" + name + ".npy", name + "_y.npy", name + "_labels.npy"})};
}

struct Layout {
  ImageShape shape;
  bool channels_first = false;
};

Layout layout_of(const NpyFile& array) {
  const Shape& sizes = array.shape();
  const auto could_be_channels = [](int64_t size) { return size == 1 || size == 3; };
  if (sizes.size() == 3) return {checked_shape(array.name(), sizes[1], sizes[2], 1)};
  if (sizes.size() == 4 && could_be_channels(sizes[1]) && !could_be_channels(sizes[3])) {
    return {checked_shape(array.name(), sizes[2], sizes[3], sizes[1]), true};
  }
  if (sizes.size() == 4) return {checked_shape(array.name(), sizes[1], sizes[2], sizes[3])};
  if (const auto square = square_shape(array.row_size()); square && sizes.size() == 2) return {*square};
  fail(Failure::input,
       "'{}' does not hold images: it has {} dimensions, and {} values in each row. Reshape it to (count, "
       "height, width) or (count, height, width, 3).",
       array.name(), sizes.size(), array.row_size());
}

// A row is a class's number, or one-hot.
std::vector<int32_t> read_labels(NpyFile& array) {
  if (array.shape().size() > 2 || array.row_size() > largest_label) {
    fail(Failure::input, "'{}' does not hold labels. Save a number or a one-hot row for each image.",
         array.name());
  }
  std::vector<int32_t> labels;
  std::vector<float> row(array.row_size());
  for (int64_t i = 0; i < array.rows(); ++i) {
    array.read_row(row);
    float label = row[0];
    if (row.size() > 1) {
      const auto one = std::ranges::find(row, 1.0F);
      const bool one_hot = one != row.end() && std::ranges::count(row, 0.0F) == std::ssize(row) - 1;
      label = one_hot ? static_cast<float>(one - row.begin()) : -1;
    }
    if (label < 0 || label > largest_label || label != std::floor(label)) {
      fail(Failure::input,
           "'{}' has a label at index {} that is not one-hot or a whole number from 0 to {}. Number the "
           "classes from 0.",
           array.name(), i, largest_label);
    }
    labels.push_back(static_cast<int32_t>(label));
  }
  return labels;
}

std::unique_ptr<Images> read_part(const FileTree& tree, const Part& part, const DataRequest& request,
                                  PixelScale& scale) {
  NpyFile array(tree.open(*part.images));
  const Layout layout = layout_of(array);
  auto images = std::make_unique<StoredImages>(layout.shape, request.memory_bytes);
  if (request.needs_labels) {
    NpyFile labels(tree.open(*part.labels));
    expect_label_for_each(array.name(), array.rows(), labels.name(), labels.rows());
    images->labels() = read_labels(labels);
  }

  std::vector<float> values(array.holds_bytes() ? 0 : array.row_size());
  std::vector<uint8_t> scaled(values.size());
  for (int64_t i = 0; i < array.rows(); ++i) {
    if (!array.holds_bytes()) {
      array.read_row(values);
      scale.to_bytes(values, scaled);
    }
    const Bytes pixels = array.holds_bytes() ? array.read_raw_row() : Bytes(scaled);
    layout.channels_first ? images->add_planes(pixels) : images->add(pixels);
  }
  images->labels().resize(array.rows());
  return images;
}

}  // namespace

std::optional<Dataset> read_numpy(const FileTree& tree, const DataRequest& request) {
  Part train = find_part(tree, "train");
  Part test;
  for (const char* name : {"test", "val", "valid"}) {
    if (!test.images) test = find_part(tree, name);
  }
  if (!train.images) train = {tree.find({"x.npy", "images.npy"}), tree.find({"y.npy", "labels.npy"})};
  if (!train.images && !(test.images && request.evaluate_only)) return std::nullopt;

  for (const Part& part : {train, test}) {
    if (part.images && !part.labels && request.needs_labels) {
      fail(Failure::input, "'{}' has no labels. Save y_train beside x_train, and y_test beside x_test.",
           tree.name(*part.images));
    }
  }
  const auto shape_of = [&](const Part& part) { return layout_of(NpyFile(tree.open(*part.images))).shape; };
  const ImageShape shape = shape_of(train.images ? train : test);
  if (train.images && test.images)
    expect_same_shape(tree.name(*test.images), shape_of(test), tree.name(*train.images), shape);

  // The training part is read for evaluation too, since its values have a say in the scale.
  return PixelScale::read_with_fitting_scale([&](PixelScale& scale) {
    Dataset data{.shape = shape};
    if (train.images) data.train = read_part(tree, train, request, scale);
    if (test.images) data.test = read_part(tree, test, request, scale);
    data.classes = numbered_classes(data);
    return data;
  });
}

}  // namespace dpdemo
