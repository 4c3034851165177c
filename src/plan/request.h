#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "plan/schedule.h"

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
  int rank_of(int replica, int stage) const { return replica * stages + stage; }
};

// An optimizer, for the variables that name it. A classifier has one, and a GAN one for each network.
struct Learner {
  Op optimizer = op::Sgd{};
  double rate_factor = 1;  // on the run's learning rate
  float averaging = 0;     // how far its averaged variables' averages move towards them in a step
};

// One trip of the whole batch through a graph, for one learner's gradients.
struct Phase {
  std::string name;  // empty where a step has no other
  int learner = 0;
  int every = 1;        // it is part of the first step, and of every so many after it
  bool updates = true;  // otherwise the next phase adds its gradients to these, and updates for both
  bool reads_pixels = true;

  bool due(int64_t steps_done) const { return steps_done % every == 0; }
};

// All that a plan depends on.
struct PlanRequest {
  std::function<Graph(const Workload&)> network;
  Layout layout;

  std::vector<Learner> learners{Learner{}};
  std::vector<Phase> phases{Phase{}};  // of a step, in order; none for a plan that only evaluates
  bool dynamic_loss_scale = false;
  bool evaluates = false;

  int64_t workspace_bytes = 0;  // the libraries' budget; 0 for what the CPU back end needs
  bool pads_channels = false;   // allow for cuDNN's padded copy of images with few channels
  bool on_host = false;         // the devices' memory is the host's, so their pages count against it too
  // One per device, or none if they are alike and unbounded. They only steer a pipeline's cuts.
  std::vector<int64_t> capacities;
  std::vector<double> speeds;

  bool trains() const { return !phases.empty(); }
};

}  // namespace dpdemo
