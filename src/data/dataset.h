#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/preprocessing.h"

namespace dpdemo {

// Labelled images of one shape, in any order that the reader likes. Several threads may read at once.
class Images {
 public:
  virtual ~Images() = default;

  virtual int64_t size() const = 0;
  virtual int32_t label(int64_t index) const = 0;
  // Writes the image as bytes in H, W, C order.
  virtual void read(int64_t index, std::span<uint8_t> pixels) const = 0;
  // Whether a read costs about as much as a copy, so that another thread would gain nothing.
  virtual bool reads_quickly() const { return false; }

  // For random crops: all of a picture in its own proportions, reduced until no side is above `side`. Returns
  // its shape, or nothing for images that have only what `read` gives.
  virtual std::optional<ImageShape> read_whole(int64_t /*index*/, int /*side*/,
                                               std::span<uint8_t> /*pixels*/) const {
    return std::nullopt;
  }
  // For an image that is decoded from a file: a number that changes when the file does. Otherwise 0.
  virtual uint64_t stamp(int64_t /*index*/) const { return 0; }
};

// Where things came from. Each is a phrase that follows "from", and is empty if there is nothing to say.
struct Origins {
  std::string labels;  // "the folders' names"
  std::string train;   // "'photos/training_set/'"
  std::string test;
};

struct LeftOut {
  int64_t count = 0;
  std::string what;     // and why, to follow the count: "files that are not images"
  std::string example;  // a path or a line; may be empty
};

struct Dataset {
  std::string name;
  ImageShape shape;
  std::vector<std::string> classes;
  std::unique_ptr<Images> train;
  std::unique_ptr<Images> test;    // null where there is no test set
  Preprocessing preprocessing;     // its shape is `shape`
  std::vector<std::string> notes;  // sentences for the user, such as how the samples are scaled and resized
  Origins origins;
  std::vector<LeftOut> left_out;
  uint32_t content = 0;  // a checksum of the samples as they are stored, for data/summary.h's fingerprint
};

struct DataRequest {
  std::string source;  // a path, "fashion-mnist", "shapes" or "synthetic"
  int resolution = 0;  // resize to this height and width; 0 leaves the choice to open_dataset
  // For a network that takes only these sides, in rising order. With no resolution, the images are resized
  // to the first that is large enough, or else to the last.
  std::vector<int> sides;
  bool needs_labels = true;  // false for a GAN: a flat folder will do, and no image is held back for testing
  bool skip_bad = false;     // pass over empty and damaged files
  // What "synthetic" imitates: the model's own input. Large images, and those of several sizes, get its side.
  ImageShape synthetic_shape;
  int synthetic_classes = 0;
  bool takes_only_own_shape = false;  // all data is brought to `synthetic_shape`
  int channels = 0;                   // 1 or 3 makes every image grey or colour; 0 follows the data
  // Prepares the data as a trained model's was. It overrides `resolution`, `sides` and `channels`.
  std::optional<Preprocessing> preprocessing;
  // Nothing is held back: `test` is the data's test part if it has one and otherwise all of it, and `train`
  // is null. `classes` are still the data's own.
  bool evaluate_only = false;
  // The most of each part of an IDX, CIFAR, NumPy or CSV set that is kept in memory. The rest is streamed.
  int64_t memory_bytes = int64_t{256} << 20;
  // Where the classes of image or audio files come from: the path of a table of file names and classes,
  // "folders", or "names" as in cat.1.jpg. If it is empty, the layout has to make that plain.
  std::string labels;
  // For the own data of a run whose preprocessing has this set.
  bool early_reading = false;
};

// "0", "1" and so on, for data whose classes have no names.
std::vector<std::string> numbered_classes(int count);

// How the note opens which says that labels with gaps were packed.
constexpr std::string_view packed_labels_note = "The labels run from";

// Gives each class the label that `numbers`, which rise, has for it. The numbers between them are empty
// classes.
void renumber_classes(Dataset& data, const std::vector<int32_t>& numbers);

// What the request makes of data that would be prepared as `natural` if nothing were asked.
Preprocessing choose_preprocessing(const DataRequest& request, Preprocessing natural);

// "fashion-mnist" where it is installed, and "shapes" otherwise.
std::string default_data_source();

// Fails with Failure::input, naming the file. Leaves no thread running, so that ranks can be forked.
Dataset open_dataset(const DataRequest& request);

}  // namespace dpdemo
