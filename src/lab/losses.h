#pragma once

#include <optional>

#include "estimate/replay.h"
#include "report/scale.h"

// Why N devices are not N times as fast as one.
namespace dpdemo {

// A step, measured or estimated.
struct Pace {
  double images_per_second = 0;
  std::vector<StepSplit> splits;  // by rank; `link` is all waiting for other devices
};

Pace pace_of(const Estimate& step);

// A clock cannot tell why a device waited, so that time is divided as it is in `estimated`. Without `one`,
// the pace of a single device, extra work cannot be seen.
Losses find_losses(const Pace& many, const std::optional<Pace>& one, const Estimate& estimated,
                   bool pipeline);

}  // namespace dpdemo
