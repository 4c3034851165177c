#pragma once

#include <filesystem>

#include "train/variables.h"

// The weights that a run starts from. A rank loads only its own stage's variables, and one at a time.
namespace dpdemo {

// Fails with Failure::input, naming the tensor, unless the file has just the network's tensors.
void check_weights_file(const std::filesystem::path& path, const Graph& graph);

// From the file, or from the seed if `path` is empty. Every layout starts from the same numbers.
void load_weights(Executor& executor, const State& state, const std::filesystem::path& path, uint64_t seed);

}  // namespace dpdemo
