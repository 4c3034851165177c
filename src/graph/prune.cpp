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

  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->out, [&](TensorId out) { return out != no_tensor && needed[out]; }))
      continue;
    std::ranges::for_each(node->in, need);
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

}  // namespace dpdemo
