#include <array>

#include "core/error.h"
#include "core/tensor_type.h"
#include "data/arrays/readers.h"
#include "data/arrays/stored_images.h"
#include "data/file_kind.h"

// IDX is MNIST's format: two zero bytes, a type code, the number of dimensions, each size as a big-endian
// 32-bit number, and then the values.
namespace dpdemo {
namespace {

constexpr uint8_t unsigned_byte_code = 0x08;
constexpr const char* mixed_up = "Check that the files' names are not mixed up.";

// Opening reads the header alone, so that all of a folder's files can be checked before any is inflated.
class IdxFile : public ByteStream {
 public:
  IdxFile(const FileTree& tree, const FileTree::Entry& file) : ByteStream(tree.open(file)) {
    const std::array<uint8_t, 4> magic = read_word();
    if (magic[0] != 0 || magic[1] != 0) fail_not_idx(magic);
    if (magic[2] != unsigned_byte_code) {
      fail(Failure::input, "'{}' has IDX type {:#04x}. Convert its values to unsigned bytes, type {:#04x}.",
           name(), magic[2], unsigned_byte_code);
    }
    for (int dimension = 0; dimension < magic[3]; ++dimension)
      sizes_.push_back(big_endian(read_word(), 0, 4));
  }

  const Shape& sizes() const { return sizes_; }
  int64_t header_bytes() const { return 4 + 4 * std::ssize(sizes_); }

 private:
  std::array<uint8_t, 4> read_word() {
    std::array<uint8_t, 4> word{};
    if (read(word) < word.size())
      fail(Failure::input, "'{}' is truncated: it ends in its header. {}", name(), get_it_again);
    return word;
  }

  [[noreturn]] void fail_not_idx(const std::array<uint8_t, 4>& magic) {
    std::array<uint8_t, telling_bytes> start{magic[0], magic[1], magic[2], magic[3]};
    read(std::span(start).subspan(magic.size()));
    if (const auto kind = unreadable_kind(start)) fail(Failure::input, "'{}' is {}", name(), *kind);
    fail(Failure::input, "'{}' is not an IDX file: it does not begin with two zero bytes. {}", name(),
         get_it_again);
  }

  Shape sizes_;
};

// `stem` is "train-images" or the like. Where a file is there both plain and gzipped, plain is faster.
const FileTree::Entry* find_file(const FileTree& tree, const std::string& stem) {
  std::vector<std::string> names;
  for (const char* ending : {"", ".gz"}) {
    for (const char* spelling : {"-idx1", ".idx1", "-idx3", ".idx3", "-idx4", ".idx4"})
      names.push_back(stem + spelling + "-ubyte" + ending);
  }
  return tree.find(names);
}

// The training set or the test set: two files whose headers agree.
class Part {
 public:
  Part(const FileTree& tree, const FileTree::Entry& images, const FileTree::Entry* labels)
      : images_(tree, images), disk_bytes_(tree.on_disk() && !images_.gzipped() ? images.bytes : 0) {
    const Shape& sizes = images_.sizes();
    if (sizes.size() != 3 && sizes.size() != 4) {
      fail(Failure::input, "'{}' does not hold images: it has {} dimensions, not 3 or 4. {}", name(),
           sizes.size(), mixed_up);
    }
    shape_ = checked_shape(name(), sizes[1], sizes[2], sizes.size() == 4 ? sizes[3] : 1);
    if (count() == 0) fail(Failure::input, "'{}' holds no images. Use a file that has some.", name());
    if (labels == nullptr) return;
    labels_ = std::make_unique<IdxFile>(tree, *labels);
    if (labels_->sizes().size() != 1) {
      fail(Failure::input, "'{}' does not hold labels: it has {} dimensions, not 1. {}", labels_->name(),
           labels_->sizes().size(), mixed_up);
    }
    expect_label_for_each(name(), count(), labels_->name(), labels_->sizes()[0]);
  }

  const std::string& name() const { return images_.name(); }
  ImageShape shape() const { return shape_; }

  std::unique_ptr<Images> read(int64_t memory_bytes) {
    std::unique_ptr<StoredImages> images = read_pixels(memory_bytes);
    images->labels().resize(count());
    if (labels_) {
      std::vector<uint8_t> labels(count());
      labels_->read_exactly(labels);
      labels_->expect_end();
      std::ranges::copy(labels, images->labels().begin());
    }
    return images;
  }

 private:
  int64_t count() const { return images_.sizes()[0]; }

  std::unique_ptr<StoredImages> read_pixels(int64_t memory_bytes) {
    const int64_t bytes = count() * shape_.bytes();
    if (bytes > memory_bytes && disk_bytes_ == images_.header_bytes() + bytes) {
      return std::make_unique<StoredImages>(shape_, name(), images_.header_bytes());
    }
    auto images = std::make_unique<StoredImages>(shape_, memory_bytes);
    std::vector<uint8_t> pixels(shape_.bytes());
    for (int64_t i = 0; i < count(); ++i) {
      images_.read_exactly(pixels);
      images->add(pixels);
    }
    images_.expect_end();
    return images;
  }

  IdxFile images_;
  int64_t disk_bytes_;  // 0 unless the file can be read where it lies
  std::unique_ptr<IdxFile> labels_;
  ImageShape shape_;
};

std::unique_ptr<Part> find_part(const FileTree& tree, const std::string& prefix, bool needs_labels) {
  const FileTree::Entry* images = find_file(tree, prefix + "-images");
  const FileTree::Entry* labels = find_file(tree, prefix + "-labels");
  if (images && (labels || !needs_labels)) return std::make_unique<Part>(tree, *images, labels);
  if (images || labels) {
    fail(Failure::input, "'{}' has no partner. Put {}-{}-ubyte, gzipped or not, in the same folder.",
         tree.name(images ? *images : *labels), prefix, images ? "labels-idx1" : "images-idx3");
  }
  return nullptr;
}

}  // namespace

std::optional<Dataset> read_idx(const FileTree& tree, const DataRequest& request) {
  const std::unique_ptr<Part> train = find_part(tree, "train", request.needs_labels);
  if (!train && !request.evaluate_only) return std::nullopt;
  const std::unique_ptr<Part> test = find_part(tree, "t10k", request.needs_labels);
  if (!train && !test) return std::nullopt;
  if (train && test) expect_same_shape(test->name(), test->shape(), train->name(), train->shape());

  Dataset data{.shape = (train ? train : test)->shape()};
  if (!test || !request.evaluate_only) data.train = train->read(request.memory_bytes);
  if (test) data.test = test->read(request.memory_bytes);
  data.classes = numbered_classes(data);
  return data;
}

}  // namespace dpdemo
