#include "data/dataset.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "core/units.h"
#include "data/formats.h"
#include "data/generated.h"
#include "data/resize.h"
#include "data/summary.h"

namespace dpdemo {
namespace {

constexpr const char* fashion_mnist_folder = "/usr/share/datasets/fashion-mnist/";

bool fashion_mnist_installed() {
  const std::string images = std::string(fashion_mnist_folder) + "train-images-idx3-ubyte";
  std::error_code ignored;
  return std::filesystem::exists(images + ".gz", ignored) || std::filesystem::exists(images, ignored);
}

Found open_fashion_mnist(DataRequest request) {
  if (!fashion_mnist_installed()) {
    fail(Failure::input,
         "Fashion-MNIST is not in {}. Install it with `sudo apt-get install dataset-fashion-mnist`, give "
         "--data a folder that holds its IDX files, or use --data shapes.",
         fashion_mnist_folder);
  }
  request.source = fashion_mnist_folder;
  Found found = open_path(request);
  found.data.classes = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                        "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  return found;
}

bool is_generated(const std::string& source) { return source == "shapes" || source == "synthetic"; }

Found open_source(const DataRequest& request) {
  if (request.source == "fashion-mnist") return open_fashion_mnist(request);
  if (request.source == "shapes") return {shapes_dataset()};
  if (request.source != "synthetic") return open_path(request);
  // Noise is made at the size wanted: resizing it would add time to a measurement of speed.
  const ImageShape shape = choose_preprocessing(request, {.shape = request.synthetic_shape}).shape;
  return {.data = synthetic_dataset(shape, request.synthetic_classes), .may_split = false};
}

class ResizedImages final : public Images {
 public:
  ResizedImages(std::unique_ptr<Images> images, ImageShape from, Preprocessing wanted)
      : images_(std::move(images)), from_(from), wanted_(wanted) {}

  int64_t size() const override { return images_->size(); }
  int32_t label(int64_t index) const override { return images_->label(index); }
  void read(int64_t index, std::span<uint8_t> pixels) const override {
    std::vector<uint8_t> original(from_.bytes());
    images_->read(index, original);
    resize(original, from_, wanted_, pixels);
  }

 private:
  std::unique_ptr<Images> images_;
  ImageShape from_;
  Preprocessing wanted_;
};

// Whoever made an array has framed its images already, so they are stretched and not cropped.
void prepare_array(const DataRequest& request, Dataset& data) {
  data.preprocessing = choose_preprocessing(request, {.shape = data.shape});
  const ImageShape wanted = data.preprocessing.shape;
  if (wanted == data.shape) return;
  if (!request.preprocessing)
    data.preprocessing.crop = wanted.height * data.shape.width == wanted.width * data.shape.height;
  for (std::unique_ptr<Images>* part : {&data.train, &data.test}) {
    if (*part) *part = std::make_unique<ResizedImages>(std::move(*part), data.shape, data.preprocessing);
  }
  data.shape = wanted;
}

struct Member {
  int64_t index = 0;
  int32_t label = 0;
};

// Some or all of a set of images, under labels of their own.
class Selection final : public Images {
 public:
  Selection(std::shared_ptr<const Images> all, std::vector<Member> members)
      : all_(std::move(all)), members_(std::move(members)) {
    std::ranges::sort(members_, {}, &Member::index);
  }

  int64_t size() const override { return std::ssize(members_); }
  int32_t label(int64_t index) const override { return members_[index].label; }
  void read(int64_t index, std::span<uint8_t> pixels) const override {
    all_->read(members_[index].index, pixels);
  }
  bool reads_quickly() const override { return all_->reads_quickly(); }
  std::optional<ImageShape> read_whole(int64_t index, int side, std::span<uint8_t> pixels) const override {
    return all_->read_whole(members_[index].index, side, pixels);
  }
  uint64_t stamp(int64_t index) const override { return all_->stamp(members_[index].index); }

