#pragma once

#include <functional>
#include <set>

#include "data/dataset.h"

namespace dpdemo {

// Where an image is stored: in the training or the test file, and at which line or index.
struct ImagePlace {
  bool in_test = false;
  int64_t position = 0;

  auto operator<=>(const ImagePlace&) const = default;
};

// Turns numbers of any range into bytes. A set is first read on the guess that its values run from 0 to 255,
// while the range of each image is noted. If that proves wrong, it is read a second time.
class PixelScale {
 public:
  struct Range {
    float least = 0;
    float most = 0;
  };

  explicit PixelScale(const DataRequest& request) : request_(request) {}

  // The values fit in a float.
  void to_bytes(ImagePlace place, std::span<const double> values, std::span<uint8_t> bytes);

  // Such an image has no say in the scale, and the second reading passes over it.
  void leave_out(ImagePlace place) { left_out_.insert(place); }
  bool leaves_out(ImagePlace place) const { return left_out_.contains(place); }

  // Call it after the first reading. Returns whether a second is needed. A few images that would dim all the
  // others are refused, or left out under --skip-bad.
  bool settle(const std::function<std::string(ImagePlace)>& name_of);
  // Adds the scale, and such images, to what the data says of itself.
  void report(Dataset& data) const;

 private:
  struct Seen {
    ImagePlace place;
    Range range;
  };

  Range scale_for(Range values) const;
  Range range_without_outliers() const;

  const DataRequest& request_;
  Range scale_{0, 255};  // black and white
  bool all_whole_ = true;
  std::vector<Seen> seen_;
  std::set<ImagePlace> left_out_;
  LeftOut outliers_;
};

}  // namespace dpdemo
