#pragma once

#include <functional>
#include <string>
#include <vector>

#include "parallel/schedule.h"
#include "plan/step.h"

namespace dpdemo {

// How a step is spread over devices. They form a grid: each replica holds a copy of the network and takes
// a part of the batch, and is a pipeline of `stages` devices. Data mode has one stage; model mode, by
// default, one replica.
struct Layout {
  int replicas = 1;
  int stages = 1;
  bool sharded = false;  // the replicas divide the master weights and the optimizer's state

  int64_t batch = 1;
  int64_t micro_batch = 0;     // 0: a replica's whole part, or an eighth of it in a pipeline
  std::vector<double> shares;  // of the batch, one per replica; none for equal parts

  Schedule schedule;
  std::vector<std::string> split;  // the layers that open stages 1, 2, ...; none to have them chosen

  bool sync_bn = false;
  bool recompute = false;

  int devices() const { return replicas * stages; }
  bool divides_update() const { return sharded && replicas > 1; }
  int rank_of(int replica, int stage) const { return replica * stages + stage; }
};

// All that a plan depends on.
struct PlanRequest {
  std::function<Graph(const Workload&)> network;
  Layout layout;

  std::vector<Learner> learners{Learner{}};
  std::vector<Phase> phases{Phase{}};  // of a step, in order; none for a plan that only evaluates
  bool dynamic_loss_scale = false;
  bool evaluates = false;

  BackendNeeds backend;
  // One per device, or none if they are alike and unbounded. They only steer a pipeline's cuts.
  std::vector<int64_t> capacities;
  std::vector<double> speeds;

  bool trains() const { return !phases.empty(); }
};

}  // namespace dpdemo
