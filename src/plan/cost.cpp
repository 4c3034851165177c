#include "plan/cost.h"

namespace dpdemo {
namespace {

// Moving a byte takes about as long as this many operations. It lies between a CPU core's figure, about
// 10, and a GPU's, 20 in fp32 and more with tensor cores.
constexpr double flops_per_byte = 16;

double flops_of(const Graph& graph, const Node& node) {
  const auto product = [&](TensorId y, TensorId w) {
    return 2.0 * static_cast<double>(graph.tensors[y].rows()) *
           static_cast<double>(graph.tensors[w].elements());
  };
  if (std::holds_alternative<op::Conv>(node.op)) return product(node.out[0], node.in[1]);
  if (std::holds_alternative<op::ConvInputGrad>(node.op)) return product(node.in[0], node.in[1]);
  if (std::holds_alternative<op::ConvWeightGrad>(node.op)) return product(node.in[1], node.out[0]);
  if (const auto* matmul = std::get_if<op::MatMul>(&node.op)) {
    const TensorType& a = graph.tensors[node.in[0]];
    const int64_t depth = matmul->transpose_a ? a.shape[0] : a.elements() / a.shape[0];
    return 2.0 * static_cast<double>(depth) * static_cast<double>(graph.tensors[node.out[0]].elements());
  }
  return 0;
}

double bytes_of(const Graph& graph, const std::vector<TensorId>& tensors) {
  double bytes = 0;
  for (TensorId tensor : tensors) {
    if (tensor != no_tensor) bytes += static_cast<double>(graph.tensors[tensor].bytes());
  }
  return bytes;
}

}  // namespace

std::vector<LayerCost> layer_costs(const Graph& graph) {
  std::vector<LayerCost> costs(graph.layers.size());
  for (const Variable& variable : graph.variables) {
    if (!variable.is_parameter()) continue;
    const int64_t elements = graph.tensors[variable.value].elements();
    costs[variable.layer].parameters += elements;
    // Adding a micro-batch's gradient to the step's reads both and writes one.
    costs[variable.layer].time.backward +=
        flops_per_byte * static_cast<double>(3 * elements * size_of(DType::f32));
  }

  const std::vector<int> writer = graph.writers();
  std::vector<bool> counted(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    LayerCost& cost = costs[node.layer];
    const double flops = flops_of(graph, node);
    cost.flops += flops;
    (node.backward ? cost.time.backward : cost.time.forward) +=
        flops + flops_per_byte * (bytes_of(graph, node.in) + bytes_of(graph, node.out));
    if (!node.backward) {
      const Shape& shape = graph.tensors[node.out[0]].shape;
      if (node.out[0] != graph.result) cost.output.assign(shape.begin() + 1, shape.end());
      continue;
    }
    for (TensorId in : node.in) {
      if (in == no_tensor || writer[in] < 0 || graph.nodes[writer[in]].backward || counted[in]) continue;
      counted[in] = true;
      costs[graph.nodes[writer[in]].layer].saved_bytes += graph.tensors[in].bytes();
    }
  }
  return costs;
}

}  // namespace dpdemo
