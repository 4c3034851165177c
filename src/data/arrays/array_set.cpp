#include "data/arrays/array_set.h"

#include <algorithm>

#include "core/error.h"
#include "core/units.h"
#include "data/arrays/labels.h"
#include "data/arrays/pixel_scale.h"

namespace dpdemo {
namespace {

constexpr const char* mixed_up = "Check that the files' names are not mixed up.";

struct PixelOrder {
  ImageShape shape;
  bool channels_first = false;
};

PixelOrder order_of(const ArrayFile& array) {
  const Shape& sizes = array.shape();
  const auto could_be_channels = [](int64_t size) { return size == 1 || size == 3; };
  if (sizes.size() == 3) return {checked_shape(array.name(), sizes[1], sizes[2], 1)};
  if (sizes.size() == 4 && could_be_channels(sizes[1]) && !could_be_channels(sizes[3])) {
    return {checked_shape(array.name(), sizes[2], sizes[3], sizes[1]), true};
  }
  if (sizes.size() == 4) return {checked_shape(array.name(), sizes[1], sizes[2], sizes[3])};
  if (const auto square = square_shape(array.row_size()); square && sizes.size() == 2) return {*square};
  fail(Failure::input, "'{}' does not hold images: it has {} dimensions, and {} values in each row. {}",
       array.name(), sizes.size(), array.row_size(),
       sizes.size() == 1 ? mixed_up : "Reshape it to (count, height, width) or (count, height, width, 3).");
}

// A row is a class's number, or one-hot. QMNIST's has eight numbers: the class, and then who wrote the digit.
std::vector<int64_t> read_labels(ArrayFile& array, bool is_idx) {
  const bool is_qmnist = is_idx && array.row_size() == 8 && !array.holds_bytes();
  std::vector<int64_t> numbers;
  std::vector<double> row(array.row_size());
  for (int64_t i = 0; i < array.rows(); ++i) {
    array.read_row(row);
    std::optional<int64_t> label = whole_label(row[0]);
    if (row.size() > 1 && !is_qmnist) {
      label = std::ranges::find(row, 1.0) - row.begin();
      if (*label == std::ssize(row) || std::ranges::count(row, 0.0) != std::ssize(row) - 1) {
        fail(Failure::input,
             "'{}' has {} values for each image, and those at index {} are not one-hot. An image has one "
             "class here. Save one column, such as y[:, 0], or the strongest, y.argmax(1).",
             array.name(), row.size(), i);
      }
    }
    if (!label) {
      fail(Failure::input,
           "'{}' has the label {} at index {}, which is not a whole number of up to 15 digits. If each value "
           "is a class, save numpy.unique(y, return_inverse=True)[1].",
           array.name(), row[0], i);
    }
    numbers.push_back(*label);
  }
  return numbers;
}

// An array in a tree. Each of Kuzushiji's lies in a .npz of its own.
class OpenArray {
 public:
  OpenArray(const FileTree& tree, const FileTree::Entry& file, ArrayFormat format)
      : zip_(file.file_name().ends_with(".npz") ? open_zip(tree.name(file)) : nullptr),
        array_(zip_ ? zip_->open(zip_->files().at(0)) : tree.open(file), format) {}

  ArrayFile& operator*() { return array_; }
  ArrayFile* operator->() { return &array_; }

 private:
  std::shared_ptr<const FileTree> zip_;
  ArrayFile array_;
};

class ArraySetReader {
 public:
  ArraySetReader(const FileTree& tree, const ArraySet& set, const DataRequest& request)
      : tree_(tree), set_(set), request_(request), scale_(request) {}

  Dataset read() {
    if (set_.train.images) shape_ = check(set_.train);
    if (set_.test.images) {
      const ImageShape shape = check(set_.test);
      if (set_.train.images)
        expect_same_shape(tree_.name(*set_.test.images), shape, tree_.name(*set_.train.images), shape_);
      shape_ = shape;
    }
    Dataset data = read_parts();
    const auto name_of = [&](ImagePlace place) {
      return fmt::format("{}[{}]", tree_.name(*part(place.in_test).images), place.position);
    };
    if (scale_.settle(name_of)) {
      data = {};  // frees the first reading
      data = read_parts();
    }
    scale_.report(data);
    const auto quoted = [](const FileTree::Entry* file) { return file ? "'" + file->path + "'" : ""; };
    data.origins = {quoted(request_.needs_labels ? part(!data.train).labels : nullptr),
                    quoted(set_.train.images), quoted(set_.test.images)};
    return data;
  }

