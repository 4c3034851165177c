#pragma once

#include <vector>

#include "cli/options.h"
#include "lab/config.h"

namespace dpdemo {

// The options, with one combination of the values that --compare lists laid over them.
struct Combination {
  std::string label;  // "--batch 8 --recompute"
  Options options;
};

// Without --compare, there is one that changes nothing.
std::vector<Combination> combinations(const Options& options);
// The same, as configurations.
std::vector<Variant> variants(const Options& options);

}  // namespace dpdemo
