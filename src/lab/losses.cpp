#include "lab/losses.h"

#include <algorithm>

namespace dpdemo {

Pace pace_of(const Estimate& step) {
  Pace pace{step.images_per_second};
  for (size_t rank = 0; rank < step.devices.size(); ++rank) {
    const DeviceEstimate& device = step.devices[rank];
    const double compute = device.compute_seconds / step.step_seconds;
    pace.splits.push_back({compute, 1 - compute, 0});
  }
  return pace;
}

Losses find_losses(const Pace& many, const std::optional<Pace>& one, const Estimate& estimated,
                   bool pipeline) {
  const auto count = static_cast<double>(many.splits.size());
  StepSplit mean;
  for (const StepSplit& split : many.splits) {
    mean.compute += split.compute / count;
    mean.link += split.link / count;
    mean.input += split.input / count;
  }

  // What even the busiest device waits is lost to the link or to the schedule. The others also wait for it.
  const double least_wait = std::ranges::min(many.splits, {}, &StepSplit::link).link;
  const DeviceEstimate& busiest =
      *std::ranges::max_element(estimated.devices.distinct, {}, &DeviceEstimate::compute_seconds);
  const double estimated_wait = busiest.link_seconds + busiest.bubble_seconds;
  Losses losses{.link = estimated_wait > 0 ? least_wait * busiest.link_seconds / estimated_wait : 0,
                .uneven = mean.link - least_wait,
                .input = mean.input};
  (pipeline ? losses.bubbles : losses.uneven) += least_wait - losses.link;

  if (one) {
    // One device would have spent this share of the devices' time on the same images, some of it on input.
    const double efficiency = many.images_per_second / one->images_per_second / count;
    const double own_input = efficiency * one->splits[0].input;
    losses.input -= own_input;
    losses.extra_work = mean.compute - (efficiency - own_input);
  }
  return losses;
}

}  // namespace dpdemo