 private:
  const ArraySet::Part& part(bool test) const { return test ? set_.test : set_.train; }
  bool is_idx() const { return set_.format == ArrayFormat::idx; }
  std::string file_name() const { return part(!set_.train.images).images->file_name(); }
  bool is_transposed() const {
    return is_idx() && is_emnist(file_name()) && shape_ == square_shape(shape_.bytes());
  }

  // Reads the headers alone.
  ImageShape check(const ArraySet::Part& files) const {
    OpenArray images(tree_, *files.images, set_.format);
    const ImageShape shape = order_of(*images).shape;
    if (!request_.needs_labels) return shape;
    OpenArray labels(tree_, *files.labels, set_.format);
    if (labels->shape().size() > 2 || labels->row_size() > most_classes_in_arrays) {
      fail(Failure::input,
           "'{}' does not hold labels, which are a number or a one-hot row for each image. {}",
           labels->name(), mixed_up);
    }
    if (labels->rows() != images->rows()) {
      fail(Failure::input,
           "'{}' has {} images, but '{}' has {} labels. Use two files from the same data set.",
           images->name(), format_count(images->rows()), labels->name(), format_count(labels->rows()));
    }
    return shape;
  }

  Dataset read_parts() {
    // Unless they are bytes, the training images have a say in the scale of the test images.
    const bool test_alone = request_.evaluate_only && set_.test.images &&
                            OpenArray(tree_, *set_.test.images, set_.format)->holds_bytes();
    Labels labels(request_.early_reading);
    auto train = set_.train.images && !test_alone ? read_part(/*test=*/false, labels) : nullptr;
    auto test = set_.test.images ? read_part(/*test=*/true, labels) : nullptr;
    Dataset data{.shape = shape_};
    labels.complete(data, std::move(train), std::move(test), emnist_classes(file_name()));
    if (is_transposed()) data.notes.emplace_back(emnist_note);
    return data;
  }

  std::unique_ptr<StoredImages> read_part(bool test, Labels& labels) {
    const ArraySet::Part& files = part(test);
    OpenArray array(tree_, *files.images, set_.format);
    std::unique_ptr<StoredImages> images = in_place(*array, *files.images);
    if (!images) images = read_pixels(*array, test);

    const std::vector<int64_t> numbers =
        request_.needs_labels ? read_labels(*OpenArray(tree_, *files.labels, set_.format), is_idx())
                              : std::vector<int64_t>(array->rows());
    const std::string file = tree_.name(request_.needs_labels ? *files.labels : *files.images);
    for (int64_t i = 0; i < std::ssize(numbers); ++i) {
      if (!scale_.leaves_out({test, i})) images->labels().push_back(labels.add(numbers[i], file));
    }
    if (images->size() == 0)
      fail(Failure::input, "'{}' is on another scale than the other part. Scale both alike.", array->name());
    return images;
  }

  // A large IDX file of plain bytes is read where it lies. Null for any other.
  std::unique_ptr<StoredImages> in_place(const ArrayFile& array, const FileTree::Entry& file) const {
    const int64_t header = 4 + 4 * std::ssize(array.shape());
    const int64_t bytes = array.rows() * shape_.bytes();
    const bool plain = is_idx() && tree_.on_disk() && !array.gzipped() && array.holds_bytes() &&
                       !is_transposed() && !order_of(array).channels_first;
    if (!plain || bytes <= request_.memory_bytes || file.bytes != header + bytes) return nullptr;
    return std::make_unique<StoredImages>(shape_, array.name(), header);
  }

  std::unique_ptr<StoredImages> read_pixels(ArrayFile& array, bool test) {
    auto images = std::make_unique<StoredImages>(shape_, request_.memory_bytes);
    auto add = order_of(array).channels_first ? &StoredImages::add_planes : &StoredImages::add;
    if (is_transposed()) add = &StoredImages::add_transposed;
    std::vector<double> values(array.holds_bytes() ? 0 : array.row_size());
    std::vector<uint8_t> scaled(values.size());
    for (int64_t i = 0; i < array.rows(); ++i) {
      if (!array.holds_bytes()) {
        array.read_row(values);
        if (scale_.leaves_out({test, i})) continue;
        scale_.to_bytes({test, i}, values, scaled);
      }
      std::invoke(add, *images, array.holds_bytes() ? array.read_raw_row() : Bytes(scaled));
    }
    return images;
  }

  const FileTree& tree_;
  const ArraySet& set_;
  const DataRequest& request_;
  PixelScale scale_;
  ImageShape shape_;
};

}  // namespace

Dataset read_array_set(const FileTree& tree, const ArraySet& set, const DataRequest& request) {
  return ArraySetReader(tree, set, request).read();
}

}  // namespace dpdemo
