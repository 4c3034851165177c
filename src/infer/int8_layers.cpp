#include "infer/int8_layers.h"

#include <algorithm>
#include <set>

#include "backends/cpu/needs.h"
#include "infer/network.h"

namespace dpdemo {
namespace {

// Follows tensors to the one node that reads them.
class Readers {
 public:
  explicit Readers(const Graph& graph) : counts_(graph.read_counts()), last_(graph.tensors.size(), -1) {
    ++counts_[graph.result];  // by the host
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

// Whether op::QuantizedConv can do the node's product, with weights that are its own to round.
bool suits_int8(const Graph& graph, const Readers& readers, const Node& node) {
  const auto [x, weights] = layer_inputs(node).value();
  if (!is_variable(graph, weights) || readers.count(weights) != 1) return false;
  if (const auto* conv = std::get_if<op::Conv>(&node.op)) {
    return cpu::is_plain_convolution(*conv, graph.tensors[x], graph.tensors[weights]);
  }
  return !std::get<op::MatMul>(node.op).transpose_a && graph.tensors[node.result()].shape.size() == 2;
}

// Both operands of an addition may come from a product. `taken` holds the additions that the first has
// claimed.
Int8Layer layer_from(const Graph& graph, const Readers& readers, const std::vector<bool>& of_images,
                     int product, std::set<int>& taken) {
  Int8Layer layer{product};
  while (!layer.relu) {
    const TensorId result = graph.nodes[layer.last_node()].result();
    const int next = readers.only(result);
    if (next < 0) break;
    const Node& node = graph.nodes[next];
    if (const auto* act = std::get_if<op::BiasAct>(&node.op); act != nullptr && act->leak == op::Leak{}) {
      if (const TensorId bias = node[act->bias]; bias != no_tensor) {
        if (!is_variable(graph, bias)) break;
        layer.biases.push_back(bias);
      }
      layer.relu = act->relu;
    } else if (std::holds_alternative<op::Add>(node.op) && layer.residual == no_tensor &&
               of_images[node[op::Add::a]] && of_images[node[op::Add::b]] && taken.insert(next).second) {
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
  // Calibration can only watch tensors that divide among the images.
  const std::vector<bool> of_images = image_tensors(graph);
  for (int index = 0, last = last_layer(graph); index < last; ++index) {
    const Node& node = graph.nodes[index];
    const std::optional<LayerInputs> product = layer_inputs(node);
    if (product && of_images[product->x] && suits_int8(graph, readers, node)) {
      layers.push_back(layer_from(graph, readers, of_images, index, taken));
    }
  }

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
