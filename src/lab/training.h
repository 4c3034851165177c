#pragma once

#include <cstdio>

#include "lab/config.h"
#include "report/train.h"

namespace dpdemo {

struct TrainOutcome {
  // None if the run was finished already, or if another process of a cluster has it.
  std::optional<TrainResult> result;
  std::string text;  // the summary, and where the files are
  std::string json;  // as in the run's summary.json
};

// Plans a run, trains it and fills its folder, showing its progress on `out`. With `config.resume`, it goes
// on with the run in that folder. `notes` are shown before the first step.
TrainOutcome train(const RunConfig& config, std::FILE* out, const std::vector<std::string>& notes = {});

}  // namespace dpdemo
