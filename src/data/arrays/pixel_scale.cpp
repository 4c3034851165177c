#include "data/arrays/pixel_scale.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "data/summary.h"

namespace dpdemo {
namespace {

using ValueRange = PixelScale::Range;

double width_of(ValueRange range) { return double{range.most} - range.least; }

ValueRange joined(ValueRange a, ValueRange b) {
  return {std::min(a.least, b.least), std::max(a.most, b.most)};
}

bool is_of_bytes(ValueRange scale) { return scale.least == 0 && scale.most == 255; }

bool lies_within(ValueRange inner, ValueRange outer) {
  const float rounding = (outer.most - outer.least) / 1000;
  return inner.least >= outer.least - rounding && inner.most <= outer.most + rounding;
}

}  // namespace

void PixelScale::to_bytes(ImagePlace place, std::span<const double> values, std::span<uint8_t> bytes) {
  const double black = scale_.least;
  const double gain = 255 / width_of(scale_);
  Range range{static_cast<float>(values[0]), static_cast<float>(values[0])};
  for (size_t i = 0; i < values.size(); ++i) {
    const auto value = static_cast<float>(values[i]);
    range = joined(range, {value, value});
    bytes[i] = static_cast<uint8_t>(std::clamp((value - black) * gain + 0.5, 0.0, 255.0));
  }
  seen_.push_back({place, range});
  // Only small values are asked about, which spares the usual bytes this loop.
  if (all_whole_ && range.most < 16)
    all_whole_ = std::ranges::all_of(values, [](double value) { return value == std::floor(value); });
}

// Fractions that only overshoot 1, as resampled or standardised images do, are not dark bytes.
PixelScale::Range PixelScale::scale_for(Range values) const {
  if (values.least >= values.most) return {0, 255};
  if (lies_within(values, {0, 1})) return {0, 1};
  if (lies_within(values, {-1, 1})) return {-1, 1};
  const bool like_bytes = all_whole_ || values.most >= 16 || request_.early_reading;
  return like_bytes && lies_within(values, {0, 255}) ? Range{0, 255} : values;
}

// It starts from the range of all but the few most extreme images, and takes those in one by one, until the
// next would widen it by a leap. Measurements with a long tail get more room than values on a common scale.
PixelScale::Range PixelScale::range_without_outliers() const {
  const size_t count = seen_.size();
  const size_t few = request_.early_reading ? 0 : std::min(std::max<size_t>(count / 20, 3), (count - 1) / 4);
  std::vector<Range> ranges;
  ranges.reserve(count);
  for (const Seen& image : seen_) ranges.push_back(image.range);
  Range usual;
  std::ranges::sort(ranges, {}, &Range::least);
  usual.least = ranges[few].least;
  std::ranges::sort(ranges, std::greater(), &Range::most);
  usual.most = ranges[few].most;

  std::ranges::sort(ranges, {}, [&](Range range) { return width_of(joined(usual, range)); });
  for (const Range range : ranges) {
    const Range wider = joined(usual, range);
    const double leap = lies_within(usual, {-1, 1}) || lies_within(usual, {0, 255}) ? 1.5 : 4;
    const bool leaps = width_of(wider) > leap * width_of(usual) &&
                       width_of(scale_for(wider)) > leap * width_of(scale_for(usual));
    if (!leaps || width_of(usual) <= 0) usual = wider;
  }
  return usual;
}

bool PixelScale::settle(const std::function<std::string(ImagePlace)>& name_of) {
  std::erase_if(seen_, [&](const Seen& image) { return leaves_out(image.place); });
  if (seen_.empty()) return !left_out_.empty();
  const Range usual = range_without_outliers();
  std::erase_if(seen_, [&](const Seen& image) { return lies_within(image.range, usual); });
  if (!seen_.empty()) {
    const auto [place, range] = seen_[0];
    const auto count = std::ssize(seen_);
    if (!request_.skip_bad) {
      fail(Failure::input,
           "'{}' has values from {:g} to {:g}, far outside the {:g} to {:g} of the other images, and would "
           "set the scale of every pixel. Correct it, or add --skip-bad to go on without {}. If the "
           "values are right, scale them all to lie from 0 to 255.",
           name_of(place), range.least, range.most, usual.least, usual.most, counted(count, "such image"));
    }
    outliers_ = {count,
                 fmt::format("{} with values far outside {:g} to {:g}", count == 1 ? "image" : "images",
                             usual.least, usual.most),
                 name_of(place)};
    for (const Seen& image : seen_) leave_out(image.place);
  }
  scale_ = scale_for(usual);
  return !is_of_bytes(scale_) || !left_out_.empty();
}

void PixelScale::report(Dataset& data) const {
  if (outliers_.count > 0) data.left_out.push_back(outliers_);
  if (is_of_bytes(scale_)) return;
  data.notes.push_back(
      fmt::format("Pixel values are read with {:g} as black and {:g} as white.", scale_.least, scale_.most));
}

}  // namespace dpdemo
