#include "data/idx.h"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <optional>

#include "core/error.h"
#include "core/tensor_type.h"
#include "core/units.h"
#include "data/file.h"

namespace dpdemo {
namespace {

namespace fs = std::filesystem;

constexpr uint8_t unsigned_byte_code = 0x08;
constexpr const char* get_it_again = "Download or copy it again.";

// Opening reads the header alone, so that all of a folder's files can be checked before any is inflated.
class IdxFile {
 public:
  explicit IdxFile(const fs::path& path)
      : name_(path.string()), file_bytes_(File(path, File::Mode::read).size()) {
    // zlib passes a file that is not gzipped through unchanged, so the name's ending does not matter.
    stream_.reset(gzopen(name_.c_str(), "rbe"));
    if (!stream_) fail(Failure::input, "cannot open '{}': {}.", name_, std::strerror(errno));
    expect(gzbuffer(stream_.get(), 256 * KiB) == 0, "a new gzip stream takes a buffer size");
    read_header();
  }

  const std::string& name() const { return name_; }
  const Shape& sizes() const { return sizes_; }

  // `count` is the product of the sizes, which the caller has found small enough to multiply.
  std::vector<uint8_t> read_values(int64_t count) {
    constexpr int64_t best_deflate_ratio = 1032;
    if (count > file_bytes_ * (gzdirect(stream_.get()) != 0 ? 1 : best_deflate_ratio)) fail_truncated(count);
    if (count > int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE)) {
      fail(Failure::input, "'{}' holds {}, which is more than this machine's memory. Use a part of the data.",
           name_, format_bytes(count));
    }
    // Growing by pieces touches no more memory than the file really fills, whatever its header says.
    std::vector<uint8_t> values;
    values.reserve(count);
    while (std::ssize(values) < count) {
      const size_t piece = std::min(count - std::ssize(values), MiB);
      values.resize(values.size() + piece);
      if (!read(std::span(values).last(piece))) fail_truncated(count);
    }
    // Reading on to the end is also what makes zlib verify the checksum.
    if (std::array<uint8_t, 1> more{}; read(more)) {
      fail(Failure::input, "'{}' is damaged: it is longer than its header says. {}", name_, get_it_again);
    }
    return values;
  }

 private:
  // False if the file ends first.
  bool read(std::span<uint8_t> to) {
    const int count = gzread(stream_.get(), to.data(), to.size());
    int code = Z_OK;
    gzerror(stream_.get(), &code);
    if (code == Z_ERRNO) fail(Failure::input, "cannot read '{}': {}.", name_, std::strerror(errno));
    if (code == Z_BUF_ERROR) {
      fail(Failure::input, "'{}' is truncated: its gzip stream ends early. {}", name_, get_it_again);
    }
    if (code != Z_OK) fail(Failure::input, "'{}' is damaged: it does not unzip. {}", name_, get_it_again);
    return count == std::ssize(to);
  }

  void read_header() {
    if (file_bytes_ == 0) fail(Failure::input, "'{}' is empty. {}", name_, get_it_again);
    const std::array<uint8_t, 4> magic = read_word();
    if (magic[0] != 0 || magic[1] != 0) fail_not_idx(magic);
    if (magic[2] != unsigned_byte_code) {
      fail(Failure::input, "'{}' has IDX type {:#04x}. Convert its values to unsigned bytes, type {:#04x}.",
           name_, magic[2], unsigned_byte_code);
    }
    for (int dimension = 0; dimension < magic[3]; ++dimension) {
      int64_t& size = sizes_.emplace_back(0);
      for (uint8_t byte : read_word()) size = size * 256 + byte;
    }
  }

  std::array<uint8_t, 4> read_word() {
    std::array<uint8_t, 4> word{};
    if (!read(word))
      fail(Failure::input, "'{}' is truncated: it ends in its header. {}", name_, get_it_again);
    return word;
  }

  [[noreturn]] void fail_not_idx(const std::array<uint8_t, 4>& magic) {
    std::array<uint8_t, 64> start{magic[0], magic[1], magic[2], magic[3]};
    read(std::span(start).subspan(magic.size()));
    if (const auto mistake = mistaken_download(std::string(start.begin(), start.end()))) {
      fail(Failure::input, "'{}' is {}", name_, *mistake);
    }
    fail(Failure::input, "'{}' is not an IDX file: it does not begin with two zero bytes. {}", name_,
         get_it_again);
  }

  [[noreturn]] void fail_truncated(int64_t count) const {
    fail(Failure::input, "'{}' is truncated: it has fewer than the {} values that its header promises. {}",
         name_, format_count(count), get_it_again);
  }

  struct Close {
    void operator()(gzFile stream) const { gzclose(stream); }  // only repeats errors that read() has seen
  };

  std::string name_;
  int64_t file_bytes_;
  std::unique_ptr<gzFile_s, Close> stream_;
  Shape sizes_;
};

class StoredImages final : public Images {
 public:
  StoredImages(std::vector<uint8_t> pixels, std::vector<uint8_t> labels)
      : pixels_(std::move(pixels)), labels_(std::move(labels)) {}

