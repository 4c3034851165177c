#include "infer/int8_layers.h"

#include <algorithm>
#include <set>

namespace dpdemo {
namespace {

// Follows tensors to the one node that reads them.
class Readers {
 public:
  explicit Readers(const Graph& graph) : counts_(graph.read_counts()), last_(graph.tensors.size()) {
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      for (TensorId in : graph.nodes[index].in) {
        if (in != no_tensor) last_[in] = index;
      }
    }
  }

  int count(TensorId tensor) const { return counts_[tensor]; }
  // -1 if there is none, or several.
  int only(TensorId tensor) const { return counts_[tensor] == 1 ? last_[tensor] : -1; }

 private:
  std::vector<int> counts_;
  std::vector<int> last_;
};

// Both operands of an addition may come from a product. `taken` holds the additions that the first has
// claimed.
Int8Layer layer_from(const Graph& graph, const Readers& readers, int product, std::set<int>& taken) {
  Int8Layer layer{product};
  while (!layer.relu) {
    const TensorId result = graph.nodes[layer.last_node()].result();
    const int next = readers.only(result);
    if (next < 0) break;
    const Node& node = graph.nodes[next];
    if (const auto* act = std::get_if<op::BiasAct>(&node.op); act != nullptr && act->leak == op::Leak{}) {
      if (node[act->bias] != no_tensor) layer.biases.push_back(node[act->bias]);
      layer.relu = act->relu;
    } else if (std::holds_alternative<op::Add>(node.op) && layer.residual == no_tensor &&
               taken.insert(next).second) {
      layer.residual = node[op::Add::a] == result ? node[op::Add::b] : node[op::Add::a];
    } else {
      break;
    }
    layer.followers.push_back(next);
  }
  return layer;
}

std::vector<TensorId> all_reads(const Graph& graph, const std::vector<Int8Layer>& layers) {
  std::vector<TensorId> reads;
  for (const Int8Layer& layer : layers) {
    reads.push_back(layer_inputs(graph.nodes[layer.product])->x);
    if (layer.residual != no_tensor) reads.push_back(layer.residual);
  }
  return reads;
}

}  // namespace

std::vector<Int8Layer> find_int8_layers(const Graph& graph) {
  const Readers readers(graph);
  std::vector<Int8Layer> layers;
  std::set<int> taken;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (layer_inputs(graph.nodes[index])) layers.push_back(layer_from(graph, readers, index, taken));
  }
  if (!layers.empty()) layers.pop_back();

  const std::vector<TensorId> reads = all_reads(graph, layers);
  for (Int8Layer& layer : layers) {
    TensorId result = graph.nodes[layer.last_node()].result();
    while (readers.only(result) >= 0 &&
           std::holds_alternative<op::MaxPool>(graph.nodes[readers.only(result)].op)) {
      layer.pools.push_back(readers.only(result));
      result = graph.nodes[layer.pools.back()].result();
    }
    layer.in_bytes = std::ranges::count(reads, result) == readers.count(result);
    if (!layer.in_bytes) layer.pools.clear();
  }
  return layers;
}

std::vector<TensorId> int8_inputs(const Graph& graph) {
  std::vector<TensorId> inputs;
  for (TensorId tensor : all_reads(graph, find_int8_layers(graph))) {
    if (std::ranges::count(inputs, tensor) == 0) inputs.push_back(tensor);
  }
  return inputs;
}

}  // namespace dpdemo