 private:
  std::shared_ptr<const Images> all_;
  std::vector<Member> members_;
};

void warn_of_lone_samples(Dataset& data) {
  constexpr int64_t least_mean_size = 5;
  int64_t samples = 0;
  std::vector<std::string> lone;
  for (const ClassCount& count : count_classes(data)) {
    samples += count.train + count.test;
    if (count.train + count.test == 1) lone.push_back(count.name);
  }
  if (lone.empty() || samples < least_mean_size * std::ssize(data.classes)) return;
  data.notes.push_back(
      fmt::format("Warning: the data has {} with only one sample, such as '{}'. A slip in a label makes a "
                  "class of its own.",
                  counted(std::ssize(lone), "label"), lone[0]));
}

// A tenth of each class. The seed is fixed, so that runs with any --seed are tested on the same images.
void hold_back_test_set(Dataset& data) {
  std::vector<std::vector<Member>> classes(data.classes.size());
  for (int64_t i = 0; i < data.train->size(); ++i) {
    const int32_t label = data.train->label(i);
    classes[label].push_back({i, label});
  }
  std::vector<Member> train;
  std::vector<Member> test;
  for (size_t label = 0; label < classes.size(); ++label) {
    std::vector<Member>& members = classes[label];
    const uint64_t key = random_bits(random_key(0, Draw::split), label);
    for (size_t left = (members.size() + 5) / 10; left > 0; --left) {
      std::swap(members[random_bits(key, left) % members.size()], members.back());
      test.push_back(members.back());
      members.pop_back();
    }
    train.insert(train.end(), members.begin(), members.end());
  }
  if (test.empty()) {
    data.notes.emplace_back("The data has no test part, and too few images to hold any back.");
    return;
  }
  data.origins.test = fmt::format("a tenth of each class, held back: {} of {}",
                                  format_count(std::ssize(test)), format_count(data.train->size()));
  const std::shared_ptr<const Images> all = std::move(data.train);
  data.train = std::make_unique<Selection>(all, std::move(train));
  data.test = std::make_unique<Selection>(all, std::move(test));
}

}  // namespace

std::vector<std::string> numbered_classes(int count) {
  std::vector<std::string> classes(count);
  for (int label = 0; label < count; ++label) classes[label] = std::to_string(label);
  return classes;
}

void renumber_classes(Dataset& data, const std::vector<int32_t>& numbers) {
  for (std::unique_ptr<Images>* part : {&data.train, &data.test}) {
    if (!*part) continue;
    std::vector<Member> members((*part)->size());
    for (int64_t i = 0; i < std::ssize(members); ++i) members[i] = {i, numbers[(*part)->label(i)]};
    *part = std::make_unique<Selection>(std::move(*part), std::move(members));
  }
  data.classes = numbered_classes(numbers.back() + 1);
  std::erase_if(data.notes, [](const std::string& note) { return note.starts_with(packed_labels_note); });
}

Preprocessing choose_preprocessing(const DataRequest& request, Preprocessing natural) {
  if (request.preprocessing) {
    if (request.preprocessing->kind == natural.kind) {
      if (request.source != "synthetic") require_channels(request.source, *request.preprocessing);
      return *request.preprocessing;
    }
    const bool audio = natural.kind == Preprocessing::Kind::audio;
    fail(Failure::input, "'{0}' holds {1}, but the model was trained on {2}. Give --data {2}.",
         request.source, audio ? "recordings" : "images", audio ? "images" : "recordings");
  }
  if (request.takes_only_own_shape) {
    const int own_channels = std::exchange(natural.shape, request.synthetic_shape).channels;
    if (own_channels != natural.shape.channels) require_channels(request.source, natural);
    return natural;
  }
  int side = request.resolution;
  for (size_t i = 0; i < request.sides.size() && request.resolution == 0; ++i) {
    if (side < std::max(natural.shape.height, natural.shape.width)) side = request.sides[i];
  }
  if (side != 0) natural.shape.height = natural.shape.width = side;
  if (request.channels != 0) natural.shape.channels = request.channels;
  return natural;
}

std::string default_data_source() { return fashion_mnist_installed() ? "fashion-mnist" : "shapes"; }

Dataset open_dataset(const DataRequest& request) {
  if (request.resolution < 0 || request.resolution > largest_image_side) {
    fail(Failure::input, "--resolution {} is out of range. Give a number from 1 to {}.", request.resolution,
         largest_image_side);
  }
  Found found = open_source(request);
  Dataset& data = found.data;
  data.name = request.source;
  if (!found.prepared) {
    if (request.needs_labels && !request.labels.empty()) {
      fail(Failure::input,
           "--labels is for image or audio files, and '{}' has labels of its own. Leave --labels out.",
           request.source);
    }
    if (!is_generated(request.source)) data.content = checksum_of_pixels(data);
    prepare_array(request, data);
  }
  data.preprocessing.early_reading = request.early_reading;
  if (request.needs_labels && !request.evaluate_only && !is_generated(request.source))
    warn_of_lone_samples(data);

  if (request.evaluate_only) {
    if (!data.test) {
      data.test = std::move(data.train);
      data.origins.test = data.origins.train;
      data.notes.emplace_back("The data has no test part, so all of it is evaluated.");
    }
    data.train.reset();
  } else if (!data.test && request.needs_labels && found.may_split) {
    hold_back_test_set(data);
  }
  return std::move(data);
}

}  // namespace dpdemo
