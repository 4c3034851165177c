#include "plan/staged_graph.h"

#include <algorithm>

namespace dpdemo {

StagedGraph::StagedGraph(Graph whole, const Cuts& cuts)
    : graph(std::move(whole)), readers_(graph.tensors.size()) {
  const int stages = static_cast<int>(cuts.size()) - 1;
  const auto place_in_trip = [&](const Node& node) {
    const int stage = stage_of(cuts, node.layer);
    return node.backward ? 2 * stages - 1 - stage : stage;
  };
  const std::vector<int> writer = graph.writers();
  for (const Node& node : graph.nodes) {
    const int stage = stage_of(cuts, node.layer);
    for (TensorId in : node.in) {
      if (in == no_tensor) continue;
      if (!reads(stage, in)) readers_[in].push_back(stage);
      if (writer[in] >= 0 && place_in_trip(graph.nodes[writer[in]]) > place_in_trip(node))
        follows_schedule_ = false;
    }
  }

  // Every stage has a turn, even with no nodes, since each one takes its samples then.
  for (int pass = 0; pass < 2 * stages; ++pass) work_.push_back({pass / 2});
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const int stage = stage_of(cuts, node.layer);
    if (!follows_schedule_ && work_.back().stage != stage) work_.push_back({stage});
    Work& own = follows_schedule_ ? work_[2 * stage + (node.backward ? 1 : 0)] : work_.back();
    own.nodes.push_back(index);
    for (TensorId out : node.out) {
      if (out == no_tensor) continue;
      for (int reader : readers_[out]) {
        if (reader != stage) own.crossings.push_back({out, reader});
      }
    }
  }
}

bool StagedGraph::reads(int stage, TensorId tensor) const {
  return tensor != no_tensor && std::ranges::count(readers_[tensor], stage) > 0;
}

}  // namespace dpdemo
