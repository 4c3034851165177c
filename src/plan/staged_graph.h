#pragma once

#include <vector>

#include "graph/graph.h"
#include "plan/cuts.h"
#include "plan/schedule.h"

namespace dpdemo {

// A graph with its nodes dealt out to the stages of a pipeline.
class StagedGraph {
 public:
  // A tensor that another stage reads.
  struct Crossing {
    TensorId tensor;
    int to_stage;
  };
  // Nodes that one stage runs in a row.
  struct Work {
    int stage = 0;
    std::vector<int> nodes;
    std::vector<Crossing> crossings;  // in the order in which they are written
  };

  StagedGraph(Graph whole, const Cuts& cuts);

  // Whether its tensors go once down the pipeline and once back up, which is what a schedule orders. A second
  // derivative makes the trip twice, so there the stages take turns in the graph's own order.
  bool follows_schedule() const { return follows_schedule_; }
  const Work& work(const Pass& pass) const { return work_[2 * pass.stage + (pass.backward ? 1 : 0)]; }
  const std::vector<Work>& turns() const { return work_; }

  bool reads(int stage, TensorId tensor) const;

  Graph graph;

 private:
  std::vector<std::vector<int>> readers_;  // the stages that read each tensor
  bool follows_schedule_ = true;
  std::vector<Work> work_;
};

}  // namespace dpdemo
