#pragma once

#include <filesystem>
#include <vector>

#include "graph/build.h"

namespace dpdemo {

// A graph that only evaluates, with its variables' numbers on the host, where passes can rewrite both
// together.
struct Network {
  Graph graph;
  std::vector<std::vector<float>> values;  // by variable, with channels last

  std::vector<float>& values_of(TensorId variable);
  TensorId add_constant(int layer, TensorType type, std::vector<float> numbers);
  // Drops the nodes and variables that no output depends on.
  void prune();
};

// With the weights in a run's model.safetensors, or their averages where training kept any. Fails with
// Failure::input if the file is not for this graph.
Network stored_network(Graph graph, const std::filesystem::path& path);
// As a run with this seed starts.
Network fresh_network(Graph graph, uint64_t seed);

// Whether the tensor is a variable, and not computed from one.
bool is_variable(const Graph& graph, TensorId tensor);
// For each tensor, whether it is computed from the pixels, and has as many rows for each image.
std::vector<bool> image_tensors(const Graph& graph);
// The index of the last convolution or linear layer that reads such a tensor, or -1.
int last_layer(const Graph& graph);

// Makes what a classifier's last layer reads its second output.
void tap_features(Graph& graph);

}  // namespace dpdemo
