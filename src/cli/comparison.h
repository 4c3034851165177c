#pragma once

#include <vector>

#include "cli/setup.h"

namespace dpdemo {

// Every combination of the values that --compare lists. Without it, one that changes nothing.
std::vector<Changes> combinations(const Options& options);

Options changed(Options options, const Changes& changes);

}  // namespace dpdemo
