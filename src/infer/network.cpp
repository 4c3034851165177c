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

void tap_features(Graph& graph) {
  const auto head = std::find_if(graph.nodes.rbegin(), graph.nodes.rend(),
                                 [](const Node& node) { return layer_inputs(node).has_value(); });
  expect(head != graph.nodes.rend(), "a classifier has a layer");
  graph.taps = {cast({&graph, layer_inputs(*head)->x}, DType::f32).id};
}

}  // namespace dpdemo
