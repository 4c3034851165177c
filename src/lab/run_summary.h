#pragma once

#include "lab/setup.h"
#include "lab/training.h"

namespace dpdemo {

// What follows a run's last step: the profile, the one-device run for the speedup, the report and
// summary.json. `result` has what was known at the start. In a cluster all processes call it.
TrainOutcome conclude_run(const Setup& setup, const Job& job, const JobResult& run, TrainResult result,
                          std::FILE* out);

}  // namespace dpdemo
