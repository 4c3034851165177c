#pragma once

#include "cli/inference_setup.h"
#include "infer/calibration.h"

namespace dpdemo {

// The ranges for quantising the run's classifier, of which `graph` is the folded form. They are measured once
// and kept in the run's folder, so that later commands need no data. A note says where they came from.
std::vector<Range> int8_ranges(InferenceSetup& setup, const Graph& graph);

}  // namespace dpdemo
