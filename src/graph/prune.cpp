#include "graph/prune.h"

#include <algorithm>

namespace dpdemo {

void prune(Graph& graph) {
  std::vector<bool> needed(graph.tensors.size());
  const auto need = [&](TensorId tensor) {
    if (tensor != no_tensor) needed[tensor] = true;
  };
  need(graph.result);
  need(graph.gauge);
  std::ranges::for_each(graph.taps, need);
  for (const Variable& variable : graph.variables) need(variable.change);

  const auto is_needed = [&](const Node& node) {
    return std::ranges::any_of(node.out, [&](TensorId out) { return out != no_tensor && needed[out]; });
  };
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    if (is_needed(graph.nodes[index])) std::ranges::for_each(graph.nodes[index].in, need);
  }
  std::erase_if(graph.nodes, [&](const Node& node) { return !is_needed(node); });
}

}  // namespace dpdemo
