#pragma once

#include <vector>

#include "plan/state.h"

namespace dpdemo {

// What one program does: some micro-batches, each taken forward and backward through one replica.
struct Round {
  struct MicroBatch {
    const StagedGraph* staged;
    std::vector<int64_t> wave;  // see Shard::Series
  };

  struct Turn {
    int micro_batch;
    const StagedGraph::Work* work;
  };

  std::string name;
  std::vector<MicroBatch> micro_batches;
  std::vector<Turn> timeline;    // of all stages
  const Phase* phase = nullptr;  // none for evaluation
  bool opens = true;             // it overwrites the sums, where later rounds add to them
  bool closes = true;            // it reduces the sums and updates the weights
};

// One device of the layout.
struct Seat {
  const PlanRequest& request;
  const State& state;
  int replica;
  int stage;
  Group replicas;  // the ranks that hold the same layers
};

// Turns a round into the instructions for one device. This is where the parallel modes are: it adds the
// sends and receives between stages, the collectives between replicas, and the accumulation of micro-batches.
Program lower(const Round& round, const Seat& seat);

}  // namespace dpdemo
