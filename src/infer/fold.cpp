#include "infer/fold.h"

#include <cmath>
#include <optional>

namespace dpdemo {
namespace {

// A product, and the bias that is added to it if there is one.
struct Linear {
  TensorId product = no_tensor;
  TensorId weights = no_tensor;
  TensorId bias = no_tensor;
};

// The layer that makes x, if nothing else would notice a change in its weights.
std::optional<Linear> layer_before(const Graph& graph, TensorId x) {
  const std::vector<int> writers = graph.writers();
  const std::vector<int> reads = graph.read_counts();
  Linear linear{.product = x};
  const Node* node = &graph.nodes[writers[x]];
  if (const auto* bias = std::get_if<op::BiasAct>(&node->op); bias != nullptr && !bias->relu) {
    linear = {.product = (*node)[bias->x], .bias = (*node)[bias->bias]};
    node = &graph.nodes[writers[linear.product]];
  }
  const std::optional<LayerInputs> product = layer_inputs(*node);
  if (!product || reads[x] != 1 || reads[linear.product] != 1) return std::nullopt;
  linear.weights = product->weights;
  return linear;
}

// Leaves the new bias in the place of the batch norm's beta.
void fold_values(Network& network, const Linear& linear, const Node& norm) {
  const std::vector<float>& moments = network.values_of(norm[op::BatchNorm::moments]);
  const std::vector<float>& gamma = network.values_of(norm[op::BatchNorm::gamma]);
  std::vector<float>& beta = network.values_of(norm[op::BatchNorm::beta]);
  std::vector<float>& weights = network.values_of(linear.weights);
  const size_t channels = gamma.size();
  const size_t row = weights.size() / channels;
  for (size_t c = 0; c < channels; ++c) {
    const float scale =
        gamma[c] / std::sqrt(moments[channels + c] + std::get<op::BatchNorm>(norm.op).epsilon);
    const float bias = linear.bias == no_tensor ? 0 : network.values_of(linear.bias)[c];
    for (size_t i = c * row; i < (c + 1) * row; ++i) weights[i] *= scale;
    beta[c] += (bias - moments[c]) * scale;
  }
}

}  // namespace

void fold_batch_norms(Network& network) {
  Graph& graph = network.graph;
  std::vector<Node> nodes;
  for (const Node& node : graph.nodes) {
    const auto* norm = std::get_if<op::BatchNorm>(&node.op);
    const std::optional<Linear> linear = norm != nullptr ? layer_before(graph, node[norm->x]) : std::nullopt;
    if (!linear) {
      nodes.push_back(node);
      continue;
    }
    fold_values(network, *linear, node);
    TensorId sum = linear->product;
    if (const TensorId residual = node[norm->residual]; residual != no_tensor) {
      sum = graph.add_tensor(graph.tensors[sum]);
      nodes.push_back({op::Add{}, {linear->product, residual}, {sum}, node.layer});
    }
    nodes.push_back({op::BiasAct{.relu = norm->relu},
                     {sum, node[norm->beta]},
                     {node[norm->y], node[norm->mask]},
                     node.layer});
  }
  graph.nodes = std::move(nodes);
  network.prune();
}

}  // namespace dpdemo
