#include "graph/graph.h"

#include "core/error.h"

namespace dpdemo {

std::optional<LayerInputs> layer_inputs(const Node& node) {
  if (const auto* conv = std::get_if<op::Conv>(&node.op)) return LayerInputs{node[conv->x], node[conv->w]};
  const auto* linear = std::get_if<op::MatMul>(&node.op);
  if (linear != nullptr && linear->transpose_b) return LayerInputs{node[linear->a], node[linear->b]};
  return std::nullopt;
}

bool is_reshape(const Graph& graph, const Node& node) {
  return std::holds_alternative<op::Cast>(node.op) &&
         graph.tensors[node[op::Cast::x]].dtype == graph.tensors[node.result()].dtype;
}

TensorId Graph::add_tensor(TensorType type) {
  // Counted in floating point, which cannot overflow. Below this limit no later sum of sizes can either.
  auto bytes = static_cast<double>(size_of(type.dtype));
  for (int64_t size : type.shape) bytes *= static_cast<double>(size);
  if (bytes > 0x1p48) {
    fail(Failure::input,
         "a tensor {} would take more than 256 TiB. Lower --batch, --micro-batch or --resolution.",
         to_string(type));
  }
  tensors.push_back(std::move(type));
  return static_cast<TensorId>(tensors.size()) - 1;
}

std::vector<int> Graph::writers() const {
  std::vector<int> writer(tensors.size(), -1);
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (TensorId tensor : nodes[index].out) {
      if (tensor != no_tensor) writer[tensor] = static_cast<int>(index);
    }
  }
  return writer;
}

std::vector<int> Graph::read_counts() const {
  std::vector<int> count(tensors.size());
  for (const Node& node : nodes) {
    for (TensorId tensor : node.in) {
      if (tensor != no_tensor) ++count[tensor];
    }
  }
  return count;
}

int64_t Graph::parameter_count() const {
  int64_t count = 0;
  for (const Variable& variable : variables) {
    if (variable.is_parameter()) count += tensors[variable.value].elements();
  }
  return count;
}

int64_t Graph::parameter_count(int learner) const {
  int64_t count = 0;
  for (const Variable& variable : variables) {
    if (variable.is_parameter() && variable.learner == learner) count += tensors[variable.value].elements();
  }
  return count;
}

}  // namespace dpdemo
