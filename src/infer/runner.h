#pragma once

#include <functional>
#include <span>

#include "backends/cpu/needs.h"
#include "infer/network.h"
#include "parallel/request.h"
#include "runtime/backend.h"

// Runs a network forward over many inputs, on one device of either back end.
namespace dpdemo {

struct Target {
  DeviceOptions options;
  PlanRequest limits{.backend = cpu_needs()};  // only its capacity and what it says of the back end count
  int64_t batch = 0;                           // inputs at once; 0 to have it chosen
};

// The recipe's graph for evaluation, at the batch in which `count` inputs are best run.
Graph graph_for(const std::function<Graph(const Workload&)>& recipe, int64_t count, const Target& target);

// Both functions are called for each input, from several threads and in the device's process. So `take` keeps
// what it is given in files, or in a SharedArray.
struct Inputs {
  // Writes an image's pixels, or the key that a generator draws its latent from.
  using Fill = std::function<void(int64_t index, std::span<uint8_t> input)>;

  int64_t count = 0;
  Fill fill;
  // Output 0 is the graph's result, and its taps follow.
  std::function<void(int64_t index, int output, std::span<const float> values)> take;
};

// Returns the seconds from reading the first input to taking the last result. Fails with Failure::diverged if
// an output is not finite, and with Failure::memory if the batch does not fit.
double run_network(const Network& network, const Target& target, const Inputs& inputs);

// Fills in a generator's input.
void write_latent_key(uint64_t seed, std::span<uint8_t> input);

// `count` different numbers below `size`, in an order that is random but always the same.
std::vector<int64_t> random_indexes(int64_t size, int64_t count);

}  // namespace dpdemo
