#include "infer/network.h"

#include <algorithm>

#include "core/error.h"
#include "graph/layers.h"
#include "graph/prune.h"
#include "train/weights.h"

namespace dpdemo {
namespace {

Placement on_host(const Graph& graph, const Variable& variable) {
  return {variable, {graph.tensors[variable.value]}};
}

}  // namespace

std::vector<float>& Network::values_of(TensorId variable) {
  return values[&variable_of({&graph, variable}) - graph.variables.data()];
}

TensorId Network::add_constant(int layer, TensorType type, std::vector<float> numbers) {
  expect(std::ssize(numbers) == type.elements(), "a constant's numbers fill it");
  values.push_back(std::move(numbers));
  graph.pen.layer = layer;
  return add_variable(graph, {.name = graph.layers[layer], .kind = Variable::Kind::statistic},
                      std::move(type))
      .id;
}

void Network::prune() {
  dpdemo::prune(graph);
  const std::vector<int> reads = graph.read_counts();
  for (int64_t index = std::ssize(values) - 1; index >= 0; --index) {
    if (reads[graph.variables[index].value] > 0) continue;
    graph.variables.erase(graph.variables.begin() + index);
    values.erase(values.begin() + index);
  }
}

Network stored_network(Graph graph, const std::filesystem::path& path) {
  const SafetensorsReader file(path);
  Network network{std::move(graph)};
  for (const Variable& variable : network.graph.variables) {
    if (!variable.saved) {
      network.values.push_back(fresh_values(on_host(network.graph, variable), 0, 0));
      continue;
    }
    const std::vector<std::string> names =
        variable.averaged ? std::vector{average_name(variable)} : file_names(variable);
    for (const std::string& name : names) {
      if (std::ranges::count(file.tensors(), StoredTensor{name, variable.file_shape}) > 0) continue;
      fail(Failure::input,
           "{} has no '{}' of the shape that the network needs. Is it from the same run as the config.toml "
           "beside it, and for this --resolution?",
           path.string(), name);
    }
    network.values.push_back(read_variable(on_host(network.graph, variable), file, names));
  }
  return network;
}

Network fresh_network(Graph graph, uint64_t seed) {
  Network network{std::move(graph)};
  for (const Variable& variable : network.graph.variables) {
    network.values.push_back(
        fresh_values(on_host(network.graph, variable), seed, static_cast<int>(network.values.size())));
  }
  return network;
}

bool is_variable(const Graph& graph, TensorId tensor) {
  return std::ranges::count(graph.variables, tensor, &Variable::value) > 0;
}

std::vector<bool> image_tensors(const Graph& graph) {
  std::vector<bool> found(graph.tensors.size());
  found.at(graph.pixels) = true;
  for (const Node& node : graph.nodes) {
    found[node.result()] =
        std::ranges::any_of(node.in, [&](TensorId in) { return in != no_tensor && found[in]; });
  }
  for (size_t tensor = 0; tensor < found.size(); ++tensor) {
    if (found[tensor] && graph.tensors[tensor].rows() % graph.workload.images != 0) found[tensor] = false;
  }
  return found;
}

int last_layer(const Graph& graph) {
  const std::vector<bool> of_images = image_tensors(graph);
  for (auto index = static_cast<int>(graph.nodes.size()) - 1; index >= 0; --index) {
    const std::optional<LayerInputs> layer = layer_inputs(graph.nodes[index]);
    if (layer && of_images[layer->x]) return index;
  }
  return -1;
}

void tap_features(Graph& graph) {
  prune(graph);  // an auxiliary head is not the last layer
  const int head = last_layer(graph);
  if (head < 0) fail(Failure::input, "this network has no convolution or linear layer, and so no features");
  graph.taps = {cast({&graph, layer_inputs(graph.nodes[head])->x}, DType::f32).id};
}

}  // namespace dpdemo
