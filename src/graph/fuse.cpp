#include "graph/fuse.h"

namespace dpdemo {
namespace {

// Tries to make `earlier` also do the work of `node`, which reads its result. `other` is node's other
// operand.
bool absorb(Node& earlier, const Node& node, TensorId other) {
  auto* norm = std::get_if<op::BatchNorm>(&earlier.op);
  auto* bias = std::get_if<op::BiasAct>(&earlier.op);
  const auto* act = std::get_if<op::BiasAct>(&node.op);
  const bool is_relu = act != nullptr && act->relu && other == no_tensor;
  const bool is_add = std::holds_alternative<op::Add>(node.op);

  if (is_relu && norm != nullptr && act->leak == op::Leak{}) {
    norm->relu = true;
  } else if (is_relu && bias != nullptr &&
             (!bias->relu || (bias->leak == op::Leak{} && act->leak == op::Leak{}))) {
    *bias = *act;
  } else if (is_add && norm != nullptr && !norm->relu && earlier.in[4] == no_tensor) {
    earlier.in[4] = other;
  } else {
    return false;
  }
  earlier.out[0] = node.out[0];
  return true;
}

}  // namespace

void fuse(Graph& graph) {
  const std::vector<int> reads = graph.read_counts();
  std::vector<Node> fused;
  for (Node& node : graph.nodes) {
    if (!fused.empty() && node.in.size() == 2) {
      // Only the node just before is tried: the other operand is then sure to be ready in time for it.
      const TensorId link = fused.back().out[0];
      const bool sole_reader = reads[link] == 1 && (node.in[0] == link || node.in[1] == link);
      if (sole_reader && absorb(fused.back(), node, node.in[node.in[0] == link ? 1 : 0])) continue;
    }
    fused.push_back(std::move(node));
  }
  graph.nodes = std::move(fused);
}

void fuse_backward(Graph& graph, const std::function<bool(int, int)>& together) {
  const std::vector<int> reads = graph.read_counts();
  std::vector<Node> fused;
  for (Node& node : graph.nodes) {
    if (std::holds_alternative<op::BatchNormSums>(node.op) && node.out[3] != no_tensor) {
      const Node& add = fused.back();
      if (std::holds_alternative<op::Add>(add.op) && add.out[0] == node.in[0] && reads[add.out[0]] == 1 &&
          together(add.layer, node.layer)) {
        node.in[0] = add.in[0];
        node.in[4] = add.in[1];
        fused.pop_back();
      }
    }
    fused.push_back(std::move(node));
  }
  graph.nodes = std::move(fused);
}

}  // namespace dpdemo
