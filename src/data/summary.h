#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.h"

// What was understood of a data set, so that a user can see a misreading before training on it.
namespace dpdemo {

struct ClassCount {
  std::string name;
  int64_t train = 0;
  int64_t test = 0;
};

// In the order of the labels.
std::vector<ClassCount> count_classes(const Dataset& data);

// The origins, what was left out and the notes, each as a sentence.
std::vector<std::string> data_notes(const Dataset& data);

struct SamplesOfClass {
  std::string name;
  std::vector<std::vector<uint8_t>> images;  // of the data's shape, as the network gets them
};

// Up to `per_class` samples, spread over each of the first `most_classes` classes.
std::vector<SamplesOfClass> sample_classes(const Dataset& data, int per_class, int most_classes);

// One short line of ASCII that stands for the classes, the counts, the labels and the content. It stays the
// same when the data is moved, copied or zipped.
std::string fingerprint(const Dataset& data);
// If the data is not that of the `earlier` fingerprint, what differs, as in "the labels and the content".
std::optional<std::string> changes_since(const std::string& earlier, const Dataset& data);

// For readers. Adds bytes to a running checksum.
uint32_t add_to_checksum(uint32_t checksum, std::span<const std::byte> bytes);
// Covers every image of a set of up to 64 MiB in memory, and an even sample of any other.
uint32_t checksum_of_pixels(const Dataset& data);

// "file" or "files".
std::string plural(int64_t count, const std::string& noun);
// "1 file", "1,200 files".
std::string counted(int64_t count, const std::string& noun);

// What to do, if a device spent enough of each step waiting for its samples that it is worth doing.
std::optional<std::string> slow_input_advice(const Dataset& data, double input_share, bool on_gpus);

}  // namespace dpdemo
