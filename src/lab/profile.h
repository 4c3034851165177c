#pragma once

#include "lab/setup.h"
#include "report/profile.h"

namespace dpdemo {

// Times each operator of a finished run's step. Timing slows a step down, so this is a short job of its own
// that saves nothing. In a cluster all processes call it.
Profile measure_profile(const Setup& setup, const JobResult& run);

}  // namespace dpdemo
