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

// The layer before a batch norm, if all their numbers are known beforehand, and nothing else would notice the
// change in them.
std::optional<Linear> layer_before(const Graph& graph, const Node& norm) {
  const std::vector<int> writers = graph.writers();
  const std::vector<int> reads = graph.read_counts();
  const auto sole_source = [&](TensorId tensor) {
    return writers[tensor] >= 0 && reads[tensor] == 1 ? &graph.nodes[writers[tensor]] : nullptr;
  };
  Linear linear{.product = norm[op::BatchNorm::x]};
  const Node* node = sole_source(linear.product);
  if (node == nullptr) return std::nullopt;
  if (const auto* bias = std::get_if<op::BiasAct>(&node->op); bias != nullptr && !bias->relu) {
    linear = {.product = (*node)[bias->x], .bias = (*node)[bias->bias]};
    node = sole_source(linear.product);
  }
  const std::optional<LayerInputs> product = node != nullptr ? layer_inputs(*node) : std::nullopt;
  if (!product) return std::nullopt;
  linear.weights = product->weights;

  const TensorId beta = norm[op::BatchNorm::beta];
  for (TensorId tensor :
       {linear.weights, linear.bias, norm[op::BatchNorm::moments], norm[op::BatchNorm::gamma], beta}) {
    if (tensor != no_tensor && !is_variable(graph, tensor)) return std::nullopt;
  }
  const bool row_for_each_channel = graph.tensors[linear.weights].shape[0] == graph.tensors[beta].elements();
  if (!row_for_each_channel || reads[linear.weights] != 1 || reads[beta] != 1) return std::nullopt;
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
  network.prune();  // so that no output hides behind a reader that nothing needs
  Graph& graph = network.graph;
  std::vector<Node> nodes;
  for (const Node& node : graph.nodes) {
    const auto* norm = std::get_if<op::BatchNorm>(&node.op);
    const std::optional<Linear> linear = norm != nullptr ? layer_before(graph, node) : std::nullopt;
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
