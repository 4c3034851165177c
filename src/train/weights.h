#pragma once

#include <filesystem>

#include "train/variables.h"

// The weights that a run starts from. A rank loads only its own stage's variables, and one at a time.
namespace dpdemo {

// What variable number `index` of a network starts with, in every layout.
std::vector<float> fresh_values(const Placement& placement, uint64_t seed, int index);

// From a file that has passed check_init_file, and from the seed for what that does not supply. `path` may be
// empty.
void load_weights(Executor& executor, const State& state, const std::filesystem::path& path, uint64_t seed);

}  // namespace dpdemo