  int64_t size() const override { return std::ssize(labels_); }
  int32_t label(int64_t index) const override { return labels_[index]; }
  void read(int64_t index, std::span<uint8_t> pixels) const override {
    std::copy_n(&pixels_[index * pixels.size()], pixels.size(), pixels.data());
  }
  bool reads_quickly() const override { return true; }

 private:
  std::vector<uint8_t> pixels_;
  std::vector<uint8_t> labels_;
};

ImageShape image_shape(const IdxFile& file) {
  const Shape& sizes = file.sizes();
  if (sizes.size() != 3 && sizes.size() != 4) {
    fail(Failure::input,
         "'{}' does not hold images: it has {} dimensions, not 3 or 4. Check that the files' names are not "
         "mixed up.",
         file.name(), sizes.size());
  }
  if (std::min(sizes[1], sizes[2]) < 1 || std::max(sizes[1], sizes[2]) > largest_image_side) {
    fail(Failure::input, "'{}' says that its images are {}x{}, but a side must be 1 to {} pixels. {}",
         file.name(), sizes[1], sizes[2], largest_image_side,
         "Check that its header is big-endian, or resize the images.");
  }
  const int64_t channels = sizes.size() == 4 ? sizes[3] : 1;
  if (channels != 1 && channels != 3) {
    fail(Failure::input,
         "'{}' has {} channels, not 1 or 3. Store the images as count, height, width, channels.", file.name(),
         channels);
  }
  return {static_cast<int>(sizes[1]), static_cast<int>(sizes[2]), static_cast<int>(channels)};
}

// The training set or the test set: two files whose headers agree.
struct Split {
  IdxFile images;
  IdxFile labels;
  ImageShape shape;

  Split(const fs::path& images_path, const fs::path& labels_path)
      : images(images_path), labels(labels_path), shape(image_shape(images)) {
    if (labels.sizes().size() != 1) {
      fail(Failure::input,
           "'{}' does not hold labels: it has {} dimensions, not 1. Check that the files' names are not "
           "mixed up.",
           labels.name(), labels.sizes().size());
    }
    if (count() == 0) fail(Failure::input, "'{}' holds no images. Use a file that has some.", images.name());
    if (labels.sizes()[0] != count()) {
      fail(Failure::input,
           "'{}' has {} images, but '{}' has {} labels. Use two files from the same data set.", images.name(),
           format_count(count()), labels.name(), format_count(labels.sizes()[0]));
    }
  }

  int64_t count() const { return images.sizes()[0]; }

  std::unique_ptr<Images> read() {
    std::vector<uint8_t> label_values = labels.read_values(count());
    return std::make_unique<StoredImages>(images.read_values(count() * shape.bytes()),
                                          std::move(label_values));
  }
};

// `stem` is "train-images" or the like. Where a file is there both plain and gzipped, plain is faster.
std::optional<fs::path> find_file(const fs::path& folder, const std::string& stem) {
  for (const char* ending : {"", ".gz"}) {
    for (const char* spelling : {"-idx1", ".idx1", "-idx3", ".idx3", "-idx4", ".idx4"}) {
      fs::path path = folder / (stem + spelling + "-ubyte" + ending);
      if (std::error_code ignored; fs::is_regular_file(path, ignored)) return path;
    }
  }
  return std::nullopt;
}

std::optional<Split> find_split(const fs::path& folder, const std::string& prefix) {
  const auto images = find_file(folder, prefix + "-images");
  const auto labels = find_file(folder, prefix + "-labels");
  if (images && labels) return Split(*images, *labels);
  if (images || labels) {
    fail(Failure::input, "'{}' has no partner. Put {}-{}-ubyte, gzipped or not, in the same folder.",
         (images ? *images : *labels).string(), prefix, images ? "labels-idx1" : "images-idx3");
  }
  return std::nullopt;
}

int count_classes(const Images& images) {
  int32_t largest = 0;
  for (int64_t i = 0; i < images.size(); ++i) largest = std::max(largest, images.label(i));
  return largest + 1;
}

}  // namespace

bool holds_idx_files(const fs::path& folder) { return find_file(folder, "train-images").has_value(); }

Dataset open_idx_folder(const fs::path& folder) {
  std::optional<Split> train = find_split(folder, "train");
  if (!train) {
    fail(Failure::input,
         "found no data in '{}'. Give --data a folder that holds train-images-idx3-ubyte and "
         "train-labels-idx1-ubyte, gzipped or not.",
         folder.string());
  }
  std::optional<Split> test = find_split(folder, "t10k");
  if (test && test->shape != train->shape) {
    fail(Failure::input, "'{}' has {} images, but '{}' has {} ones. Use files from the same data set.",
         test->images.name(), to_string(test->shape), train->images.name(), to_string(train->shape));
  }

  Dataset data{.name = folder.string(), .shape = train->shape, .train = train->read()};
  if (test) data.test = test->read();
  data.classes = numbered_classes(std::max(count_classes(*data.train), test ? count_classes(*data.test) : 0));
  return data;
}

}  // namespace dpdemo
